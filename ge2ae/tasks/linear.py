"""A linear classifier on a frozen encoder."""

from ge2ae.tasks import Task

TASK = Task(
    "linear",
    labels="classes",
    rank=2,
    metrics={"top1": "accuracy/top1", "top5": "accuracy/top5"},
    presets={
        "smoke": "classification/linear_smoke.py",
        "quick": "classification/linear_quick.py",
        "paper": "classification/linear_vit-base_90e_in1k.py",
    },
)
