# ViTDet's pyramid (arXiv 2203.16527), from the last block alone. All else is still Table B4.
_base_ = "mask-rcnn_vit-base_lsj-100e_coco.py"

protocol_name = "paper, simple pyramid"
model = dict(
    backbone=dict(taps=(1, 1, 1, 1), narrowing=True, norm_cfg=dict(type="mmpretrain.LN2d")),
    neck=dict(_delete_=True, type="Ge2AESimpleFPN", in_channels="$pyramid_widths", out_channels=256),
)
