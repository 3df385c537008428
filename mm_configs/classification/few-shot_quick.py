# MIEB's protocol (Xiao et al., 2025), with each encoder's own image processor, embedding and resampling of positions.
# MIEB reports the mean of its first five draws, which is --seeds 5.
_base_ = "../_base_/probe.py"

task = "few-shot"
protocol_name = "mieb"
precision = "fp32"
image_size = "native"
eval_crop_ratio = None  # The encoder's own.

model = dict(
    backbone=dict(antialias=None, projected=True),
    head=dict(type="Ge2AEFewShotHead", inverse_penalty=1.0, max_iterations=100),
)
pipeline = [
    dict(type="Ge2AELoadImage"),
    dict(type="Ge2AEPreprocess", size="$image_size", resize="$preprocessing", fill="$bgr_mean"),
    dict(type="PackInputs"),
]
val_dataloader = dict(dataset=dict(pipeline=pipeline))
val_cfg = dict(shots=16, seed="$seed", draw="mieb", fit_dataloader=dict(dataset=dict(pipeline=pipeline)))
del pipeline
