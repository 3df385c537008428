# A short run needs lighter augmentation than the paper's, which pays off only over many epochs.
_base_ = "finetune_vit-base_100e_in1k.py"

protocol_name = "quick"
image_size = "native"
eval_crop_ratio = 1
resize = "squash"
balance_classes = True
model = dict(train_cfg=None, head=dict(loss=dict(type="Ge2AEBalancedLoss", class_weights="$class_weights")))

effective_batch_size = 64
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(type="Ge2AEResize", mode="$resize", fill="$bgr_mean"),  # Or the crops would miss a wide image's ends.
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
val_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(type="Ge2AEResize", scale="$size_before_crop", mode="$resize", fill="$bgr_mean"),
            dict(type="CenterCrop", crop_size="$image_size"),
            dict(type="PackInputs"),
        ]
    )
)

train_cfg = dict(max_epochs=20, val_interval=20)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = dict(warmup=0.1, floor=0.0)
