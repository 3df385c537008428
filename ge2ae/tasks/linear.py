"""A linear classifier on a frozen encoder."""

from ge2ae.tasks import CLASSIFICATION_METRICS, Task

TASK = Task(
    "linear",
    labels="classes",
    rank=3,
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/linear_smoke.py",
        "quick": "classification/linear_quick.py",
        "paper": "classification/linear_vit-base_90e_in1k.py",
    },
)
