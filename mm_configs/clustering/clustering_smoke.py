_base_ = "clustering_quick.py"

protocol_name = "smoke"
val_dataloader = dict(dataset=dict(limit=32))
