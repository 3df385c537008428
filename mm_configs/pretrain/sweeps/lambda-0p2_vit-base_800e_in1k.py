# Table C8.
_base_ = "../ge2ae_vit-base_800e_in1k.py"

model = dict(frequency_weight=0.2)
