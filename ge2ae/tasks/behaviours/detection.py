"""Objects with boxes, and perhaps masks, from an mmdet detector."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, NamedTuple

from ge2ae.compat.coco_metric import ground_truth

import numpy as np
from mmdet.structures.mask import encode_mask_results
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement, InstanceData
from PIL import Image
from pycocotools.cocoeval import COCOeval

from ge2ae.data.drawing import BOX_LEGEND, MIN_SHOWN_SCORE, Drawing
from ge2ae.data.marks import MarkedBox, Marks
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Agreement, Answers, Behaviour, Comparison, Graph, Target
from ge2ae.tasks.rescoring.detection import MATCHED, MISSED, NOT_COUNTED
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.spreadsheets import Row

if TYPE_CHECKING:
    from ge2ae.graphs.builder import Symbol
    from ge2ae.graphs.pipeline import Prepared

#: COCO's AP counts this many detections of each class in an image, at ten thresholds of IoU.
MAX_DETECTIONS = 100
IOU_THRESHOLDS = 10
#: How far an exported object may be off: its corners by a share of its longer side, its score, and its mask's IoU.
MAX_BOX_ERROR = 0.01
MAX_SCORE_ERROR = 0.01
MAX_MASK_ERROR = 0.02


class Detection(Behaviour):
    """The default for tasks on `boxes` and `instances`. A sample has `pred_instances`, and `instances` as truth."""

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """Keep the classes of the objects, and for each detection, how pycocotools matches it at each threshold."""
        found = sample.pred_instances.numpy()
        outcome = {
            "object_label": np.array([each["bbox_label"] for each in _scored_objects(sample)], np.int32),
            "label": found.labels.astype(np.int32),
            "score": found.scores.astype(np.float32),
            "box_match": _match(found, sample, "bbox").verdicts,
            "image_id": np.array(sample.get("img_id", 0)),  # pycocotools orders equal scores by it.
        }
        if "masks" in found:
            outcome["mask_match"] = _match(found, sample, "segm").verdicts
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
        objects = _scored_objects(sample)
        boxes = self.marks(sample, threshold).boxes
        counts = Counter(box.kind for box in boxes)
        truth = Drawing(rgb, classes)
        truth.true_objects(objects, sample.ori_shape)
        errors = Drawing(rgb, classes)
        errors.wrong_boxes(boxes)
        text = (
            f"Objects found: {counts['found']} of {len(objects)}. False detections: {counts['false']}. "
            f"That is with scores from {threshold}, at a box IoU of 0.5."
        )
        shown = sample.pred_instances.labels[sample.pred_instances.scores >= threshold]
        return Comparison(
            text,
            is_wrong=bool(counts["missed"] or counts["false"]),
            truth=truth.image,
            errors=errors.image,
            labels=sorted({*shown.tolist(), *(each["bbox_label"] for each in objects)}),
            error_legend=[BOX_LEGEND["missed"], BOX_LEGEND["false"]],
        )

    def marks(self, sample: BaseDataElement, threshold: float) -> Marks:
        """Mark each detection that counts as found or false, and each object that none has found as missed."""
        found = sample.pred_instances.numpy()
        shown = InstanceData(bboxes=found.bboxes, labels=found.labels, scores=found.scores)[found.scores >= threshold]
        verdicts, partners = _match(shown, sample, "bbox", thresholds=1)
        height, width = sample.ori_shape

        def shares(box: Sequence[float]) -> list[float]:
            corners = np.sort(np.reshape(box, (2, 2)), axis=0)
            return (corners / (width, height)).ravel().tolist()

        detections = zip(verdicts[:, 0], shown.labels.tolist(), shown.bboxes, shown.scores.tolist(), strict=True)
        boxes = [
            MarkedBox("found" if verdict == MATCHED else "false", label, shares(box), score)
            for verdict, label, box, score in detections
            if verdict != NOT_COUNTED
        ]
        boxes += [
            MarkedBox("missed", each["bbox_label"], shares(each["bbox"]))
            for place, each in enumerate(sample.instances)
            if not each["ignore_flag"] and place not in partners
        ]
        return Marks(boxes)

    def graph(self, model: BaseModel, config: Config) -> Graph:
        raise ConfigError(
            "A detector's graph takes raw images, and gives boxes in their pixels. Add --with-preprocessing."
        )

    def raw_graph(self, image: "Prepared", model: BaseModel, config: Config) -> Mapping[str, "Symbol"]:
        from ge2ae.graphs.detectors import objects  # It needs the `onnx` extra.

        return objects(image, model)

    def agreement(self, answers: Answers) -> Agreement | None:
        return Agreement.of("objects", (_same_objects(outputs, sample) for outputs, sample in answers))


def _same_objects(outputs: Mapping[str, np.ndarray], sample: BaseDataElement) -> list[bool]:
    """Tell of each of the model's detections whether an export has it too. Each further one of the export is wrong."""
    own = sample.pred_instances.numpy()
    is_left = np.ones(len(outputs["scores"]), bool)
    verdicts = []
    for row, (box, score, label) in enumerate(zip(own.bboxes, own.scores, own.labels, strict=True)):
        is_near = np.abs(outputs["boxes"] - box).max(1) <= MAX_BOX_ERROR * max(*(box[2:] - box[:2]), 1)
        is_alike = (outputs["labels"] == label) & (np.abs(outputs["scores"] - score) <= MAX_SCORE_ERROR)
        twins = np.flatnonzero(is_left & is_near & is_alike)[:1]
        is_left[twins] = False
        verdicts.append(
            any("masks" not in own or _is_same_mask(outputs["masks"][twin], own.masks[row]) for twin in twins)
        )
    return verdicts + [False] * int(is_left.sum())


def _is_same_mask(found: np.ndarray, own: np.ndarray) -> bool:
    return bool(np.count_nonzero(found != own) <= MAX_MASK_ERROR * np.count_nonzero(found | own) + 1)


def _scored_objects(sample: BaseDataElement) -> list[dict[str, Any]]:
    return [each for each in sample.instances if not each["ignore_flag"]]


class _Matching(NamedTuple):
    #: (detections, thresholds). One on a crowd or difficult object, or past its class's hundredth, is not counted.
    verdicts: np.ndarray
    #: The places in `instances` of the objects that are matched at the first threshold.
    partners: set[int]


def _match(found: InstanceData, sample: BaseDataElement, kind: str, thresholds: int = IOU_THRESHOLDS) -> _Matching:
    """Return how pycocotools matches some detections with a sample's objects, at the first thresholds of IoU."""
    matches = np.full((len(found), thresholds), NOT_COUNTED, np.int8)
    partners: set[int] = set()
    if not len(found):
        return _Matching(matches, partners)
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
        evaluation.params.iouThrs = evaluation.params.iouThrs[:thresholds]
        evaluation.params.maxDets = [MAX_DETECTIONS]
        evaluation.evaluate()
    for of_class in evaluation.evalImgs:
        verdicts = np.where(of_class["dtIgnore"], NOT_COUNTED, np.where(of_class["dtMatches"], MATCHED, MISSED))
        matches[np.array(of_class["dtIds"]) - 1] = verdicts.T
        partners |= {int(number) - 1 for number in of_class["dtMatches"][0] if number}  # Their ids count from 1.
    return _Matching(matches, partners)
