_base_ = "retrieval_quick.py"

protocol_name = "smoke"
val_cfg = dict(fit_dataloader=dict(dataset=dict(limit=32)))
val_dataloader = dict(dataset=dict(limit=32))
