"""Semantic segmentation by mmseg's Semantic FPN."""

from dataclasses import replace

from ge2ae.tasks import upernet

TASK = replace(
    upernet.TASK,
    kind="semantic-fpn",
    rank=9,
    presets={
        "smoke": "segmentation/semantic-fpn_smoke.py",
        "quick": "segmentation/semantic-fpn_quick.py",
        "paper": "segmentation/semantic-fpn_80k_ade20k.py",
    },
)
