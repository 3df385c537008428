# The GFNet supplement's Table 3, which follows PVT. It shares UperNet's data and augmentation.
_base_ = "upernet_vit-base_160k_ade20k.py"

task = "semantic-fpn"
model = dict(
    backbone=dict(relative_bias=None),
    neck=dict(type="FPN", in_channels="$pyramid_widths", out_channels=256, num_outs=4),
    decode_head=dict(type="FPNHead", in_channels=[256] * 4, feature_strides=[4, 8, 16, 32], channels=128),
    auxiliary_head=None,
    test_cfg=dict(_delete_=True, mode="whole"),
)

min_batch_norm_images = 1
_base_.val_dataloader.dataset.pipeline.insert(2, dict(type="ResizeToMultiple", size_divisor=32))

train_cfg = dict(max_iters=80_000, val_interval=8000)
optim_wrapper = dict(optimizer=dict(lr=1e-4, weight_decay=1e-4), paramwise_cfg=dict(layer_decay=1.0))
auto_scale_lr = dict(base_batch_size=16)
param_scheduler = dict(warmup=0.0, decay="poly")
