# A light FCOS head on the frozen encoder's last maps, from whole images squashed to a square.
_base_ = ["../_base_/runtime.py", "../_base_/evaluation.py"]

task = "frozen-det"
protocol_name = "quick"
default_scope = "mmdet"
image_size = 320
keep_empty = True

model = dict(
    type="SingleStageDetector",
    data_preprocessor=dict(type="DetDataPreprocessor", mean="$mean", std="$std", bgr_to_rgb=True),
    backbone=dict(type="Ge2AEBackbone", encoder="$encoder", output="late_maps", frozen=True),
    bbox_head=dict(
        type="Ge2AEBoxHead",
        num_classes="$num_classes",
        image_size="$image_size",
        width=32,
        convs=1,
        rate=1e-2,
        weight_decay=0.05,
        dropout=0.1,
        batch_size=8,
        epochs=8,
        min_steps=300,
    ),
    test_cfg=dict(score_thr=0.02, nms_pre=3000, min_bbox_size=0, nms=dict(iou_threshold=0.5), max_per_img=100),
)
load = dict(type="Ge2AELoadImage")
resize = dict(type="Resize", scale="$square", backend="pillow", interpolation="bicubic")
pack = dict(
    type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances")
)
loader = dict(batch_size=8, collate_fn=dict(type="default_collate"))

val_dataloader = dict(**loader, dataset=dict(pipeline=[load, resize, pack]))
val_cfg = dict(
    type="Ge2AEBoxLoop",
    seed="$seed",
    fit_dataloader=dict(
        **loader,
        sampler=_base_.val_dataloader.sampler,
        dataset={
            **_base_.val_dataloader.dataset,
            "split": "train",
            "limit": 4096,  # It bounds the encoder's time, the head's steps and the room for the maps.
            "pipeline": [load, dict(type="LoadAnnotations"), resize, dict(type="PackDetInputs")],
        },
    ),
)
val_evaluator = dict(type="Ge2AECocoMetric", metric=["bbox"])
del load, resize, pack, loader
