# Small images, narrow heads and fewer proposals. GroupNorm makes it independent of the batch on a device.
_base_ = "mask-rcnn_vit-base_lsj-100e_coco.py"

protocol_name = "quick"
image_size = 256
keep_empty = True  # Background images train too. The published recipes leave them out, as mmdet does.

width, norm = 64, dict(type="GN", num_groups=8)
model = dict(
    backbone=dict(relative_bias=None),
    neck=dict(out_channels=width, norm_cfg=norm),
    rpn_head=dict(in_channels=width, feat_channels=width, num_convs=1, anchor_generator=dict(scales=[4])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=width, finest_scale=28),
        bbox_head=dict(in_channels=width, num_shared_convs=0, num_shared_fcs=2, fc_out_channels=256, norm_cfg=None),
        mask_roi_extractor=dict(out_channels=width, finest_scale=28),
        mask_head=dict(in_channels=width, num_convs=2, conv_out_channels=width, norm_cfg=norm),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=500, max_per_img=256), rcnn=dict(sampler=dict(num=128))),
    test_cfg=dict(rpn=dict(nms_pre=500, max_per_img=256)),
)
del width, norm

effective_batch_size = 4
train_dataloader = dict(batch_size=4)
_base_.train_dataloader.dataset.pipeline[2].ratio_range = (0.8, 1.25)

train_cfg = dict(max_epochs=12, val_interval=12)
optim_wrapper = dict(optimizer=dict(lr=5e-4), paramwise_cfg=dict(layer_decay=0.75))
auto_scale_lr = dict(base_batch_size=4)
param_scheduler = dict(warmup=0.05)
