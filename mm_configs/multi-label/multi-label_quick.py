# A logistic regression for each label, on the features of the other quick probes. Held-out groups choose its penalty.
_base_ = "../_base_/quick-probe.py"

task = "multi-label"
balance_classes = False
model = dict(
    head=dict(_delete_=True, type="Ge2AEMultiLabelHead", num_classes="$num_classes", l2=(1.0, 10.0, 100.0), widen_by=10)
)
val_evaluator = dict(_delete_=True, type="Ge2AEMeanAP", collect_device="gpu")
