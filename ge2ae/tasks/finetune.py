"""Classification, with the encoder trained too."""

from ge2ae.tasks import Task

TASK = Task(
    "finetune",
    labels="classes",
    rank=3,
    behaviour="ge2ae.tasks.behaviours.classification:FineTuning",
    should_beat=("linear", "knn"),
    metrics={"top1": "accuracy/top1", "top5": "accuracy/top5"},
    presets={
        "smoke": "classification/finetune_smoke.py",
        "quick": "classification/finetune_quick.py",
        "paper": "classification/finetune_paper.py",
    },
)
