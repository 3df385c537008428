# Continues a GFNet and its classifier at 384 pixels. The authors' README has a weight decay of 1e-8, and their code
# fine-tunes in eval mode, where the drop path has no effect.
_base_ = "supervised_gfnet-ti_300e_in1k.py"

encoder = None
keep_classifier = True
image_size = 384
eval_crop_ratio = 384 / 438  # The authors resize to int(384 × 256 / 224).
model = dict(backbone=dict(drop_path=0.1), head=dict(init_cfg=None))

effective_batch_size = 512
train_dataloader = dict(batch_size=64)

train_cfg = dict(max_epochs=30)
optim_wrapper = dict(optimizer=dict(lr=5e-6, weight_decay=1e-6))
auto_scale_lr = dict(base_batch_size=512)
param_scheduler = dict(warmup=5 / 30, floor=1.0)
