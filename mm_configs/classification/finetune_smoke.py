_base_ = "finetune_quick.py"

protocol_name = "smoke"
effective_batch_size = 8
train_dataloader = dict(dataset=dict(limit=32))
val_dataloader = dict(dataset=dict(limit=32))
train_cfg = dict(max_epochs=1)
