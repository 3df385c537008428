"""The tasks and the pre-training method that ship with ge2ae. Nothing here imports torch."""

from dataclasses import replace

from ge2ae.tasks import CLASSIFICATION_METRICS, PRETRAIN, Metric, Task, percentage
from ge2ae.tasks.methods import DEFAULT_METHOD, Method

METHOD = Method(DEFAULT_METHOD, "pretrain/ge2ae_own-images.py", fits_learning_rate=True)

#: Pre-training, which has no score of its own.
PRETRAINING = Task(PRETRAIN, labels="none", rank=0)

#: Nearest neighbours among a frozen encoder's embeddings.
KNN = Task(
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

#: A linear classifier on a frozen encoder, fitted to a few images of each class. Each seed draws others.
FEW_SHOT = Task(
    "few-shot",
    labels="classes",
    rank=2,
    with_all_labels="linear",
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/few-shot_smoke.py",
        "quick": "classification/few-shot_quick.py",
        "paper": "classification/few-shot_quick.py",
    },
)

#: A linear classifier on a frozen encoder.
LINEAR = Task(
    "linear",
    labels="classes",
    rank=3,
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/linear_smoke.py",
        "quick": "classification/linear_quick.py",
        "paper": "classification/linear_vit-base_90e_in1k.py",
    },
)

#: An attention probe on a frozen encoder's tokens.
ATTENTIVE = Task(
    "attentive",
    labels="classes",
    rank=4,
    metrics=CLASSIFICATION_METRICS,
    presets={
        "smoke": "classification/attentive_smoke.py",
        "quick": "classification/attentive_quick.py",
        "paper": "classification/attentive_224px.py",
    },
)

#: Classification, with the encoder trained too.
FINETUNE = Task(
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

#: The search for images of a query's class, by a frozen encoder's embeddings.
RETRIEVAL = Task(
    "retrieval",
    labels="queries",
    rank=5,
    metrics={name: percentage(f"retrieval/{name}") for name in ("map_at_r", "recall_at_1", "recall_at_10")},
    behaviour="ge2ae.tasks.behaviours.retrieval:Retrieval",
    rescoring="ge2ae.tasks.rescoring.retrieval:rescore",
    grading="ge2ae.tasks.grading.builtin:retrieval",
    presets={
        "smoke": "retrieval/retrieval_smoke.py",
        "quick": "retrieval/retrieval_quick.py",
        "paper": "retrieval/retrieval_224px.py",
    },
)

#: k-means on a frozen encoder's embeddings of the scored images, against their classes.
CLUSTERING = Task(
    "clustering",
    labels="matches",
    rank=5,
    metrics={"nmi": percentage("clustering/nmi")},
    behaviour="ge2ae.tasks.behaviours.clustering:Clustering",
    rescoring="ge2ae.tasks.rescoring.clustering:rescore",
    grading="ge2ae.tasks.grading.builtin:clustering",
    presets={
        "smoke": "clustering/clustering_smoke.py",
        "quick": "clustering/clustering_quick.py",
        "paper": "clustering/clustering_mieb.py",
    },
)

#: Any number of labels for each image, by logistic regressions on a frozen encoder.
MULTI_LABEL = Task(
    "multi-label",
    labels="multi-label",
    rank=5,
    metrics={"map": percentage("multi-label/map")},
    behaviour="ge2ae.tasks.behaviours.multi_label:MultiLabel",
    rescoring="ge2ae.tasks.rescoring.multi_label:rescore",
    grading="ge2ae.tasks.grading.builtin:multi_label",
    presets={
        "smoke": "multi-label/multi-label_smoke.py",
        "quick": "multi-label/multi-label_quick.py",
        "paper": "multi-label/multi-label_quick.py",
    },
)

#: A number for each image, by ridge regression on a frozen encoder. The error is in the unit of the data's targets.
REGRESSION = Task(
    "regression",
    labels="numbers",
    rank=5,
    metrics={
        "r2": Metric("regression/r2", unit="", higher_is_better=True),
        "mae": Metric("regression/mae", unit="target units", higher_is_better=False),
    },
    behaviour="ge2ae.tasks.behaviours.regression:Regression",
    rescoring="ge2ae.tasks.rescoring.regression:rescore",
    grading="ge2ae.tasks.grading.builtin:regression",
    presets={
        "smoke": "regression/regression_smoke.py",
        "quick": "regression/regression_quick.py",
        "paper": "regression/regression_quick.py",
    },
)

#: Detection from boxes alone, by mmdet's Faster R-CNN.
FASTER_RCNN = Task(
    "faster-rcnn",
    labels="boxes",
    rank=6,
    metrics={
        "box_ap": percentage("coco/bbox_mAP", scale=100),
        "box_ap50": percentage("coco/bbox_mAP_50", scale=100),
        "box_ap75": percentage("coco/bbox_mAP_75", scale=100),
    },
    decimals=None,
    presets={
        "smoke": "detection/faster-rcnn_smoke.py",
        "quick": "detection/faster-rcnn_quick.py",
        "paper": "detection/faster-rcnn_paper.py",
    },
)

#: Detection by a light FCOS head on a frozen encoder's maps.
FROZEN_DET = replace(
    FASTER_RCNN,
    kind="frozen-det",
    presets={
        "smoke": "detection/frozen-det_smoke.py",
        "quick": "detection/frozen-det_quick.py",
        "paper": "detection/frozen-det_quick.py",
    },
)

#: Detection and instance segmentation by mmdet's Mask R-CNN.
MASK_RCNN = Task(
    "mask-rcnn",
    labels="instances",
    rank=6,
    metrics={
        "box_ap": percentage("coco/bbox_mAP", scale=100),
        "mask_ap": percentage("coco/segm_mAP", scale=100),
        "box_ap50": percentage("coco/bbox_mAP_50", scale=100),
        "mask_ap50": percentage("coco/segm_mAP_50", scale=100),
    },
    decimals=None,
    presets={
        "smoke": "detection/mask-rcnn_smoke.py",
        "quick": "detection/mask-rcnn_quick.py",
        "paper": "detection/mask-rcnn_paper.py",
    },
)

#: Semantic segmentation by mmseg's UperNet.
UPERNET = Task(
    "upernet",
    labels="masks",
    rank=8,
    metrics={"miou": percentage("mIoU"), "pixel_accuracy": percentage("aAcc")},
    presets={
        "smoke": "segmentation/upernet_smoke.py",
        "quick": "segmentation/upernet_quick.py",
        "paper": "segmentation/upernet_paper.py",
    },
)

#: Semantic segmentation by mmseg's Semantic FPN.
SEMANTIC_FPN = replace(
    UPERNET,
    kind="semantic-fpn",
    rank=9,
    presets={
        "smoke": "segmentation/semantic-fpn_smoke.py",
        "quick": "segmentation/semantic-fpn_quick.py",
        "paper": "segmentation/semantic-fpn_80k_ade20k.py",
    },
)

#: Semantic segmentation by a linear classifier of a frozen encoder's patches.
LINEAR_SEG = replace(
    UPERNET,
    kind="linear-seg",
    rank=7,
    presets={
        "smoke": "segmentation/linear-seg_smoke.py",
        "quick": "segmentation/linear-seg_quick.py",
        "paper": "segmentation/linear-seg_224px.py",
    },
)

TASKS = [
    PRETRAINING,
    KNN,
    FEW_SHOT,
    LINEAR,
    ATTENTIVE,
    FINETUNE,
    RETRIEVAL,
    CLUSTERING,
    MULTI_LABEL,
    REGRESSION,
    FROZEN_DET,
    FASTER_RCNN,
    MASK_RCNN,
    LINEAR_SEG,
    UPERNET,
    SEMANTIC_FPN,
]
