# It sees the images as the quick knn and linear tasks do, so the three share one pass.
_base_ = "../_base_/quick-probe.py"

task = "attentive"
model = dict(
    backbone=dict(output="tokens"),
    head=dict(
        type="Ge2AEAttentiveHead",
        rates=(1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
        num_queries=16,
        epochs=10,
        min_steps=300,
        batch_size=128,
        weight_decay=0.05,
    ),
)
val_cfg = dict(type="Ge2AEAttentiveLoop", seed="$seed")
