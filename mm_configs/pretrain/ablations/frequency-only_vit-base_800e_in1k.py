# Table 6, "w/ Freq."
_base_ = "../ge2ae_vit-base_800e_in1k.py"

model = dict(terms=("freq-re",))
