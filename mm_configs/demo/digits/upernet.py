_base_ = "../../segmentation/upernet_quick.py"

protocol_name = "demo"
image_size = 32
model = dict(decode_head=dict(channels=32), auxiliary_head=dict(channels=32))
del _base_.train_dataloader.dataset.pipeline[2:6]  # No augmentation: the run is too short to gain from it.

effective_batch_size = 16
train_dataloader = dict(batch_size=16)
train_cfg = dict(max_iters=150)
optim_wrapper = dict(optimizer=dict(lr=5e-3), paramwise_cfg=dict(layer_decay=0.4))
