_base_ = "../_base_/probe.py"

task = "knn"
protocol_name = "paper"
model = dict(head=dict(type="Ge2AEKNNHead", k=20, temperature=0.07))
