_base_ = "../classification/finetune_quick.py"

protocol_name = "demo"
effective_batch_size = 32
train_cfg = dict(max_epochs=3)
optim_wrapper = dict(optimizer=dict(lr=8e-3))
