# MIEB's k-means on the embeddings that the other quick probes share. The score is the mean of ten runs.
_base_ = "../_base_/quick-probe.py"

task = "clustering"
balance_classes = False

model = dict(head=dict(_delete_=True, type="Ge2AEKMeansHead", batch_size=500, repeats=10))
val_cfg = dict(type="Ge2AEClusteringLoop")
val_evaluator = dict(_delete_=True, type="Ge2AENMI", collect_device="gpu")
