"""Detection from boxes alone, by mmdet's Faster R-CNN."""

from ge2ae.tasks import Task

TASK = Task(
    "faster-rcnn",
    labels="boxes",
    rank=6,
    metrics={"box_ap": "coco/bbox_mAP", "box_ap50": "coco/bbox_mAP_50", "box_ap75": "coco/bbox_mAP_75"},
    to_percent=100,
    decimals=None,
    presets={
        "smoke": "detection/faster-rcnn_smoke.py",
        "quick": "detection/faster-rcnn_quick.py",
        "paper": "detection/faster-rcnn_paper.py",
    },
)
