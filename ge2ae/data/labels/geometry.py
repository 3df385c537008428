"""Boxes and polygons in pixels. A box is its left, top, right and bottom edges."""

import math
from collections.abc import Sequence

import numpy as np

Box = list[float]
Size = tuple[int, int]

#: Annotation tools round, so a box may stick out of its image by this many pixels.
BOX_TOLERANCE = 2
#: How far, in sides of its image, a box's centre may lie outside it. No box is longer than one side and this.
MAX_OVERHANG = 0.5
#: For each value of `box_format` with a fifth number, the degrees in one unit of that angle.
ANGLE_UNITS = {"xywha": 1.0, "cxcywha": 1.0, "xywhr": math.degrees(1), "cxcywhr": math.degrees(1)}


def to_box(numbers: Sequence[float], box_format: str, size: Size) -> Box:
    """Return the box that some numbers stand for. A rotated one gives its upright hull, as far as the image goes."""
    x, y, width, height = numbers[:4]
    if box_format in ("xyxy", "polygon"):
        return ordered(numbers[:4])
    if box_format.startswith("cxcy"):
        box = ordered([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    else:
        box = ordered([x, y, x + width, y + height])
    if box_format in ANGLE_UNITS and len(numbers) > 4:
        return rotated_hull(box, numbers[4] * ANGLE_UNITS[box_format], size)
    return box


def ordered(corners: Sequence[float]) -> Box:
    """Return the box between two opposite corners, whichever way it was dragged."""
    left, top, right, bottom = corners
    return [min(left, right), min(top, bottom), max(left, right), max(top, bottom)]


def rotated_corners(box: Box, degrees: float) -> list[float]:
    """Return the polygon of a box that is turned clockwise about its centre."""
    left, top, right, bottom = box
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    centre = corners.mean(0)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    return ((corners - centre) @ [[cos, sin], [-sin, cos]] + centre).round(2).ravel().tolist()


def rotated_hull(box: Box, degrees: float, size: Size) -> Box:
    """Return the upright box around one that is turned about its centre, as far as the image goes."""
    return clipped(hull(rotated_corners(box, degrees)), size)


def hull(polygon: Sequence[float]) -> Box:
    """Return the box around the points `x, y, x, y, ...`."""
    return [min(polygon[::2]), min(polygon[1::2]), max(polygon[::2]), max(polygon[1::2])]


def clipped(box: Box, size: Size) -> Box:
    """Return the part of a box that lies on an image of this width and height."""
    return [float(min(max(0.0, edge), side)) for edge, side in zip(box, size * 2, strict=True)]


def sticks_out(box: Box, size: Size) -> bool:
    """Tell whether a box leaves its image by more than rounding explains."""
    left, top, right, bottom = box
    return max(-left, -top, right - size[0], bottom - size[1]) > BOX_TOLERANCE


def is_far_outside(box: Box, size: Size) -> bool:
    """Tell a box that cannot have been drawn on an image of this size."""
    left, top, right, bottom = (edge / side for edge, side in zip(box, size * 2, strict=True))
    shares = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    return not all(-MAX_OVERHANG <= share <= 1 + MAX_OVERHANG for share in shares)


def area(box: Box) -> float:
    """Return the pixels in a box."""
    left, top, right, bottom = box
    return (right - left) * (bottom - top)
