"""Turns COCO's annotations into objects, also where a tool has rotated their boxes or written them otherwise."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from ge2ae.data.labels.coco import Annotation, CocoFile, RunLengths
from ge2ae.data.labels.geometry import (
    BOX_TOLERANCE,
    Box,
    Size,
    area,
    clipped,
    hull,
    rotated_corners,
    rotated_hull,
    to_box,
)
from ge2ae.data.splits import spaced_rows
from ge2ae.utils.errors import DataError

#: COCO's own value of `box_format`.
XYWH = "xywh"
#: detectron2's `BoxMode.XYWHA_ABS`: a centre, two sides and degrees.
ROTATED_MODE = 4
#: Stands for polygons of under three points, which enclose nothing.
EMPTY_POLYGON = [[0.0] * 6]
#: This many annotations are enough to tell the format of a file's boxes.
MAX_EXAMINED = 1000
#: Upright boxes are not clipped when they are converted, so any size will do.
ANY_SIZE = (1, 1)


def box_format_of(content: CocoFile, path: Path) -> str:
    """Return the format of a file's boxes: COCO's own, unless their polygons, areas or `bbox_mode` show another."""
    annotations = content.annotations
    rotated = [each for each in annotations if len(each.bbox) == 5 and not _outline(each)]
    if rotated and all(each.bbox_mode == ROTATED_MODE for each in rotated):
        return "cxcywha"
    if rotated:
        raise DataError(
            f"The boxes in {path} have a fifth number, such as {rotated[0].bbox}. For a centre, two sides and an angle "
            "in degrees, add --data-option box_format=cxcywha, or cxcywhr for radians. If they start with the top left "
            "corner, give xywha or xywhr, or xywh if the fifth number is no angle."
        )
    examined = [annotations[row] for row in spaced_rows(len(annotations), MAX_EXAMINED)]
    examined = [each for each in examined if len(each.bbox) == 4 and not _degrees(each)]
    # Areas alone show no corners unless those are in order, since converters compute areas wrongly too.
    may_be_corners = all(each.bbox[2] >= each.bbox[0] and each.bbox[3] >= each.bbox[1] for each in examined)
    formats = (XYWH, "xyxy", "cxcywh") if may_be_corners or any(map(_outline, examined)) else (XYWH,)
    fits = {name: sum(_fits(each, name) for each in examined) for name in formats}
    best = max(fits, key=fits.__getitem__)
    return best if 2 * fits[best] > len(examined) else XYWH


def _fits(annotation: Annotation, box_format: str) -> bool:
    """Tell whether a box in this format is the hull of the object's polygons, or else has the object's area."""
    box = to_box(annotation.bbox, box_format, ANY_SIZE)
    if outline := _outline(annotation):
        return _are_close(box, hull(outline))
    return (
        annotation.area is not None and annotation.area > 0 and math.isclose(area(box), annotation.area, rel_tol=0.01)
    )


def _are_close(first: Box, second: Box) -> bool:
    return all(abs(edge - other) <= BOX_TOLERANCE for edge, other in zip(first, second, strict=True))


def _polygons(annotation: Annotation) -> list[list[float]]:
    """Return those of an object's polygons that have three points."""
    polygons = annotation.segmentation if isinstance(annotation.segmentation, list) else []
    return [polygon for polygon in polygons if len(polygon) >= 6 and len(polygon) % 2 == 0]


def _outline(annotation: Annotation) -> list[float]:
    return [number for polygon in _polygons(annotation) for number in polygon]


def _degrees(annotation: Annotation) -> float:
    """Return how far CVAT has turned a box, clockwise about its centre."""
    with suppress(TypeError, KeyError, ValueError, OverflowError):  # A user may have an attribute of that name.
        degrees = float(annotation.attributes["rotation"])
        return degrees % 360 if math.isfinite(degrees) else 0.0
    return 0.0


def _is_outline_of(box: Box, outline: list[float]) -> bool:
    """Tell a polygon that only repeats the corners of its box."""
    points = zip(outline[::2], outline[1::2], strict=True)
    corners = [(x, y) for x in box[::2] for y in box[1::2]]
    are_on_corners = all(min(math.dist(point, corner) for corner in corners) <= 1 for point in points)
    return len(outline) >= 8 and are_on_corners


def instance_of(annotation: Annotation, label: int, box_format: str, size: Size, where: str) -> dict[str, Any]:
    """Return the object of an annotation on an image of this width and height. `where` names it in errors."""
    box = to_box(annotation.bbox, box_format, size)
    instance: dict[str, Any] = {"bbox": box, "bbox_label": label}
    if annotation.segmentation:
        instance["mask"] = _mask(annotation, size, where)
    degrees = _degrees(annotation)
    if len(annotation.bbox) == 5 and _outline(annotation):
        instance["bbox"] = clipped(hull(_outline(annotation)), size)
    elif degrees and _is_outline_of(box, _outline(annotation)):
        instance |= {"bbox": rotated_hull(box, degrees, size), "mask": [rotated_corners(box, degrees)]}
    elif degrees and _outline(annotation):  # Any other mask is turned already.
        instance["bbox"] = clipped(hull(_outline(annotation)), size)
    elif degrees and not isinstance(annotation.segmentation, RunLengths):
        instance["bbox"] = rotated_hull(box, degrees, size)

    width, height = annotation.bbox[2:4]
    own_area = area(box) if box_format == "xyxy" else abs(width * height)
    instance["area"] = own_area if annotation.area is None or annotation.area < 0 else annotation.area
    instance["ignore_flag"] = int(bool(annotation.iscrowd))
    if annotation.ignore and not annotation.iscrowd:
        instance |= {"ignore_flag": 1, "difficult": True}
    return instance


def _mask(annotation: Annotation, size: Size, where: str) -> Any:
    """Return RLE as it is, or the polygons."""
    segmentation = annotation.segmentation
    if not isinstance(segmentation, RunLengths):
        return _polygons(annotation) or EMPTY_POLYGON
    width, height = size
    counts = segmentation.counts
    if segmentation.size != (height, width) or (isinstance(counts, list) and sum(counts) != height * width):
        raise DataError(f"{where} has RLE that does not cover its image of {width}×{height}. Export it again.")
    return {"size": [height, width], "counts": counts}
