# Small crops, a narrow head, and one pass over each whole image at test time.
_base_ = "upernet_vit-base_160k_ade20k.py"

protocol_name = "quick"
image_size = 192

model = dict(
    backbone=dict(relative_bias=None),
    decode_head=dict(channels=64),
    auxiliary_head=dict(channels=64),
    test_cfg=dict(_delete_=True, mode="whole"),
)

effective_batch_size = 8
train_dataloader = dict(batch_size=8)
_base_.train_dataloader.dataset.pipeline[2].ratio_range = (0.75, 1.5)

train_cfg = dict(max_iters=1000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(lr=5e-4), paramwise_cfg=dict(layer_decay=0.75))
auto_scale_lr = dict(base_batch_size=8)
param_scheduler = dict(warmup=0.05)

default_hooks = dict(checkpoint=dict(interval=250))
