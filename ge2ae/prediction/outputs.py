"""One image's prediction, as data to use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ge2ae.compat  # noqa: F401

import numpy as np
from mmdet.structures.mask import encode_mask_results
from PIL import Image

from ge2ae.data.drawing import colour


@dataclass(frozen=True)
class Target:
    out: Path
    name: str
    classes: Sequence[str]
    threshold: float

    def save(self, image: Image.Image, folder: str) -> str:
        relative = f"{folder}/{self.name}.png"
        (self.out / relative).parent.mkdir(parents=True, exist_ok=True)
        image.save(self.out / relative)
        return relative


def write_labels(sample: Any, target: Target) -> dict[str, Any]:
    scores, labels = (values.tolist() for values in sample.pred_score.topk(min(5, len(target.classes))))
    return {"labels": [{"class": target.classes[n], "score": score} for n, score in zip(labels, scores, strict=True)]}


def write_instances(sample: Any, target: Target) -> dict[str, Any]:
    found, objects = sample.pred_instances[sample.pred_instances.scores >= target.threshold].numpy(), []
    for box, label, score, rle in zip(
        found.bboxes.tolist(), found.labels, found.scores.tolist(), encode_mask_results(found.masks), strict=True
    ):
        mask = {"size": rle["size"], "counts": rle["counts"].decode()}
        objects.append({"class": target.classes[label], "score": score, "box": box, "mask": mask})
    return {"objects": objects}


def write_segments(sample: Any, target: Target) -> dict[str, Any]:
    segments = Image.fromarray(sample.pred_sem_seg.data.squeeze(0).numpy().astype(np.uint8))
    segments.putpalette([channel for label in range(256) for channel in colour(label)])
    return {"segments": target.save(segments, "segments")}


WRITERS: dict[str, Callable[[Any, Target], dict[str, Any]]] = {
    "classes": write_labels,
    "instances": write_instances,
    "masks": write_segments,
}
