# Nearest neighbours by cosine similarity, among the embeddings that the other quick probes share.
_base_ = "../_base_/quick-probe.py"

task = "retrieval"
balance_classes = False

model = dict(head=dict(_delete_=True, type="Ge2AERetrievalHead"))
val_cfg = dict(type="Ge2AERetrievalLoop")
val_evaluator = dict(_delete_=True, type="Ge2AERetrievalMetric", collect_device="gpu")
