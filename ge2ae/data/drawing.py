"""Labels, objects and segments drawn on an image, whether they are true or predicted."""

import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pycocotools import mask as rle
from scipy import ndimage

from ge2ae.data.class_names import class_name
from ge2ae.data.marks import MarkedBox, resampled

MIN_DRAWING = 320  # Smaller images are enlarged, so that their labels can be read.
GOLDEN_RATIO = 0.618034
#: The least score of a detection that is shown.
MIN_SHOWN_SCORE = 0.3
#: A label is this share of the longer side high, so that it can be read at any size at which the picture is shown.
LABEL_HEIGHT = 1 / 26
#: The colour of errors, which no class has.
WRONG = (230, 0, 40)
WRONG_PIXELS = ("wrong pixels", WRONG)
#: The meaning and the colour of each kind of box.
BOX_LEGEND = {
    "found": ("found", (70, 170, 255)),
    "missed": ("missed object (dashed)", (255, 200, 0)),
    "false": ("false detection", WRONG),
}
#: The hues of the classes lie this far from red, as a share of the circle.
RED_MARGIN = 0.09
#: The saturation and the value that the classes take in turn.
SHADES = ((0.6, 255), (0.85, 220), (0.35, 255))
#: Text is white on a darker colour.
LUMA = (0.3, 0.59, 0.11)
MIN_LUMA_FOR_BLACK = 110
OPACITY = 128
WRONG_OPACITY = 170
#: The least share of a caption that lies on its own segment. Otherwise it would seem to name a neighbour.
MIN_CAPTION_COVER = 0.85
#: The longer side of the grid on which captions are placed.
CAPTION_GRID = 128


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
        self.font = _font(math.ceil(height))  # On a strip, it is no higher than the image.
        self._captions: list[tuple[float, float, float, float]] = []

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
        labelled = list(zip(boxes, labels, strict=True))
        # Detections come with the surest first, whose box lies on top and whose caption is sure of its place.
        for box, label in reversed(labelled):
            ImageDraw.Draw(self.image).rectangle([self.scale * edge for edge in box], outline=colour(label), width=2)
        for index, (box, label) in enumerate(labelled):
            self.caption(label, scores[index] if scores else None, *box[:2])

    def true_objects(self, instances: Sequence[dict[str, Any]], size: tuple[int, int]) -> None:
        """Draw a sample's `instances`. `size` is the height and the width at which they were annotated."""
        corners = np.reshape([each["bbox"] for each in instances], (-1, 2, 2))
        boxes = np.sort(corners, axis=1).reshape(-1, 4).tolist()
        masks = (decode_mask(each["mask"], size) for each in instances if "mask" in each)
        self.objects(boxes, masks, [each["bbox_label"] for each in instances])

    def wrong_boxes(self, boxes: Iterable[MarkedBox]) -> None:
        """Outline the missed objects and the false detections on the image in grey, as `BOX_LEGEND` says."""
        self._turn_grey()
        pen = ImageDraw.Draw(self.image)
        width = math.ceil(self.font.size / 6)
        wrong = [(box, np.multiply(box.edges, self.image.size * 2).tolist()) for box in boxes if box.kind != "found"]
        for box, edges in wrong:
            _, outline = BOX_LEGEND[box.kind]
            pen.rectangle(edges, outline=outline, width=width)
            for gap in _gaps(edges, width) if box.kind == "missed" else ():
                pen.rectangle(gap, fill="black")
        for box, (left, top, *_) in sorted(wrong, key=lambda each: each[0].kind != "missed"):
            self._write(self._name(box.label, box.score), BOX_LEGEND[box.kind][1], left, top - self.font.size - width)

    def wrong_pixels(self, mask: np.ndarray) -> None:
        """Tint the pixels of `mask` in the colour of errors, on the image in grey."""
        self._turn_grey()
        self._tint(mask, WRONG, WRONG_OPACITY)

    def segments(self, labels: np.ndarray) -> None:
        """Tint the classes in (H, W) of class indices, and name those that have room. Ignored pixels stay as is."""
        present = [label for label in np.unique(labels).tolist() if label < len(self.classes)]
        for label in present:
            self._tint(labels == label, colour(label))
        sizes = {label: np.array(self.font.getbbox(self._name(label))[2:]) for label in present}
        extents = {label: size / max(self.image.size) for label, size in sizes.items()}
        for label, centre in caption_centres(labels, extents).items():
            self._write(self._name(label), colour(label), *(np.multiply(centre, self.image.size) - sizes[label] / 2))

    def caption(self, label: int, score: float | None = None, x: float = 0, y: float = 0) -> None:
        """Write a class's name, and its score if given, as near to (x, y) as fits into the image."""
        self._write(self._name(label, score), colour(label), self.scale * x, self.scale * y)

    def lines(self, texts: Iterable[str]) -> None:
        """Write some lines into the top left corner."""
        text = "\n".join(" ".join(each.split()) for each in texts)
        pen = ImageDraw.Draw(self.image)
        pen.rectangle(pen.textbbox((0, 0), text, self.font), fill="white")
        pen.text((0, 0), text, "black", self.font)

    def _name(self, label: int, score: float | None = None) -> str:
        name = " ".join(class_name(label, self.classes).split())
        return name if score is None else f"{name} {score:.2f}"

    def _write(self, text: str, fill: tuple[int, int, int], x: float, y: float) -> None:
        """Write a caption, unless it would run into an earlier one, so that neither could be read."""
        pen = ImageDraw.Draw(self.image)
        *_, width, height = pen.textbbox((0, 0), text, self.font)
        corner = (max(min(x, self.image.width - width), 0), max(min(y, self.image.height - height), 0))
        left, top, right, bottom = ground = pen.textbbox(corner, text, self.font)
        if any(left < each[2] and each[0] < right and top < each[3] and each[1] < bottom for each in self._captions):
            return
        self._captions.append(ground)
        pen.rectangle(ground, fill=fill)
        pen.text(corner, text, "white" if np.dot(fill, LUMA) < MIN_LUMA_FOR_BLACK else "black", self.font)

    def _turn_grey(self) -> None:
        """Take the colours out, so that nothing red in the image can pass for an error."""
        self.image = self.image.convert("L").convert("RGB")

    def _tint(self, mask: np.ndarray, tint: tuple[int, int, int], opacity: int = OPACITY) -> None:
        layer = Image.fromarray(mask.astype(np.uint8) * opacity).resize(self.image.size, Image.Resampling.NEAREST)
        self.image.paste(tint, mask=layer)


def colour(label: int) -> tuple[int, int, int]:
    """Return a class's colour. Neighbouring indices get distant hues, and none is red."""
    hue = RED_MARGIN + (1 - 2 * RED_MARGIN) * ((0.6 + label * GOLDEN_RATIO) % 1)
    red, green, blue = map(round, colorsys.hsv_to_rgb(hue, *SHADES[label % len(SHADES)]))
    return red, green, blue


def caption_centres(labels: np.ndarray, extents: Mapping[int, Iterable[float]]) -> dict[int, tuple[float, float]]:
    """Find the place deep within each class's segment where its caption lies on that class.

    Args:
        labels: (H, W) The class of each pixel.
        extents: By class, its caption's width and height, as shares of the longer side.

    Returns:
        The centre's x and y as shares of the width and the height, for each class that has such a place.
    """
    grid = resampled(labels, CAPTION_GRID)
    centres = {}
    for label, extent in extents.items():
        is_own = grid == label
        width, height = (max(math.ceil(CAPTION_GRID * each), 1) for each in extent)
        cover = ndimage.uniform_filter(is_own.astype(float), (height, width), mode="constant")
        fits = is_own & (cover >= MIN_CAPTION_COVER)
        if fits.any():
            depth = ndimage.distance_transform_edt(np.pad(is_own, 1))[1:-1, 1:-1]
            y, x = divmod(int((fits * (cover + depth / CAPTION_GRID)).argmax()), grid.shape[1])
            centres[label] = ((x + 0.5) / grid.shape[1], (y + 0.5) / grid.shape[0])
    return centres


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Load matplotlib's font, since Pillow's own has no accents, Greek or Cyrillic."""
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)


def _gaps(edges: Sequence[float], width: int) -> list[tuple[float, float, float, float]]:
    """Return the rectangles that turn an outline of this width into dashes."""
    left, top, right, bottom = edges
    thick = width - 1
    xs = np.arange(left + 2 * width, right - width, 3 * width).tolist()
    ys = np.arange(top + 2 * width, bottom - width, 3 * width).tolist()
    corners = [(x, y) for x in xs for y in (top, bottom - thick)] + [(x, y) for y in ys for x in (left, right - thick)]
    return [(x, y, x + thick, y + thick) for x, y in corners]


def decode_mask(mask: Any, size: tuple[int, int]) -> np.ndarray:
    """Decode COCO's polygons, or either of its run-length encodings, to a binary mask of `size` (H, W)."""
    if isinstance(mask, list):
        return rle.decode(rle.merge(rle.frPyObjects(mask, *size))) if mask else np.zeros(size, np.uint8)
    return rle.decode(rle.frPyObjects(mask, *size) if isinstance(mask["counts"], list) else mask)
