_base_ = "attentive_quick.py"

protocol_name = "smoke"
val_cfg = dict(fit_dataloader=dict(dataset=dict(limit=64)))
val_dataloader = dict(dataset=dict(limit=32))
model = dict(head=dict(epochs=1, min_steps=3))
