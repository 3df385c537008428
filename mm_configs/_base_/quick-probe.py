# The encoder sees the whole image, at its publisher's size. On clearly unbalanced data the classes weigh alike.
_base_ = "probe.py"

protocol_name = "quick"
image_size = "native"
eval_crop_ratio = 1
resize = "squash"
balance_classes = True

model = dict(head=dict(balanced="$balanced"))
pipeline = [
    dict(type="Ge2AELoadImage"),
    dict(type="Ge2AEResize", scale="$size_before_crop", mode="$resize", fill="$bgr_mean"),
    dict(type="CenterCrop", crop_size="$image_size"),
    dict(type="PackInputs"),
]
val_dataloader = dict(dataset=dict(pipeline=pipeline))
val_cfg = dict(fit_dataloader=dict(dataset=dict(pipeline=pipeline)))
del pipeline
