# Table B4 as one protocol for encoders of every size, so that they share a table.
_base_ = "mask-rcnn_vit-base_lsj-100e_coco.py"

by_size = dict(drop_path=dict(base=0.1, large=0.3))
model = dict(backbone=dict(drop_path="$drop_path"))
