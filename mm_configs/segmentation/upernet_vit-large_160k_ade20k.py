# Neither Table B5 nor MAE gives these for ViT-L, so they follow mmseg's BEiT-L config.
_base_ = "upernet_vit-base_160k_ade20k.py"

model = dict(backbone=dict(drop_path=0.2), decode_head=dict(channels=1024))
optim_wrapper = dict(optimizer=dict(lr=2e-5), paramwise_cfg=dict(layer_decay=0.95))
