_base_ = ["runtime.py", "evaluation.py"]

default_scope = "mmpretrain"
image_size = 224
eval_crop_ratio = 224 / 256

model = dict(
    type="ImageClassifier",
    data_preprocessor=dict(mean="$mean", std="$std", to_rgb=True, num_classes="$num_classes"),
    backbone=dict(type="Ge2AEBackbone", encoder="$encoder"),
)
val_dataloader = dict(
    batch_size=64,
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(type="ResizeEdge", scale="$size_before_crop", backend="pillow", interpolation="bicubic"),
            dict(type="CenterCrop", crop_size="$image_size"),
            dict(type="PackInputs"),
        ]
    ),
)
val_evaluator = dict(type="Accuracy", topk="$topk")
