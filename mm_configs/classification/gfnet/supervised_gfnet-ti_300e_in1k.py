# The GFNet supplement's section B: supervised training, as the finetune task of an untrained encoder.
_base_ = "../finetune_vit-base_100e_in1k.py"

protocol_name = "gfnet"
encoder = "random:gfnet-ti"
model = dict(
    backbone=dict(output="pooled", drop_path=0.0, image_size="$image_size"),
    head=dict(init_cfg=dict(std=0.02)),
)

train_dataloader = dict(batch_size=128)
del _base_.train_dataloader.dataset.pipeline[4]  # No random erasing.

train_cfg = dict(max_epochs=300)
optim_wrapper = dict(optimizer=dict(lr=1e-3), paramwise_cfg=dict(layer_decay=1.0), clip_grad=dict(max_norm=1.0))
auto_scale_lr = dict(base_batch_size=1024)
param_scheduler = dict(warmup=5 / 300, floor=1e-5 / 1e-3)
