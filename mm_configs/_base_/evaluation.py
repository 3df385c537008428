val_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="Ge2AEDataset", labels="$labels", root="$data_root", options="$data_options", split="eval"),
)
val_cfg = dict(type="ValLoop")

# "gpu" means over the process group, on CPUs too. The default needs a folder that all nodes share.
val_evaluator = dict(collect_device="gpu")
