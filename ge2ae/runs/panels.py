"""Turns an image's marks into the layers that the page lays over its picture, which is thus stored only once."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from PIL import Image

from ge2ae.data import drawing
from ge2ae.data.class_names import class_name
from ge2ae.data.marks import MarkedBox, Marks
from ge2ae.records.mistakes import Box, Colour, Panel, Tag

#: The mean width of a letter, as a share of its height.
LETTER_WIDTH = 0.6


def panels_of(marks: Marks, classes: Sequence[str]) -> list[tuple[Panel, Image.Image | None]]:
    """Return each panel with its tint, if it has one."""
    if marks.truth is None or marks.predicted is None:
        boxes = [_box(each, classes) for each in marks.boxes]
        return [(Panel("prediction", list(drawing.BOX_LEGEND.values()), boxes=boxes), None)]
    is_wrong = (marks.truth < len(classes)) & (marks.truth != marks.predicted)
    errors = _tint(is_wrong, [None, drawing.WRONG], drawing.WRONG_OPACITY)
    return [
        _segments("prediction", marks.predicted, classes),
        _segments("truth", marks.truth, classes),
        (Panel("errors", [drawing.WRONG_PIXELS], has_tint=True), errors),
    ]


def _box(box: MarkedBox, classes: Sequence[str]) -> Box:
    left, top, right, bottom = (round(float(edge), 4) for edge in box.edges)
    score = "" if box.score is None else f" {box.score:.2f}"
    return Box(box.kind, class_name(box.label, classes) + score, (left, top, right, bottom))


def _segments(
    name: Literal["prediction", "truth"], labels: np.ndarray, classes: Sequence[str]
) -> tuple[Panel, Image.Image]:
    present, places = np.unique(labels, return_inverse=True)
    names = {label: class_name(label, classes) for label in present.tolist() if label < len(classes)}
    height = drawing.LABEL_HEIGHT
    extents = {label: (LETTER_WIDTH * height * len(text), height) for label, text in names.items()}
    tags = [
        Tag(names[label], round(x, 4), round(y, 4), drawing.colour(label))
        for label, (x, y) in drawing.caption_centres(labels, extents).items()
    ]
    legend = [(text, drawing.colour(label)) for label, text in names.items()]
    colours = [drawing.colour(label) if label in names else None for label in present.tolist()]
    tint = _tint(places.reshape(labels.shape), colours, drawing.OPACITY)
    return Panel(name, legend, has_tint=True, tags=tags), tint


def _tint(places: np.ndarray, colours: Sequence[Colour | None], opacity: int) -> Image.Image:
    """Give each pixel the colour at its place in `colours`. `None` is clear."""
    palette = np.array([(*colour, opacity) if colour else (0, 0, 0, 0) for colour in colours], np.uint8)
    if len(palette) > 256:
        return Image.fromarray(palette[places.astype(int)])
    image = Image.fromarray(places.astype(np.uint8))
    image.putpalette(palette.tobytes(), "RGBA")
    return image
