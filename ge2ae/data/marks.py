"""What is marked on the picture of a mistake: boxes or segments, small enough to be held for many images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

#: The longer side of a picture with marks, in pixels.
MARKED_SIDE = 448


class MarkedBox(NamedTuple):
    """An object or a detection.

    Attributes:
        kind: `found` for a right detection, `false` for a wrong one, and `missed` for an object without any.
        label: Its class.
        edges: Left, top, right and bottom, as shares of the image's width and height.
        score: A detection's score.
    """

    kind: Literal["found", "missed", "false"]
    label: int
    edges: Sequence[float]
    score: float | None = None


@dataclass(frozen=True)
class Marks:
    """Where in an image a prediction is right and wrong.

    Attributes:
        boxes: The objects and the detections.
        truth: (h, w) The class of each pixel, at any size. A number beyond the classes is an unlabelled pixel.
        predicted: (h, w) The predicted class of each pixel, at the same size.
    """

    boxes: Sequence[MarkedBox] = ()
    truth: np.ndarray | None = None
    predicted: np.ndarray | None = None


def resampled(labels: np.ndarray, side: int) -> np.ndarray:
    """Return a map (H, W) with this longer side, in which each pixel is the nearest of the original."""
    counts = (max(round(length * side / max(labels.shape)), 1) for length in labels.shape)
    lines = (((np.arange(n) + 0.5) * length / n).astype(int) for n, length in zip(counts, labels.shape, strict=True))
    return labels[np.ix_(*lines)]
