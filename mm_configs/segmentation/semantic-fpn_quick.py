# Small crops and a narrow head, on the schedule of the quick UperNet.
_base_ = "semantic-fpn_80k_ade20k.py"

protocol_name = "quick"
image_size = 192
model = dict(neck=dict(out_channels=64), decode_head=dict(in_channels=[64] * 4, channels=64))

effective_batch_size = 8
train_dataloader = dict(batch_size=8)
_base_.train_dataloader.dataset.pipeline[2].ratio_range = (0.75, 1.5)

train_cfg = dict(max_iters=1000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(lr=5e-4), paramwise_cfg=dict(layer_decay=0.75))
auto_scale_lr = dict(base_batch_size=8)
param_scheduler = dict(warmup=0.05)

default_hooks = dict(checkpoint=dict(interval=250))
