# Table C7.
_base_ = "../ge2ae_vit-base_800e_in1k.py"

model = dict(pixel_decoder=dict(depth=12), frequency_decoder=dict(depth=12))
