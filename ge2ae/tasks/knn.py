"""Nearest neighbours among a frozen encoder's embeddings."""

from ge2ae.tasks import Task

TASK = Task(
    "knn",
    labels="classes",
    rank=1,
    metrics={"top1": "accuracy/top1", "top5": "accuracy/top5"},
    presets={
        "smoke": "classification/knn_smoke.py",
        "quick": "classification/knn_quick.py",
        "paper": "classification/knn_224px.py",
    },
)
