"""A linear classifier on a frozen encoder, fitted to a few images of each class. Each seed draws others."""

from ge2ae.tasks import CLASSIFICATION_METRICS, Task

TASK = Task(
    "few-shot",
    labels="classes",
    rank=2,
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/few-shot_smoke.py",
        "quick": "classification/few-shot_quick.py",
        "paper": "classification/few-shot_224px.py",
    },
)
