_base_ = "finetune_vit-base_100e_in1k.py"

train_dataloader = dict(batch_size=32)
train_cfg = dict(max_epochs=50)
param_scheduler = dict(warmup=5 / 50)
