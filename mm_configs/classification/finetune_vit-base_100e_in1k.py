# Table B2. The paper's text says 300 epochs and a gradient norm clipped to 5; the table has neither.
_base_ = ["../_base_/classification.py", "../_base_/training.py"]

task = "finetune"
protocol_name = "paper"

model = dict(
    backbone=dict(output="mean_norm", drop_path=0.1),
    head=dict(
        type="LinearClsHead",
        in_channels="$width",
        num_classes="$num_classes",
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original"),
        init_cfg=dict(type="TruncNormal", layer="Linear", std=2e-5),
    ),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.8), dict(type="CutMix", alpha=1.0)]),
)

effective_batch_size = 1024
train_dataloader = dict(
    batch_size=64,
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(
                type="RandomResizedCrop",
                scale="$image_size",
                crop_ratio_range=(0.08, 1.0),
                backend="pillow",
                interpolation="bicubic",
            ),
            dict(type="RandomFlip", prob=0.5),
            dict(
                type="RandAugment",
                policies="timm_increasing",
                num_policies=2,
                total_level=10,
                magnitude_level=9,
                magnitude_std=0.5,
                hparams=dict(pad_val="$bgr_mean", interpolation="bicubic"),
            ),
            dict(
                type="RandomErasing",
                erase_prob=0.25,
                mode="rand",
                max_area_ratio=1 / 3,
                fill_color="$bgr_mean",
                fill_std="$bgr_std",
            ),
            dict(type="PackInputs"),
        ]
    ),
)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=1e-3), paramwise_cfg=dict(layer_decay=0.75))
param_scheduler = dict(warmup=5 / 100, floor=1e-6 / 4e-3)
