# Behind `ge2ae pretrain`, which also sets the rate from the batch and the encoder's width.
_base_ = "ge2ae_vit-base_800e_in1k.py"

protocol_name = "quick"
image_size = "native"

# The decoders are sized to the encoder.
model = dict(pixel_decoder=dict(_delete_=True), frequency_decoder=dict(_delete_=True), norm_pix=True)

effective_batch_size = 256
train_dataloader = dict(batch_size=64)
train_cfg = dict(max_epochs=100)
optim_wrapper = dict(optimizer=dict(lr=6e-4))
