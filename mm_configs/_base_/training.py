# `batch_size` is the most that one device takes at a time. Accumulation makes up `effective_batch_size`.
train_dataloader = dict(
    sampler=dict(type="Ge2AEWholeBatchSampler", effective_batch_size="$effective_batch_size", seed="$seed"),
    dataset=dict(type="Ge2AEDataset", labels="$labels", root="$data_root", options="$data_options", split="train"),
)
optim_wrapper = dict(
    constructor="Ge2AEOptimWrapperConstructor",
    optimizer=dict(type="AdamW", betas=(0.9, 0.999), weight_decay=0.05, fused=True),
)
param_scheduler = dict(type="Ge2AEWarmupDecayLR", by_epoch=False, decay="cosine")

# The real rate is optimizer.lr × effective_batch_size / base_batch_size.
auto_scale_lr = dict(enable=True, base_batch_size=256)
