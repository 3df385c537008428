"""One class for each pixel, from an mmseg segmenter."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import ge2ae.compat  # noqa: F401

import numpy as np
import torch.nn.functional as F
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from mmseg.models import SegTTAModel
from PIL import Image
from torch import Tensor, nn

from ge2ae.data.drawing import WRONG_PIXELS, Drawing, colour
from ge2ae.data.labels.masks import IGNORED, ignored_label
from ge2ae.data.marks import MARKED_SIDE, Marks, resampled
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Agreement, Answers, Behaviour, Comparison, Graph, Target
from ge2ae.utils.logging import log
from ge2ae.utils.spreadsheets import Row

if TYPE_CHECKING:
    from ge2ae.graphs.builder import Symbol
    from ge2ae.graphs.pipeline import Prepared


class Segmentation(Behaviour):
    """The default for tasks on `masks`. A sample has `pred_sem_seg` and `gt_sem_seg`, each (1, H, W)."""

    ignored = IGNORED

    def run(self, runner: Ge2AERunner) -> Mapping[str, object]:
        if runner.cfg.get("val_cfg"):
            self.ignored = ignored_label(len(runner.val_dataloader.dataset.metainfo["classes"]))
        return super().run(runner)

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """Keep the entries of the image's confusion matrix that are not zero."""
        truth = sample.gt_sem_seg.data.flatten().long().numpy()
        predicted = sample.pred_sem_seg.data.flatten().long().numpy()
        side = int(predicted.max()) + 1
        pixels = np.bincount((truth * side + predicted)[truth != self.ignored])
        pairs = pixels.nonzero()[0]
        label, guess = np.divmod(pairs, side)
        return {"label": label.astype(np.int32), "predicted": guess.astype(np.int32), "pixels": pixels[pairs]}

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        """Count the labelled and the right pixels, and those in each class's intersection and union."""
        pixels = outcome["pixels"]
        right = pixels * (outcome["label"] == outcome["predicted"])
        intersections = np.bincount(outcome["label"], right, len(classes))
        unions = np.bincount(outcome["label"], pixels, len(classes))
        unions += np.bincount(outcome["predicted"], pixels - right, len(classes))
        row: Row = {"pixels": int(pixels.sum()), "right_pixels": int(right.sum())}
        for name, intersection, union in zip(classes, intersections, unions, strict=True):
            row[f"intersection:{name}"] = int(intersection)
            row[f"union:{name}"] = int(union)
        return row

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        fits_palette = len(target.classes) <= 256
        labels = sample.pred_sem_seg.data.squeeze(0).numpy().astype(np.uint8 if fits_palette else np.uint16)
        segments = Image.fromarray(labels)
        if fits_palette:
            segments.putpalette([channel for label in range(256) for channel in colour(label)])
        return {"segments": target.save(segments, "segments")}

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image:
        drawing = Drawing(rgb, classes)
        drawing.segments(sample.pred_sem_seg.data.squeeze(0).numpy())
        return drawing.image

    def compare(self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Comparison:
        truth = sample.gt_sem_seg.data.squeeze(0).numpy()
        predicted = sample.pred_sem_seg.data.squeeze(0).numpy()
        is_labelled = truth < len(classes)
        is_wrong = is_labelled & (truth != predicted)

        labelled = Drawing(rgb, classes)
        labelled.segments(truth)
        errors = Drawing(rgb, classes)
        errors.wrong_pixels(is_wrong)
        text = f"{is_wrong.sum() / max(is_labelled.sum(), 1):.1%} of the labelled pixels are wrong."
        labels = np.union1d(truth[is_labelled], predicted).tolist()
        return Comparison(text, truth=labelled.image, errors=errors.image, labels=labels, error_legend=[WRONG_PIXELS])

    def marks(self, sample: BaseDataElement, threshold: float) -> Marks:
        maps = (each.data.squeeze(0).numpy() for each in (sample.gt_sem_seg, sample.pred_sem_seg))
        truth, predicted = (resampled(each, min(max(each.shape), MARKED_SIDE)) for each in maps)
        kind = np.min_scalar_type(int(max(truth.max(), predicted.max())))
        return Marks(truth=truth.astype(kind), predicted=predicted.astype(kind))

    def predictor(self, model: BaseModel, config: Config) -> BaseModel:
        return SegTTAModel(model) if _is_multi_scale(config) else model

    def graph(self, model: BaseModel, config: Config) -> Graph:
        left_out = (
            "The averaging over scales and flips" if _is_multi_scale(config) else "Any resizing or sliding window"
        )
        log(f"The graph takes one square image of the trained size. {left_out} is left out.")
        return Graph(_Segments(model), ["logits", "segments"])

    def raw_graph(self, image: "Prepared", model: BaseModel, config: Config) -> Mapping[str, "Symbol"]:
        from ge2ae.graphs.segmenters import label_map  # It needs the `onnx` extra.

        return {"segments": label_map(image, model)}

    def agreement(self, answers: Answers) -> Agreement | None:
        verdicts = (outputs["segments"] == sample.pred_sem_seg.data.squeeze(0).numpy() for outputs, sample in answers)
        return Agreement.of("pixels", verdicts)


class _Segments(nn.Module):
    """A segmenter from images (B, 3, H, W) to logits (B, classes, H, W) and labels (B, H, W)."""

    def __init__(self, segmenter: BaseModel) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        head = self.segmenter.decode_head
        logits = head(self.segmenter.extract_feat(images))
        logits = F.interpolate(logits, images.shape[2:], mode="bilinear", align_corners=head.align_corners)
        if logits.shape[1] > 1:
            return logits, logits.argmax(1)
        return logits, (logits[:, 0].sigmoid() > head.threshold).long()


def _is_multi_scale(config: Config) -> bool:
    return (config.get("val_cfg") or {}).get("type") == "Ge2AEMultiScaleLoop"
