_base_ = "../../pretrain/ge2ae_own-images.py"

protocol_name = "demo"
image_size = 32
# Many patches are empty, and standardising those would leave only noise.
model = dict(backbone=dict(arch="micro", patch_size=8), norm_pix=False, mask_ratio=0.5)
# A mirrored digit is no digit.
_base_.train_dataloader.dataset.pipeline[0].update(crop_ratio_range=(0.8, 1.0), flip_prob=0)

effective_batch_size = 64
train_cfg = dict(max_epochs=20)
optim_wrapper = dict(optimizer=dict(lr=8e-3))
watch = dict(every=0)
