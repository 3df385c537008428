"""Pillow's and OpenCV's resizing of 8-bit images, in their own integer arithmetic.

ONNX's `Resize` has neither's rounding, lacks most of Pillow's filters, and cannot leave out what a crop would drop.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from ge2ae.graphs.builder import Symbol

#: The integers that stand for a weight of 1.
PILLOW_ONE = 2**22
OPENCV_ONE = 2**11


class Span(NamedTuple):
    """What a resize gives along one axis.

    Attributes:
        scaled: The length to which the axis is scaled.
        wanted: (N,) The pixels of that length which are computed. One beyond it repeats the nearest edge.
    """

    scaled: Symbol
    wanted: Symbol

    @classmethod
    def whole(cls, scaled: Symbol) -> "Span":
        return cls(scaled, scaled.graph.arange(scaled))

    def positions(self) -> Symbol:
        return self.wanted.at_least(0).at_most(self.scaled - 1)

    def is_inside(self) -> Symbol:
        return (self.wanted >= 0) & (self.wanted < self.scaled)


def _box(offset: Symbol) -> Symbol:
    return ((offset > -0.5) & (offset <= 0.5)).to(np.float64)


def _triangle(offset: Symbol) -> Symbol:
    return (1 - offset.op("Abs")).at_least(0)


def _hamming(offset: Symbol) -> Symbol:
    cosine = ((offset + 0.5) * math.pi).op("Sin")
    return (_sinc(offset) * (cosine * np.float32(0.46) + np.float32(0.54))).where(offset.op("Abs") < 1, 0)


def _cubic(offset: Symbol) -> Symbol:
    """Keys' kernel with a = -0.5."""
    x = offset.op("Abs")
    near = (x * 1.5 - 2.5) * x * x + 1
    far = (((x - 5) * x + 8) * x - 4) * -0.5
    return near.where(x < 1, far.where(x < 2, 0))


def _lanczos(offset: Symbol) -> Symbol:
    return (_sinc(offset) * _sinc(offset / 3)).where(offset.op("Abs") < 3, 0)


def _sinc(x: Symbol) -> Symbol:
    angle = (x.op("Abs") * math.pi).at_least(1e-20)
    return angle.op("Sin") / angle


#: Each of Pillow's filters, with how far it reaches to either side.
FILTERS: dict[str, tuple[Callable[[Symbol], Symbol], float]] = {
    "box": (_box, 0.5),
    "bilinear": (_triangle, 1),
    "hamming": (_hamming, 1),
    "bicubic": (_cubic, 2),
    "lanczos": (_lanczos, 3),
}


def pillow_resize(image: Symbol, rows: Span, columns: Span, interpolation: str) -> Symbol:
    """Resize an image (H, W, 3) as `Image.resize` does: one axis at a time, with rounding after each."""
    if interpolation == "nearest":
        return image.take(_nearest(image.size(0), rows)).take(_nearest(image.size(1), columns), axis=1)

    def across(pixels: Symbol) -> Symbol:
        return _filter_first_axis(pixels.permute(1, 0, 2), columns, interpolation).permute(1, 0, 2)

    def down(pixels: Symbol) -> Symbol:
        return _filter_first_axis(pixels, rows, interpolation)

    if not _pillow_chooses_order():
        return down(across(image))
    loses_more_rows = image.size(0) - rows.scaled > ((image.size(1) - columns.scaled) * 2).at_least(0)
    return image.graph.branch(loses_more_rows, lambda: across(down(image)), lambda: down(across(image)))


def _pillow_chooses_order() -> bool:
    """Tell whether this Pillow starts with the height of an image that loses many rows. Older ones never do."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 4), np.uint8))
    return noise.resize((8, 8)).tobytes() != noise.resize((8, 32)).resize((8, 8)).tobytes()


def _nearest(length: Symbol, span: Span) -> Symbol:
    """Return the source of each pixel. Pillow adds up its steps, and their rounding errors decide the ties."""
    step = length.to(np.float64) / span.scaled.to(np.float64)
    steps = step.where(length.graph.arange(span.scaled) > 0, step / 2)
    return steps.op("CumSum", 0).take(span.positions()).to(np.int64).at_most(length - 1)


def _filter_first_axis(image: Symbol, span: Span, interpolation: str) -> Symbol:
    graph = image.graph
    kernel, reach = FILTERS[interpolation]
    length = image.size(0)
    step = length.to(np.float64) / span.scaled.to(np.float64)
    widening = step.at_least(1)
    support = widening * reach
    centres = (span.positions().to(np.float64) + 0.5) * step
    first = (centres - support + 0.5).to(np.int64).at_least(0)
    end = (centres + support + 0.5).to(np.int64).at_most(length)
    taps = (end - first).op("ReduceMax", keepdims=0)

    sources = graph.arange(taps).unsqueeze(1) + first  # (taps, N)
    weights = kernel((sources.to(np.float64) - centres + 0.5) * (1 / widening)).where(sources < end, 0)
    weights = weights / weights.op("ReduceSum", [0])
    weights = (weights * PILLOW_ONE + weights.op("Sign") / 2).to(np.int32).unsqueeze(2, 3)
    sources = sources.at_most(length - 1)

    def add_tap(tap: Symbol, total: Symbol) -> Symbol:
        return total + image.take(sources.take(tap)).to(np.int32) * weights.take(tap)

    # One tap at a time, since all at once would take 16 times the memory of the image.
    total = graph.fold(taps, add_tap, graph.zeros(np.int32, centres.size(0), image.size(1), 3))
    return ((total + PILLOW_ONE // 2) / PILLOW_ONE).at_least(0).at_most(255).to(np.uint8)


def opencv_resize(image: Symbol, rows: Span, columns: Span) -> Symbol:
    """Resize an image (H, W, 3) as `cv2.resize` does with `INTER_LINEAR`, which has no antialiasing."""
    left, right = _neighbours(image.size(1), columns, holds_edge=True)

    def share(row: tuple[Symbol, Symbol]) -> Symbol:
        lines = image.take(row[0])
        terms = [lines.take(index, axis=1).to(np.int32) * weight.unsqueeze(1) for index, weight in (left, right)]
        return (terms[0] + terms[1]) / 2**4 * row[1].unsqueeze(1, 2) / 2**16

    above, below = _neighbours(image.size(0), rows, holds_edge=False)
    return ((share(above) + share(below) + 2) / 4).to(np.uint8)


def _neighbours(length: Symbol, span: Span, holds_edge: bool) -> list[tuple[Symbol, Symbol]]:
    """Return the pixels before and after each new one, with their weights.

    Beyond an edge, OpenCV gives the last column the whole weight, and the last row both of its parts.
    """
    step = 1 / (span.scaled.to(np.float64) / length.to(np.float64))
    centres = ((span.positions().to(np.float64) + 0.5) * step - 0.5).to(np.float32)
    if holds_edge:
        centres = centres.at_least(0).at_most((length - 1).to(np.float32))
    before = centres.op("Floor")
    beyond = centres - before
    return [
        (index.to(np.int64).at_least(0).at_most(length - 1), (weight * OPENCV_ONE).op("Round").to(np.int32))
        for index, weight in ((before, 1 - beyond), (before + 1, beyond))
    ]
