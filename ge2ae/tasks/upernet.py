"""Semantic segmentation by mmseg's UperNet."""

from ge2ae.tasks import Task

TASK = Task(
    "upernet",
    labels="masks",
    rank=8,
    metrics={"miou": "mIoU", "pixel_accuracy": "aAcc"},
    presets={
        "smoke": "segmentation/upernet_smoke.py",
        "quick": "segmentation/upernet_quick.py",
        "paper": "segmentation/upernet_paper.py",
    },
)
