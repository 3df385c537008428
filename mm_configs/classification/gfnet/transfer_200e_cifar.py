# The supplement's section B, for CIFAR-10 and CIFAR-100.
_base_ = "supervised_gfnet-ti_300e_in1k.py"

encoder = None
effective_batch_size = 512

train_cfg = dict(max_epochs=200)
optim_wrapper = dict(optimizer=dict(lr=1e-4, weight_decay=1e-4))
auto_scale_lr = dict(base_batch_size=512)
param_scheduler = dict(warmup=5 / 200, floor=1e-5 / 1e-4)
