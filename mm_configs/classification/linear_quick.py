# Logistic regression on features that are computed once. Held-out training images choose its penalty.
_base_ = "../_base_/quick-probe.py"

task = "linear"
model = dict(head=dict(type="Ge2AELogisticHead", l2=(0.1, 1.0, 10.0, 100.0, 1000.0), widen_by=10))
