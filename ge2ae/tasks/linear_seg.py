"""Semantic segmentation by a linear classifier of a frozen encoder's patches."""

from dataclasses import replace

from ge2ae.tasks import upernet

TASK = replace(
    upernet.TASK,
    kind="linear-seg",
    rank=7,
    presets={
        "smoke": "segmentation/linear-seg_smoke.py",
        "quick": "segmentation/linear-seg_quick.py",
        "paper": "segmentation/linear-seg_224px.py",
    },
)
