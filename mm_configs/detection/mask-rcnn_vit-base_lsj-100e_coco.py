# Table B4. What it leaves open follows Li et al. (arXiv 2111.11429), whose rate for MAE was 8e-5.
_base_ = [
    "../_base_/runtime.py",
    "../_base_/training.py",
    "../_base_/evaluation.py",
    "../_base_/mask-rcnn.py",
]

task = "mask-rcnn"
protocol_name = "paper"
default_scope = "mmdet"
image_size = 1024

model = dict(
    # Testing pads to the square too; without that, 0.5 to 1 AP is lost.
    data_preprocessor=dict(pad_size_divisor="$image_size"),
    backbone=dict(relative_bias="shared", drop_path=0.1),
)

effective_batch_size = 64
train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
            dict(type="RandomResize", scale="$square", ratio_range=(0.1, 2.0), keep_ratio=True),
            dict(type="RandomCrop", crop_size="$square", recompute_bbox=True, allow_negative_crop=True),
            dict(type="FilterAnnotations", min_gt_bbox_wh=(1e-2, 1e-2)),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ]
    ),
)
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(type="Resize", scale="$square", keep_ratio=True),
            dict(
                type="PackDetInputs",
                meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances"),
            ),
        ]
    ),
)
val_evaluator = dict(type="Ge2AECocoMetric", metric=["bbox", "segm"])

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=1.6e-4, weight_decay=0.1))
auto_scale_lr = dict(base_batch_size=64)
param_scheduler = dict(warmup=0.25 / 100)
