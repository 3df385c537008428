# A short run needs lighter augmentation than the paper's, which pays off only over many epochs.
_base_ = "finetune_vit-base_100e_in1k.py"

protocol_name = "quick"
image_size = "native"
eval_crop_ratio = 1
model = dict(train_cfg=None)

effective_batch_size = 64
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(
                type="RandomResizedCrop",
                scale="$image_size",
                crop_ratio_range=(0.5, 1.0),
                backend="pillow",
                interpolation="bicubic",
            ),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ]
    )
)

train_cfg = dict(max_epochs=20, val_interval=20)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = dict(warmup=0.1, floor=0.0)
