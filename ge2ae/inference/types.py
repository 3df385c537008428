"""The predictions that a `TrainedModel` returns. Nothing here imports torch."""

from typing import NotRequired, TypedDict

import numpy as np

#: A class with its probability. `class` is a keyword, hence this form.
ClassScore = TypedDict("ClassScore", {"class": str, "score": float})


class RunLengthMask(TypedDict):
    """An object's mask, as `pycocotools.mask.decode` takes it.

    Attributes:
        size: The height and the width.
        counts: The run lengths, in COCO's encoding.
    """

    size: list[int]
    counts: str


#: An object with its box as left, top, right and bottom in the image's pixels.
DetectedObject = TypedDict(
    "DetectedObject", {"class": str, "score": float, "box": list[float], "mask": NotRequired[RunLengthMask]}
)

#: An image of the gallery, with its cosine similarity to the query.
NearestImage = TypedDict("NearestImage", {"path": str, "class": str, "similarity": float})


class Prediction(TypedDict):
    """What a model found in one image. Each task sets one key beside `image`, and a plug-in's task sets its own.

    Attributes:
        image: The image's path, or `None` for a Pillow image.
        labels: In classification, the five likeliest classes in order, each with `class` and `score`. In
            `multi-label`, all labels in order, each with a probability of its own.
        value: In regression, the number.
        objects: In detection, those that reach the threshold, each with `class`, `score`, `box` and perhaps `mask`.
        segments: In segmentation, the index of each pixel's class, as (H, W).
        nearest: In retrieval, the ten nearest gallery images in order, each with `path`, `class` and `similarity`.
    """

    image: str | None
    labels: NotRequired[list[ClassScore]]
    value: NotRequired[float]
    objects: NotRequired[list[DetectedObject]]
    segments: NotRequired[np.ndarray]
    nearest: NotRequired[list[NearestImage]]
