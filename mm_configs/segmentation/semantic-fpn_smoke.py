_base_ = "semantic-fpn_quick.py"

protocol_name = "smoke"
val_dataloader = dict(dataset=dict(limit=8))
train_cfg = dict(max_iters=3)
