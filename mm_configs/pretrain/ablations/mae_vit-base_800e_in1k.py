# Table 6, "w/ Pix.": MAE with raw-pixel targets.
_base_ = "../ge2ae_vit-base_800e_in1k.py"

model = dict(terms=("pix-re",))
