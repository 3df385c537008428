"""The one way in which an image of any shape becomes the square that an encoder takes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import ceil, floor
from typing import Any

from PIL import Image, ImageOps

from ge2ae.data.options import CROP, PAD, SQUASH, DataOptions

#: The quick recipes use it too. `docs/validation.md` has the measurement behind it.
DEFAULT_RESIZE = SQUASH
BICUBIC = Image.Resampling.BICUBIC
#: Before a centre crop, only the middle of a longer image is scaled. A strip of 1×50,000 would else take 10 GB.
MAX_ASPECT = 16
#: How many pixels on either side the bicubic filter reads, before it is widened for a reduction.
FILTER_REACH = 2


def parse_resize_mode(mode: object) -> str:
    """Validate the data option `resize`, and return it or its default."""
    return DataOptions.parse({"resize": mode}).resize or DEFAULT_RESIZE


def resize_image(
    image: Image.Image,
    side: int,
    mode: str,
    fill: Sequence[int],
    resample: Image.Resampling = BICUBIC,
    full_size: Sequence[int] | None = None,
) -> Image.Image:
    """Squash or pad the whole image to `side`. For `crop`, the shorter edge becomes `side`, for a centre crop.

    A working copy's own sides are rounded, so it takes its proportions from the `full_size` of its image.
    """
    if mode == SQUASH:
        return image.resize((side, side), resample)
    size = full_size or image.size
    reference = max(size) if mode == PAD else min(size)
    width, height = (max(int(side * edge / reference), 1) for edge in size)
    if mode == CROP:
        return _scaled_middle(image, width, height, resample)
    return ImageOps.pad(image.resize((width, height), resample), (side, side), color=tuple(fill))


def resize_and_crop(
    image: Image.Image, size: int, fill: Sequence[int], mode: str, scale: int, interpolation: str, rounds_down: bool
) -> Image.Image:
    """Resize an image to `scale` and cut out its middle, pixel for pixel as timm and `transformers` do.

    What the crop takes beyond the image has the colour `fill` in the mode `pad`, and is otherwise black.
    """
    resample = Image.Resampling[interpolation.upper()]
    if mode == PAD:
        width, height = (max(round(edge / (max(image.size) / scale)), 1) for edge in image.size)
        scaled = image.resize((width, height), resample)
    else:
        scaled = resize_image(image, scale, mode, fill, resample)
    left, top = (_margin(edge - size, rounds_down) for edge in scaled.size)
    square = Image.new(scaled.mode, (size, size), tuple(fill) if mode == PAD else 0)
    square.paste(scaled, (-left, -top))
    return square


def _margin(excess: int, rounds_down: bool) -> int:
    if rounds_down:
        return excess // 2
    return round(excess / 2) if excess > 0 else ceil(excess / 2)


def with_bounded_resize(pipeline: Sequence[Any]) -> list[Any]:
    """Put `Ge2AEResize` in place of a `ResizeEdge` before a centre crop, where it gives the same crop.

    The recipes keep mmpretrain's transform, as they are published and as stored runs name it.
    """
    steps = list(pipeline)
    for index, (step, following) in enumerate(pairwise(pipeline)):
        if not (isinstance(step, Mapping) and isinstance(following, Mapping) and following["type"] == "CenterCrop"):
            continue
        scale = step.get("scale")
        if step == {"type": "ResizeEdge", "scale": scale, "backend": "pillow", "interpolation": "bicubic"}:
            steps[index] = {"type": "Ge2AEResize", "mode": CROP, "scale": scale}
    return steps


def _scaled_middle(image: Image.Image, width: int, height: int, resample: Image.Resampling) -> Image.Image:
    """Scale an image to this size, and compute none of what lies beyond `MAX_ASPECT`."""
    kept = MAX_ASPECT * min(width, height)
    if max(width, height) <= kept:
        return image.resize((width, height), resample)
    left, right, start_x, end_x, width = _middle(image.width, width, kept)
    top, bottom, start_y, end_y, height = _middle(image.height, height, kept)
    # Pillow's box has single precision, which is too coarse far from the origin. So the whole pixels are cut first.
    return image.crop((left, top, right, bottom)).resize((width, height), resample, (start_x, start_y, end_x, end_y))


def _middle(length: int, scaled: int, kept: int) -> tuple[int, int, float, float, int]:
    """Along one axis, return the pixels to cut out, the span to scale within those, and its scaled length."""
    margin = max(scaled - kept, 0) // 4 * 2  # An even one, so that the centre crop rounds as it would have.
    step = length / scaled
    start = margin * step
    end = length - start
    reach = FILTER_REACH * max(step, 1) + 1
    first = max(floor(start - reach), 0)
    return first, min(ceil(end + reach), length), start - first, end - first, scaled - 2 * margin
