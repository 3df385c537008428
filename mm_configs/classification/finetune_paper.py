# Table B2 as one protocol for encoders of every size, so that they share a table.
_base_ = "finetune_vit-base_100e_in1k.py"

by_size = dict(
    epochs=dict(base=100, large=50),
    warmup=dict(base=5 / 100, large=5 / 50),
    drop_path=dict(base=0.1, huge=0.2),
)
model = dict(backbone=dict(drop_path="$drop_path"))
train_cfg = dict(max_epochs="$epochs")
param_scheduler = dict(warmup="$warmup")
