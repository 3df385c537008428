"""Labels, objects and segments drawn on an image, whether they are true or predicted."""

import colorsys
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ge2ae.old_names import moved_from

SMALLEST_DRAWING = 320  # Smaller images are enlarged, so that their labels can be read.
GOLDEN_RATIO = 0.618034
#: The least score of a detection that is shown.
THRESHOLD = 0.3


class Drawing:
    def __init__(self, rgb: np.ndarray, classes: Sequence[str]) -> None:
        image = Image.fromarray(rgb)
        self.classes, self.scale = classes, max(SMALLEST_DRAWING // max(image.size), 1)
        self.image = image.resize((image.width * self.scale, image.height * self.scale))
        self.font = ImageFont.load_default(max(self.image.size) // 60 + 7)

    def objects(
        self,
        boxes: Iterable[Sequence[float]],
        masks: Iterable[np.ndarray],
        labels: Sequence[int],
        scores: Sequence[float] = (),
    ) -> None:
        for mask, label in zip(masks, labels, strict=True):
            self._tint(mask, label)
        for index, (box, label) in enumerate(zip(boxes, labels, strict=True)):
            ImageDraw.Draw(self.image).rectangle([self.scale * edge for edge in box], outline=colour(label), width=2)
            self.caption(label, scores[index] if scores else None, *box[:2])

    def segments(self, labels: np.ndarray) -> None:
        present = [label for label in np.unique(labels).tolist() if label < len(self.classes)]
        for label in present:
            self._tint(labels == label, label)
        for label in present:
            pixels = np.argwhere(labels == label)
            if len(pixels) >= 0.01 * labels.size:  # Captions on slivers would cover the picture.
                y, x = pixels[np.abs(pixels - pixels.mean(0)).sum(1).argmin()]
                self.caption(label, None, x, y)

    def caption(self, label: int, score: float | None = None, x: float = 0, y: float = 0) -> None:
        text = " ".join(self.classes[label].split()) + ("" if score is None else f" {score:.2f}")
        pen = ImageDraw.Draw(self.image)
        corner = (max(min(self.scale * x, self.image.width - pen.textlength(text, self.font)), 0), self.scale * y)
        pen.rectangle(pen.textbbox(corner, text, self.font), fill=colour(label))
        pen.text(corner, text, "black", self.font)

    def _tint(self, mask: np.ndarray, label: int) -> None:
        opacity = Image.fromarray(mask.astype(np.uint8) * 128).resize(self.image.size, Image.Resampling.NEAREST)
        self.image.paste(colour(label), mask=opacity)


def colour(label: int) -> tuple[int, ...]:
    return tuple(round(channel) for channel in colorsys.hsv_to_rgb(label * GOLDEN_RATIO % 1, 0.6, 255))


__getattr__ = moved_from(__name__)
