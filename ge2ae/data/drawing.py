"""Labels, objects and segments drawn on an image, whether they are true or predicted."""

import colorsys
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pycocotools import mask as rle

MIN_DRAWING = 320  # Smaller images are enlarged, so that their labels can be read.
GOLDEN_RATIO = 0.618034
#: The least score of a detection that is shown.
MIN_SHOWN_SCORE = 0.3
#: A label is this share of the longer side high, so that it can be read at any size at which the picture is shown.
LABEL_HEIGHT = 1 / 26
#: The colour of errors.
WRONG = (230, 0, 40)
WRONG_OPACITY = 170
#: The least share of the image that a segment with a caption covers. Captions on slivers would hide the picture.
MIN_CAPTIONED_SHARE = 0.01


class Drawing:
    """An image on which labels are drawn. Coordinates and masks are those of the original, which may be enlarged.

    Args:
        rgb: The image, as (H, W, RGB).
        classes: The name of each class index.

    Attributes:
        image: The drawing so far.
    """

    def __init__(self, rgb: np.ndarray, classes: Sequence[str]) -> None:
        image = Image.fromarray(rgb)
        self.classes = classes
        self.scale = math.ceil(MIN_DRAWING / max(image.size))
        self.image = image.resize((image.width * self.scale, image.height * self.scale))
        height = min(LABEL_HEIGHT * max(self.image.size), max(min(self.image.size), LABEL_HEIGHT * MIN_DRAWING))
        self.font = ImageFont.load_default(math.ceil(height))  # On a strip, it is no higher than the image.

    def objects(
        self,
        boxes: Iterable[Sequence[float]],
        masks: Iterable[np.ndarray],
        labels: Sequence[int],
        scores: Sequence[float] = (),
    ) -> None:
        """Draw boxes (left, top, right, bottom) with their captions, and their masks if there are any."""
        for mask, label in zip(masks, labels, strict=False):  # Boxes may come without masks.
            self._tint(mask, colour(label))
        # Detections come with the surest first, whose caption must lie on top.
        for index, (box, label) in reversed(list(enumerate(zip(boxes, labels, strict=True)))):
            ImageDraw.Draw(self.image).rectangle([self.scale * edge for edge in box], outline=colour(label), width=2)
            self.caption(label, scores[index] if scores else None, *box[:2])

    def true_objects(self, instances: Sequence[dict[str, Any]], size: tuple[int, int]) -> None:
        """Draw a sample's `instances`. `size` is the height and the width at which they were annotated."""
        corners = np.reshape([each["bbox"] for each in instances], (-1, 2, 2))
        boxes = np.sort(corners, axis=1).reshape(-1, 4).tolist()
        masks = (decode_mask(each["mask"], size) for each in instances if "mask" in each)
        self.objects(boxes, masks, [each["bbox_label"] for each in instances])

    def wrong_boxes(self, boxes: Iterable[Sequence[float]], labels: Sequence[int]) -> None:
        """Outline boxes in the colour of errors."""
        for box, label in zip(boxes, labels, strict=True):
            ImageDraw.Draw(self.image).rectangle([self.scale * edge for edge in box], outline=WRONG, width=4)
            self.caption(label, None, *box[:2])

    def wrong_pixels(self, mask: np.ndarray) -> None:
        """Tint the pixels of `mask` in the colour of errors."""
        self._tint(mask, WRONG, WRONG_OPACITY)

    def segments(self, labels: np.ndarray) -> None:
        """Tint and caption the classes in (H, W) of class indices. Ignored pixels stay as they are."""
        present = [label for label in np.unique(labels).tolist() if label < len(self.classes)]
        for label in present:
            self._tint(labels == label, colour(label))
        for label in present:
            pixels = np.argwhere(labels == label)
            if len(pixels) >= MIN_CAPTIONED_SHARE * labels.size:
                y, x = pixels[np.abs(pixels - pixels.mean(0)).sum(1).argmin()]
                self.caption(label, None, x, y)

    def caption(self, label: int, score: float | None = None, x: float = 0, y: float = 0) -> None:
        """Write a class's name, and its score if given, as near to (x, y) as fits into the image."""
        text = " ".join(self.classes[label].split())
        if score is not None:
            text += f" {score:.2f}"
        pen = ImageDraw.Draw(self.image)
        *_, width, height = pen.textbbox((0, 0), text, self.font)
        left = min(self.scale * x, self.image.width - width)
        top = min(self.scale * y, self.image.height - height)
        corner = (max(left, 0), max(top, 0))
        pen.rectangle(pen.textbbox(corner, text, self.font), fill=colour(label))
        pen.text(corner, text, "black", self.font)

    def lines(self, texts: Iterable[str]) -> None:
        """Write some lines into the top left corner."""
        text = "\n".join(" ".join(each.split()) for each in texts)
        pen = ImageDraw.Draw(self.image)
        pen.rectangle(pen.textbbox((0, 0), text, self.font), fill="white")
        pen.text((0, 0), text, "black", self.font)

    def _tint(self, mask: np.ndarray, tint: tuple[int, int, int], opacity: int = 128) -> None:
        layer = Image.fromarray(mask.astype(np.uint8) * opacity).resize(self.image.size, Image.Resampling.NEAREST)
        self.image.paste(tint, mask=layer)


def colour(label: int) -> tuple[int, int, int]:
    """Return a class's colour. Neighbouring indices get distant hues."""
    red, green, blue = map(round, colorsys.hsv_to_rgb(label * GOLDEN_RATIO % 1, 0.6, 255))
    return red, green, blue


def decode_mask(mask: Any, size: tuple[int, int]) -> np.ndarray:
    """Decode COCO's polygons, or either of its run-length encodings, to a binary mask of `size` (H, W)."""
    if isinstance(mask, list):
        return rle.decode(rle.merge(rle.frPyObjects(mask, *size))) if mask else np.zeros(size, np.uint8)
    return rle.decode(rle.frPyObjects(mask, *size) if isinstance(mask["counts"], list) else mask)
