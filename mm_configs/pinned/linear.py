# The linear probe behind the recorded scores of the study: a centre crop, and a fixed penalty.
_base_ = "../_base_/probe.py"

task = "linear"
protocol_name = "quick"
image_size = "native"
eval_crop_ratio = 1
model = dict(head=dict(type="Ge2AELogisticHead", l2=1.0))
