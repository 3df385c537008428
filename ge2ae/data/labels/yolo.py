"""Reads YOLO's label files, whose lines do not say whether they hold boxes, polygons, keypoints or predictions."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ge2ae.data.labels.geometry import ANGLE_UNITS, MAX_OVERHANG, Size, clipped, hull, sticks_out, to_box
from ge2ae.data.labels.text import read_lines
from ge2ae.data.splits import spaced_rows
from ge2ae.utils.errors import DataError

#: The values of `box_format` that YOLO uses. With the first, whatever follows a box is skipped.
BOX = "cxcywh"
POLYGON = "polygon"
#: This many lines are enough to tell keypoints from polygons.
MAX_LINES_EXAMINED = 200
#: How far rounding may move a point, and how far a keypoint may lie outside its box, in sides of the image and the box.
ROUNDING = 0.01
KEYPOINT_MARGIN = 0.1
#: From this many points on, keypoints hardly ever join up without crossing.
MANY_POINTS = 8


class Line(NamedTuple):
    """One object as it is written: its file, the number of its line, its class, its numbers and its image's size."""

    path: Path
    number: int
    label: int
    values: np.ndarray
    size: Size

    def __str__(self) -> str:
        return f"Line {self.number} of {self.path}"


def read_label_file(path: Path, class_count: int, size: Size) -> list[Line]:
    """Read a file's lines, and check their classes."""
    lines = []
    for number, text in enumerate(read_lines(path), 1):
        cells = _cells(text.partition("#")[0])
        if not cells:
            continue
        where = f"Line {number} of {path}"
        try:
            label, *values = map(float, cells)
        except ValueError as error:
            raise DataError(f"{where} is {text[:60]!r}. Write numbers, with spaces between them.") from error
        if len(values) < 4:
            raise DataError(f"{where} has {len(cells)} numbers. Write a class, and then a box or a polygon's points.")
        if not (label.is_integer() and 0 <= label < class_count):
            raise DataError(
                f"{where} has the class {label:g}, and those that are named are 0 to {class_count - 1}. "
                "Name every class, and number them from 0."
            )
        if not np.isfinite(values).all():
            raise DataError(f"{where} is {text[:60]!r}. Write finite numbers.")
        lines.append(Line(path, number, int(label), np.array(values), size))
    return lines


def _cells(text: str) -> list[str]:
    """Split a line at spaces or semicolons, between which a comma is a decimal point, or else at commas."""
    cells = text.replace(";", " ").split()
    if len(cells) > 1 and "." not in text and not re.search(r",(\s|$)", text):
        return [cell.replace(",", ".") for cell in cells]
    return text.replace(";", " ").replace(",", " ").split()


def line_format(lines: Sequence[Line], keypoints: int | None) -> str:
    """Tell whether the lines that are longer than a box are polygons, or boxes with keypoints.

    Args:
        lines: All lines of the dataset.
        keypoints: The number of keypoints, if `data.yaml` gives it.
    """
    longer = [line for line in lines if len(line.values) > 4]
    if keypoints is not None:
        _refuse_predictions(line for line in longer if len(line.values) - 4 not in (2 * keypoints, 3 * keypoints))
        return BOX
    if all(_has_visibility_flags(line.values) for line in longer):
        return BOX
    examined = [longer[row] for row in spaced_rows(len(longer), MAX_LINES_EXAMINED)]

    def share(test: Callable[[np.ndarray], bool]) -> float:
        return sum(test(line.values) for line in examined) / len(examined)

    _refuse_predictions(line for line in longer if len(line.values) % 2)
    if share(_is_tracked_box) == 1:
        _refuse_predictions(longer)
    if 2 * sum(map(_is_rectangle, examined)) > len(examined):
        return POLYGON

    may_be_keypoints = share(lambda values: _fits_keypoints(values, 2)) > 0.5
    are_boxes = may_be_keypoints and share(_starts_with_box) > 0.9
    if are_boxes and share(lambda values: _crosses_itself(values) or _has_stray_second_point(values)) > 0.5:
        return BOX
    if len({len(line.values) for line in longer}) > 1:  # Every object has the same number of keypoints.
        return POLYGON
    if share(_is_clear_outline if may_be_keypoints else lambda values: not _crosses_itself(values)) > 0.5:
        return POLYGON
    if share(lambda values: _fits_keypoints(values[:-1], 3)) > 0.5:
        _refuse_predictions(longer)
    if share(_starts_with_box) <= 0.5:
        return POLYGON
    raise DataError(
        f"{longer[0]} may be a polygon, or a box with keypoints. For keypoints, add kpt_shape to data.yaml, or "
        "--data-option box_format=cxcywh. For polygons, add --data-option box_format=polygon."
    )


def _refuse_predictions(lines: Iterable[Line]) -> None:
    for line in lines:
        raise DataError(
            f"{line} has {len(line.values) + 1} numbers, which is no box, polygon or set of keypoints. Predictions end "
            "in a confidence or a track, and are no labels to score on: use the true ones. If these are true, and each "
            "starts with its box, add --data-option box_format=cxcywh. For a box and its angle, give that option "
            "cxcywha (degrees) or cxcywhr (radians)."
        )


def _has_visibility_flags(values: np.ndarray) -> bool:
    """Tell keypoints that each have a third number of 0, 1 or 2."""
    return len(values) % 3 == 1 and bool(np.isin(values[6::3], (0, 1, 2)).all())


def _is_tracked_box(values: np.ndarray) -> bool:
    """Tell a box that is followed by a confidence and the number of a track."""
    return len(values) == 6 and values[5] >= 1 and values[5].is_integer() and _starts_with_box(values)


def _starts_with_box(values: np.ndarray) -> bool:
    """Tell whether the first four numbers are a centre and sides that lie on the image."""
    centre, sides = values[:4].reshape(2, 2)
    return bool((sides > 0).all() and (abs(centre - 0.5) + sides / 2 <= 0.5 + 2 * ROUNDING).all())


def _are_in_box(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    centre, sides = values[:4].reshape(2, 2)
    return (abs(points - centre) <= sides * (0.5 + KEYPOINT_MARGIN) + ROUNDING).all(1)


def _fits_keypoints(values: np.ndarray, dimensions: int) -> bool:
    """Tell whether a box is followed by points that lie in it. One that is not labelled is at 0 or below."""
    keypoints = values[4:]
    if len(keypoints) % dimensions:
        return False
    points = keypoints.reshape(-1, dimensions)[:, :2]
    return _starts_with_box(values) and ((points <= 0).all(1) | _are_in_box(points, values)).mean() >= 0.9


def _has_stray_second_point(values: np.ndarray) -> bool:
    """Tell a line whose second pair of numbers lies far from its other points, as a box's sides do."""
    points = values.reshape(-1, 2)
    others = np.delete(points, 1, axis=0)
    return not _are_in_box(points[1:2], values)[0] and np.hypot(*(points[1] - points[0])) > np.hypot(*np.ptp(others, 0))


def _is_rectangle(line: Line) -> bool:
    """Tell an oriented box: four corners whose diagonals are equally long and halve each other."""
    if len(line.values) != 8:
        return False
    corners = line.values.reshape(4, 2) * line.size
    first, second = np.hypot(*(corners[:2] - corners[2:]).T)
    offset = np.hypot(*(corners[::2].sum(0) - corners[1::2].sum(0)))
    return bool(max(abs(first - second), offset) <= 0.05 * first) and _is_convex(line.values)


def _sides_of_points(values: np.ndarray) -> np.ndarray:
    """Return (edges, points): 1 for a point on one side of a polygon's edge, -1 on the other, and 0 in line with it."""
    points = values.reshape(-1, 2)
    edges = np.roll(points, -1, axis=0) - points
    offsets = points[None] - points[:, None]
    return np.sign((edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]).round(12))


def _crosses_itself(values: np.ndarray) -> bool:
    sides = _sides_of_points(values)
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool((straddles & straddles.T).any())


def _is_convex(values: np.ndarray) -> bool:
    count = len(values) // 2
    return bool(abs(_sides_of_points(values).sum()) == count * (count - 2))


def _is_clear_outline(values: np.ndarray) -> bool:
    """Tell points that a box and its keypoints would not give by chance: many in a ring, or several convex ones."""
    count = len(values) // 2
    if count > 4 and (values[:2] == values[-2:]).all():  # Roboflow repeats the first point.
        return _is_convex(values[:-2]) or _is_clear_outline(values[:-2])
    return not _crosses_itself(values) if count >= MANY_POINTS else count > 4 and _is_convex(values)


def instance_of(line: Line, box_format: str) -> dict[str, Any]:
    """Turn a line from shares of the image's sides into pixels."""
    size = line.size
    is_polygon = box_format == POLYGON and len(line.values) > 4
    if is_polygon and len(line.values) % 2:
        _refuse_predictions([line])
    shares = line.values if is_polygon else line.values[:4]
    if not ((shares >= -MAX_OVERHANG) & (shares <= 1 + MAX_OVERHANG)).all():
        raise DataError(f"{line} has numbers far outside 0 to 1. Give shares of the image's sides, and not pixels.")
    points = shares.reshape(-1, 2) * size
    numbers = points.ravel().tolist()
    instance: dict[str, Any] = {"bbox_label": line.label, "ignore_flag": 0}
    if is_polygon:
        x, y = points.T
        box = hull(numbers)
        instance["mask"] = [numbers]
        instance["area"] = float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)  # The shoelace formula.
    else:
        angle = line.values[4:5].tolist() if box_format in ANGLE_UNITS else []
        box = to_box(numbers + angle, BOX if box_format == POLYGON else box_format, size)
        sides = points[1] - points[0] if box_format == "xyxy" else points[1]
        instance["area"] = float(abs(sides.prod()))
    if is_polygon or not sticks_out(box, size):  # Any other box is checked and clipped with those of every layout.
        box = clipped(box, size)
    instance["bbox"] = np.round(box, 2).tolist()  # The files' six digits say no more.
    return instance
