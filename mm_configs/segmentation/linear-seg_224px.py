# After CAPI's probe (Darcet et al., 2025): images squashed to 224 pixels, and logistic regression on the last patches.
_base_ = ["../_base_/runtime.py", "../_base_/evaluation.py"]

task = "linear-seg"
protocol_name = "paper"
default_scope = "mmseg"
image_size = 224

model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="SegDataPreProcessor", mean="$mean", std="$std", bgr_to_rgb=True, size="$square"),
    backbone=dict(type="Ge2AEBackbone", encoder="$encoder", output="map", frozen=True),
    decode_head=dict(
        type="Ge2AEPatchHead",
        num_classes="$num_classes",
        penalties=(0.1, 1, 10, 100, 1e3, 1e4, 1e5, 1e6),
        max_patches=2**23,  # Enough for every patch of ADE20K.
        max_iterations=200,
    ),
    test_cfg=dict(mode="whole"),
)
pipeline = [
    dict(type="Ge2AELoadImage"),
    dict(type="Resize", scale="$square", backend="pillow", interpolation="bicubic"),
    dict(type="Ge2AELoadMask"),  # After the resize, so that labels and scores come from the mask at its own size.
    dict(type="PackSegInputs"),
]
val_dataloader = dict(batch_size=16, dataset=dict(pipeline=pipeline))
val_cfg = dict(
    type="Ge2AEPatchLoop",
    fit_dataloader=dict(
        batch_size=16,
        sampler=_base_.val_dataloader.sampler,
        dataset={**_base_.val_dataloader.dataset, "split": "train", "pipeline": pipeline},
    ),
)
val_evaluator = dict(type="IoUMetric", iou_metrics=["mIoU"])
del pipeline
