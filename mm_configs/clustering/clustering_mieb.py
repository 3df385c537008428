# MIEB's protocol (Xiao et al., 2025), on the very embeddings of few-shot.
# MIEB reports one run of k-means. The score here is the mean of ten, of which the first has MIEB's seed.
_base_ = "../classification/few-shot_quick.py"

task = "clustering"
protocol_name = "mieb"

model = dict(head=dict(_delete_=True, type="Ge2AEKMeansHead", batch_size=500, repeats=10))
val_cfg = dict(_delete_=True, type="Ge2AEClusteringLoop", fit_dataloader=_base_.val_cfg.fit_dataloader)
val_evaluator = dict(_delete_=True, type="Ge2AENMI", collect_device="gpu")
