_base_ = "frozen-det_quick.py"

protocol_name = "smoke"
val_cfg = dict(fit_dataloader=dict(dataset=dict(limit=12)))
val_dataloader = dict(dataset=dict(limit=8))
model = dict(bbox_head=dict(epochs=1, min_steps=5))
