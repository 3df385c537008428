_base_ = "supervised_gfnet-ti_300e_in1k.py"

encoder = "random:gfnet-h-ti"
model = dict(backbone=dict(drop_path=0.1))
