# The paper gives no recipe for ViT-S. This is Table B1 on DeiT's sizes: 384 wide, 12 deep, 6 heads.
_base_ = "ge2ae_vit-base_800e_in1k.py"

model = dict(backbone=dict(arch="small"))
