# Table 6, "w/o FD."
_base_ = "../ge2ae_vit-base_800e_in1k.py"

model = dict(terms=("pix-re", "freq-con"))
