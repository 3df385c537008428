_base_ = "../pretrain/ge2ae_own-images.py"

protocol_name = "demo"
image_size = 64
# The patches of these images are nearly flat, so standardising them would leave only noise.
model = dict(backbone=dict(arch="micro", patch_size=8), norm_pix=False)

effective_batch_size = 32
train_cfg = dict(max_epochs=10)
optim_wrapper = dict(optimizer=dict(lr=1.2e-2))
default_hooks = dict(checkpoint=dict(interval=5))
