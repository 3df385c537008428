# Logistic regression on the features that the kNN of `knn_224px.py` reads. Held-out training images choose its penalty.
_base_ = "../_base_/probe.py"

task = "linear"
protocol_name = "logistic"
model = dict(head=dict(type="Ge2AELogisticHead", l2=(0.1, 1.0, 10.0, 100.0, 1000.0), widen_by=10))
