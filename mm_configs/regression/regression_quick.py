# Ridge regression on the features of the other quick probes. Held-out groups choose its penalty.
_base_ = "../_base_/quick-probe.py"

task = "regression"
balance_classes = False
model = dict(
    head=dict(_delete_=True, type="Ge2AERidgeHead", l2=(1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4), widen_by=10)
)
val_evaluator = dict(_delete_=True, type="Ge2AERegressionMetric", collect_device="gpu")
