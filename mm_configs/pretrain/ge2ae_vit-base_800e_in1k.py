# Table B1.
_base_ = ["../_base_/runtime.py", "../_base_/training.py"]

task = "pretrain"
protocol_name = "paper"
default_scope = "mmpretrain"
image_size = 224

model = dict(
    type="Ge2AE",
    data_preprocessor=dict(type="Ge2AECropPreprocessor", mean="$mean", std="$std"),
    backbone=dict(type="Ge2AEViT", arch="base", image_size="$image_size", init="$encoder"),
    pixel_decoder=dict(width=512, depth=8, heads=16),
    frequency_decoder=dict(width=512, depth=8),
    terms=("pix-re", "freq-con", "freq-re", "pix-con"),
    frequency_weight=0.5,
    mask_ratio=0.75,
    norm_pix=False,
)

effective_batch_size = 4096
train_dataloader = dict(
    batch_size=128,
    collate_fn=dict(type="default_collate"),
    dataset=dict(pipeline=[dict(type="Ge2AELoadRandomCrop", scale="$image_size", crop_ratio_range=(0.2, 1.0))]),
)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=800)
optim_wrapper = dict(optimizer=dict(lr=1.5e-4, betas=(0.9, 0.95)))
param_scheduler = dict(warmup=40 / 800)
