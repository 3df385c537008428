_base_ = "../segmentation/upernet_quick.py"

protocol_name = "demo"
image_size = 64
model = dict(decode_head=dict(channels=32), auxiliary_head=dict(channels=32))
del _base_.train_dataloader.dataset.pipeline[5]  # Photometric distortion would hide the hint in the hue.

train_cfg = dict(max_iters=240)
optim_wrapper = dict(optimizer=dict(lr=1e-2), paramwise_cfg=dict(layer_decay=0.2))
