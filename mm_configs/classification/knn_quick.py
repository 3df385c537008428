_base_ = "../_base_/quick-probe.py"

task = "knn"
model = dict(head=dict(type="Ge2AEKNNHead", k=20, temperature=0.07))
