# On the embeddings of the kNN recipe of the paper: the central 224 pixels of 256.
_base_ = "../_base_/probe.py"

task = "retrieval"
protocol_name = "paper"

model = dict(head=dict(_delete_=True, type="Ge2AERetrievalHead"))
val_cfg = dict(type="Ge2AERetrievalLoop")
val_evaluator = dict(_delete_=True, type="Ge2AERetrievalMetric", collect_device="gpu")
