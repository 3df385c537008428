"""One image's prediction, as a picture to look at and as data to use."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ge2ae.compat  # noqa: F401

import numpy as np
from mmdet.structures.mask import encode_mask_results
from PIL import Image, ImageDraw, ImageFont

from ge2ae.data.images import read_rgb

SMALLEST_DRAWING = 320  # Smaller images are enlarged, so that their labels can be read.
GOLDEN_RATIO = 0.618034


@dataclass(frozen=True)
class Target:
    image: str
    out: Path
    name: str
    classes: Sequence[str]
    threshold: float

    def save(self, image: Image.Image, folder: str) -> str:
        relative = f"{folder}/{self.name}.png"
        (self.out / relative).parent.mkdir(parents=True, exist_ok=True)
        image.save(self.out / relative)
        return relative


class Drawing:
    def __init__(self, path: str) -> None:
        image = Image.fromarray(read_rgb(path))
        self.scale = max(SMALLEST_DRAWING // max(image.size), 1)
        self.image = image.resize((image.width * self.scale, image.height * self.scale))
        self.font = ImageFont.load_default(max(self.image.size) // 60 + 7)

    def tint(self, mask: np.ndarray, label: int) -> None:
        opacity = Image.fromarray(mask.astype(np.uint8) * 128).resize(self.image.size, Image.Resampling.NEAREST)
        self.image.paste(colour(label), mask=opacity)

    def box(self, corners: Sequence[float], label: int) -> None:
        ImageDraw.Draw(self.image).rectangle(
            [self.scale * corner for corner in corners], outline=colour(label), width=2
        )

    def caption(self, text: str, label: int, x: float, y: float) -> None:
        pen = ImageDraw.Draw(self.image)
        place = (max(min(self.scale * x, self.image.width - pen.textlength(text, self.font)), 0), self.scale * y)
        pen.rectangle(pen.textbbox(place, text, self.font), fill=colour(label))
        pen.text(place, text, "black", self.font)


def colour(label: int) -> tuple[int, ...]:
    return tuple(round(channel) for channel in colorsys.hsv_to_rgb(label * GOLDEN_RATIO % 1, 0.6, 255))


def write_labels(sample: Any, target: Target) -> dict[str, Any]:
    scores, labels = (values.tolist() for values in sample.pred_score.topk(min(5, len(target.classes))))
    drawing = Drawing(target.image)
    drawing.caption(f"{_name(target, labels[0])} {scores[0]:.2f}", labels[0], 0, 0)
    best = [{"class": target.classes[label], "score": score} for label, score in zip(labels, scores, strict=True)]
    return {"drawing": target.save(drawing.image, "drawings"), "labels": best}


def write_instances(sample: Any, target: Target) -> dict[str, Any]:
    found = sample.pred_instances[sample.pred_instances.scores >= target.threshold].numpy()
    drawing, objects = Drawing(target.image), []
    for mask, label in zip(found.masks, found.labels, strict=True):
        drawing.tint(mask, label)
    for box, label, score, rle in zip(
        found.bboxes.tolist(), found.labels, found.scores.tolist(), encode_mask_results(found.masks), strict=True
    ):
        drawing.box(box, label)
        drawing.caption(f"{_name(target, label)} {score:.2f}", label, *box[:2])
        mask = {"size": rle["size"], "counts": rle["counts"].decode()}
        objects.append({"class": target.classes[label], "score": score, "box": box, "mask": mask})
    return {"drawing": target.save(drawing.image, "drawings"), "objects": objects}


def write_segments(sample: Any, target: Target) -> dict[str, Any]:
    labels, drawing = sample.pred_sem_seg.data.squeeze(0).numpy().astype(np.uint8), Drawing(target.image)
    present = np.unique(labels).tolist()
    for label in present:
        drawing.tint(labels == label, label)
    for label in present:
        places = np.argwhere(labels == label)
        if len(places) >= 0.01 * labels.size:  # Captions on slivers would cover the picture.
            y, x = places[np.abs(places - places.mean(0)).sum(1).argmin()]
            drawing.caption(_name(target, label), label, x, y)
    segments = Image.fromarray(labels)
    segments.putpalette([channel for label in range(256) for channel in colour(label)])
    return {"drawing": target.save(drawing.image, "drawings"), "segments": target.save(segments, "segments")}


def _name(target: Target, label: int) -> str:
    return " ".join(target.classes[label].split())


WRITERS: dict[str, Callable[[Any, Target], dict[str, Any]]] = {
    "classes": write_labels,
    "instances": write_instances,
    "masks": write_segments,
}
