"""Detection and instance segmentation by mmdet's Mask R-CNN."""

from ge2ae.tasks import Task

TASK = Task(
    "mask-rcnn",
    labels="instances",
    rank=6,
    metrics={
        "box_ap": "coco/bbox_mAP",
        "mask_ap": "coco/segm_mAP",
        "box_ap50": "coco/bbox_mAP_50",
        "mask_ap50": "coco/segm_mAP_50",
    },
    to_percent=100,
    decimals=None,
    presets={
        "smoke": "detection/mask-rcnn_smoke.py",
        "quick": "detection/mask-rcnn_quick.py",
        "paper": "detection/mask-rcnn_paper.py",
    },
)
