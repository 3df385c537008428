# A frozen encoder, with the pyramid and a linear layer on each of its maps trained.
ge2ae_base = ["_base_/runtime.py", "_base_/training.py", "_base_/evaluation.py"]
custom_imports = dict(imports=["ge2ae.plugin", "ge2ae_depth.components"])

task = "depth"
protocol_name = "quick"
default_scope = "mmengine"
image_size = 64

model = dict(
    type="DepthProbe",
    data_preprocessor=dict(type="ImgDataPreprocessor", mean="$mean", std="$std", bgr_to_rgb=True),
    backbone=dict(type="Ge2AEBackbone", encoder="$encoder", frozen=True),
    widths="$pyramid_widths",
)

pipeline = [
    dict(type="Ge2AELoadImage"),
    dict(type="LoadDepth"),
    dict(type="Resize", scale="$square"),
    dict(type="PackDepth"),
]
effective_batch_size = 16
train_dataloader = dict(batch_size=16, dataset=dict(pipeline=pipeline))
val_dataloader = dict(batch_size=16, dataset=dict(pipeline=pipeline))
val_evaluator = dict(type="DepthMetric")
del pipeline

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=10, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
auto_scale_lr = dict(base_batch_size=16)
param_scheduler = dict(warmup=0.1)
