_base_ = "supervised_gfnet-ti_300e_in1k.py"

encoder = "random:gfnet-xs"
