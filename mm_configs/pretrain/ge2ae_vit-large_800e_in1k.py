_base_ = "ge2ae_vit-base_800e_in1k.py"

model = dict(backbone=dict(arch="large"))
train_dataloader = dict(batch_size=64)
