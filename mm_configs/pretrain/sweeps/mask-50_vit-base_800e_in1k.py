# Figure C1. The text names only its best ratio, 75%, so this grid is ours.
_base_ = "../ge2ae_vit-base_800e_in1k.py"

model = dict(mask_ratio=0.5)
