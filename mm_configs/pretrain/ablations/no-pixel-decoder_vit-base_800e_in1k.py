# Table 6, "w/o PD."
_base_ = "../ge2ae_vit-base_800e_in1k.py"

model = dict(terms=("freq-re", "pix-con"))
