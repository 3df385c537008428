# MAE as its authors publish it, with each target patch standardised. The paper's MAE rows quote that model.
_base_ = "ablations/mae_vit-base_800e_in1k.py"

model = dict(norm_pix=True)
