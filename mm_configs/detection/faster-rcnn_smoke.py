_base_ = "faster-rcnn_quick.py"

protocol_name = "smoke"
train_dataloader = dict(dataset=dict(limit=12))
val_dataloader = dict(dataset=dict(limit=8))
train_cfg = dict(max_epochs=1)
