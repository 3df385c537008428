# Table B3, which is the same for every size of encoder. The paper's text says 100 epochs.
_base_ = ["../_base_/classification.py", "../_base_/training.py"]

task = "linear"
protocol_name = "paper"

model = dict(
    backbone=dict(output="cls", frozen=True),
    neck=dict(type="ClsBatchNormNeck", input_features="$width", affine=False, eps=1e-6),
    head=dict(type="LinearClsHead", in_channels="$width", num_classes="$num_classes"),
)

effective_batch_size = 16384
min_batch_norm_images = 2
train_dataloader = dict(
    batch_size=512,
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
            dict(type="PackInputs"),
        ]
    ),
)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=90, val_interval=10)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="LARS", lr=0.1, momentum=0.9, weight_decay=0.0, eta=0.001))
param_scheduler = dict(warmup=10 / 90)
