# MIEB's protocol (Xiao et al., 2025). It reports the mean of five draws, which is --seeds 5.
_base_ = "../_base_/probe.py"

task = "few-shot"
protocol_name = "paper"
model = dict(head=dict(type="Ge2AEFewShotHead", inverse_penalty=1.0, max_iterations=100))
val_cfg = dict(shots=16, seed="$seed")
