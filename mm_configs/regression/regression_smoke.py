_base_ = "regression_quick.py"

protocol_name = "smoke"
val_cfg = dict(fit_dataloader=dict(dataset=dict(limit=64)))
val_dataloader = dict(dataset=dict(limit=32))
model = dict(head=dict(l2=10.0))
