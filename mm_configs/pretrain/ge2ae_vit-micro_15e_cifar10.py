# Small enough for a CPU.
_base_ = "ge2ae_own-images.py"

image_size = 32
model = dict(backbone=dict(arch="micro", patch_size=4))

effective_batch_size = 128
train_dataloader = dict(batch_size=128)
_base_.train_dataloader.dataset.pipeline[0].crop_ratio_range = (0.8, 1.0)  # 32 pixels leave little to crop.

train_cfg = dict(max_epochs=15)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
