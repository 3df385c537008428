_base_ = "linear-seg_quick.py"

protocol_name = "smoke"
val_cfg = dict(fit_dataloader=dict(dataset=dict(limit=16)))
val_dataloader = dict(dataset=dict(limit=8))
model = dict(decode_head=dict(max_iterations=5))
