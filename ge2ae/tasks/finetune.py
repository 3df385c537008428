"""Classification, with the encoder trained too."""

from ge2ae.tasks import CLASSIFICATION_METRICS, Task

TASK = Task(
    "finetune",
    labels="classes",
    rank=5,
    behaviour="ge2ae.tasks.behaviours.classification:FineTuning",
    should_beat=("linear", "knn"),
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/finetune_smoke.py",
        "quick": "classification/finetune_quick.py",
        "paper": "classification/finetune_paper.py",
    },
)
