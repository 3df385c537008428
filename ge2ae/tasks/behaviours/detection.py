"""Objects with boxes, and perhaps masks, from an mmdet detector."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from ge2ae.compat.coco_metric import ground_truth

import numpy as np
from mmdet.structures.mask import encode_mask_results
from mmengine.structures import BaseDataElement
from PIL import Image
from pycocotools.cocoeval import COCOeval

from ge2ae.data.drawing import MIN_SHOWN_SCORE, Drawing
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Behaviour, Comparison, Target
from ge2ae.tasks.rescoring.detection import MATCHED, MISSED, NOT_COUNTED
from ge2ae.utils.spreadsheets import Row

#: COCO's AP counts this many detections of each class in an image, at ten thresholds of IoU.
MAX_DETECTIONS = 100
IOU_THRESHOLDS = 10


class Detection(Behaviour):
    """The default for tasks on `boxes` and `instances`. A sample has `pred_instances`, and `instances` as truth."""

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """Keep the classes of the objects, and for each detection, how pycocotools matches it at each threshold."""
        found = sample.pred_instances.numpy()
        outcome = {
            "object_label": np.array([each["bbox_label"] for each in _scored_objects(sample)], np.int32),
            "label": found.labels.astype(np.int32),
            "score": found.scores.astype(np.float32),
            "box_match": _matches(sample, "bbox"),
            "image_id": np.array(sample.get("img_id", 0)),  # pycocotools orders equal scores by it.
        }
        if "masks" in found:
            outcome["mask_match"] = _matches(sample, "segm")
        return outcome

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        """Count the objects and the false detections, among those that are shown and at a box IoU of 0.5."""
        verdicts = outcome["box_match"][outcome["score"] >= MIN_SHOWN_SCORE, 0]
        objects = len(outcome["object_label"])
        found = int((verdicts == MATCHED).sum())
        return {"objects": objects, "found": found, "missed": objects - found, "false": int((verdicts == MISSED).sum())}

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        found = sample.pred_instances[sample.pred_instances.scores >= target.threshold].numpy()
        objects = [
            {"class": target.classes[label], "score": score, "box": box}
            for box, label, score in zip(found.bboxes.tolist(), found.labels, found.scores.tolist(), strict=True)
        ]
        for each, rle in zip(objects, encode_mask_results(found.get("masks", ())), strict=False):
            each["mask"] = {"size": rle["size"], "counts": rle["counts"].decode()}
        return {"objects": objects}

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image:
        found = sample.pred_instances[sample.pred_instances.scores >= threshold].numpy()
        drawing = Drawing(rgb, classes)
        drawing.objects(found.bboxes.tolist(), found.get("masks", ()), found.labels.tolist(), found.scores.tolist())
        return drawing.image

    def compare(self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Comparison:
        found = sample.pred_instances.numpy()
        objects = _scored_objects(sample)
        is_shown = found.scores >= threshold
        verdicts = _matches(sample, "bbox")[:, 0]
        right = (is_shown & (verdicts == MATCHED)).sum()
        is_false = is_shown & (verdicts == MISSED)

        truth = Drawing(rgb, classes)
        truth.true_objects(objects, sample.ori_shape)
        errors = Drawing(rgb, classes)
        errors.wrong_boxes(found.bboxes[is_false].tolist(), found.labels[is_false].tolist())
        text = (
            f"Objects found: {right} of {len(objects)}. False detections, marked in red: {is_false.sum()}. "
            f"That is with scores from {threshold}, at a box IoU of 0.5."
        )
        labels = sorted({*found.labels[is_shown].tolist(), *(each["bbox_label"] for each in objects)})
        is_wrong = bool(right < len(objects) or is_false.any())
        return Comparison(text, is_wrong=is_wrong, truth=truth.image, errors=errors.image, labels=labels)


def _scored_objects(sample: BaseDataElement) -> list[dict[str, Any]]:
    return [each for each in sample.instances if not each["ignore_flag"]]


def _matches(sample: BaseDataElement, kind: str) -> np.ndarray:
    """Return how pycocotools matches each detection at each threshold, as (detections, thresholds).

    One on a crowd or difficult object, or past its class's hundredth, is not counted.
    """
    found = sample.pred_instances.numpy()
    matches = np.full((len(found), IOU_THRESHOLDS), NOT_COUNTED, np.int8)
    if not len(found):
        return matches
    if kind == "segm":
        shapes = [{"segmentation": rle} for rle in encode_mask_results(found.masks)]
    else:
        shapes = [{"bbox": [x, y, right - x, bottom - y]} for x, y, right, bottom in found.bboxes.tolist()]
    detections = [
        {"image_id": 0, "category_id": label, "score": score, **shape}
        for label, score, shape in zip(found.labels.tolist(), found.scores.tolist(), shapes, strict=True)
    ]
    height, width = sample.ori_shape
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        image = {"img_id": 0, "height": height, "width": width, "anns": sample.instances}
        truth = ground_truth([image], sorted(set(found.labels.tolist())))
        evaluation = COCOeval(truth, truth.loadRes(detections), kind)
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [MAX_DETECTIONS]
        evaluation.evaluate()
    for of_class in evaluation.evalImgs:
        verdicts = np.where(of_class["dtIgnore"], NOT_COUNTED, np.where(of_class["dtMatches"], MATCHED, MISSED))
        matches[np.array(of_class["dtIds"]) - 1] = verdicts.T
    return matches
