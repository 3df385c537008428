"""Nearest neighbours among a frozen encoder's embeddings."""

from ge2ae.tasks import CLASSIFICATION_METRICS, Task

TASK = Task(
    "knn",
    labels="classes",
    rank=1,
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/knn_smoke.py",
        "quick": "classification/knn_quick.py",
        "paper": "classification/knn_224px.py",
    },
)
