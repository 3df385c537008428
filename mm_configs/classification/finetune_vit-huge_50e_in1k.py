_base_ = "finetune_vit-large_50e_in1k.py"

model = dict(backbone=dict(drop_path=0.2))
train_dataloader = dict(batch_size=16)
