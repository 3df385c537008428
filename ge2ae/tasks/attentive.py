"""An attention probe on a frozen encoder's tokens."""

from ge2ae.tasks import CLASSIFICATION_METRICS, Task

TASK = Task(
    "attentive",
    labels="classes",
    rank=4,
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/attentive_smoke.py",
        "quick": "classification/attentive_quick.py",
        "paper": "classification/attentive_224px.py",
    },
)
