# Table B5 as one protocol for encoders of every size, so that they share a table.
_base_ = "upernet_vit-base_160k_ade20k.py"

by_size = dict(
    drop_path=dict(base=0.1, large=0.2),
    head_width=dict(base=768, large=1024),
    peak_rate=dict(base=1e-4, large=2e-5),
    layer_decay=dict(base=0.65, large=0.95),
)
model = dict(backbone=dict(drop_path="$drop_path"), decode_head=dict(channels="$head_width"))
optim_wrapper = dict(optimizer=dict(lr="$peak_rate"), paramwise_cfg=dict(layer_decay="$layer_decay"))
