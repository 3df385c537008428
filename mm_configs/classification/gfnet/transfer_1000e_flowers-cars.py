_base_ = "transfer_200e_cifar.py"

train_cfg = dict(max_epochs=1000, val_interval=100)
param_scheduler = dict(warmup=5 / 1000)
default_hooks = dict(checkpoint=dict(interval=20))
