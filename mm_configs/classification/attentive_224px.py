# The probe of Psomas et al. (2025), trained on tokens that are computed once, and so without their augmentation.
_base_ = "../_base_/probe.py"

task = "attentive"
protocol_name = "paper"
model = dict(
    backbone=dict(output="tokens"),
    head=dict(
        type="Ge2AEAttentiveHead",
        rates=(1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
        num_queries=32,
        epochs=20,
        min_steps=300,
        batch_size=1024,
        weight_decay=0.05,
    ),
)
val_cfg = dict(type="Ge2AEAttentiveLoop", seed="$seed")
