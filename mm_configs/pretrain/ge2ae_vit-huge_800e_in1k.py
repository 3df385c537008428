# Patches of 14 pixels, as in MAE.
_base_ = "ge2ae_vit-base_800e_in1k.py"

model = dict(backbone=dict(arch="huge"))
train_dataloader = dict(batch_size=32)
