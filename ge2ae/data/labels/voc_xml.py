"""Reads one of Pascal VOC's XML files, with the rotated boxes that CVAT and roLabelImg write into them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ge2ae.data.labels.geometry import Box, Size, area, clipped, hull, rotated_hull, to_box
from ge2ae.data.labels.object_classes import class_name
from ge2ae.utils.errors import DataError
from ge2ae.utils.limits import MAX_COORDINATE, read_annotations

#: VOC's own value of `box_format`.
XYXY = "xyxy"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
#: The fields of roLabelImg's `robndbox`. The angle is in radians.
ROTATED_BOX = ("cx", "cy", "w", "h", "angle")
IS_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocObject(NamedTuple):
    """An `object` as it is written.

    Attributes:
        name: Its class.
        is_difficult: Whether it is neither learnt nor scored.
        tag: The element that has its place: `bndbox`, `robndbox`, or `polygon` for any list of points.
        numbers: The numbers of that element.
        degrees: How far CVAT has turned its `bndbox` about the centre.
    """

    name: str
    is_difficult: bool
    tag: str
    numbers: list[float]
    degrees: float = 0.0


class VocFile(NamedTuple):
    """The image's name and size, as far as they are stated, and its objects."""

    filename: str
    size: Size | None
    objects: list[VocObject]


def read_voc_file(path: Path) -> VocFile:
    """Read a file, and check its fields and their bounds."""
    content = _parse(path)
    width = round(_number(content, "size/width", path, default="0"))
    height = round(_number(content, "size/height", path, default="0"))
    # A `part`, such as a person's head, lies inside an object and is none itself.
    objects = [_object(element, path) for element in content.findall("object")]
    return VocFile(_text(content, "filename"), (width, height) if min(width, height) > 0 else None, objects)


def first_pixel_of(objects: Iterable[VocObject]) -> int:
    """Return VOC's 1, or 0 if that is where more of the boxes at an image's edge start."""
    starts = [start for each in objects if each.tag == "bndbox" for start in each.numbers[:2]]
    return 0 if starts.count(0) > starts.count(1) else 1


def instance_of(stated: VocObject, label: int, box_format: str, first_pixel: int, size: Size) -> dict[str, Any]:
    """Return an object with its upright box, on an image of this width and height."""
    box = _box(stated, box_format, first_pixel, size)
    instance = {"bbox": box, "bbox_label": label, "area": area(box), "ignore_flag": 0}
    if stated.is_difficult:
        instance |= {"ignore_flag": 1, "difficult": True}
    return instance


def _box(stated: VocObject, box_format: str, first_pixel: int, size: Size) -> Box:
    if stated.tag == "robndbox":
        return to_box(stated.numbers, "cxcywhr", size)
    if stated.tag == "polygon":
        return clipped(hull(stated.numbers), size)
    if box_format != XYXY:
        return to_box(stated.numbers, box_format, size)
    left, top, right, bottom = to_box(stated.numbers, XYXY, size)
    if stated.degrees % 360:
        left, top, right, bottom = rotated_hull([left, top, right, bottom], stated.degrees, size)
    # The pixel numbered 1 spans 0 to 1, and the box holds its last pixel too.
    return [max(left - first_pixel, 0), max(top - first_pixel, 0), right, bottom]


def _object(element: Element, path: Path) -> VocObject:
    name = class_name(_text(element, "name"))
    difficult = _text(element, "difficult").lower()
    if not name:
        raise DataError(f"An object in {path} has no <name>. Give it its class.")
    if difficult not in IS_DIFFICULT:
        raise DataError(f"An object in {path} has the <difficult> {difficult!r}. Write 0 or 1.")
    tag, fields = _place(element)
    numbers = [_number(element, field, path) for field in fields]
    return VocObject(name, IS_DIFFICULT[difficult], tag, numbers, _degrees(element))


def _place(element: Element) -> tuple[str, list[str]]:
    """Return how an object's place is given, and the fields that have its numbers."""
    if element.find("robndbox/cx") is not None:
        return "robndbox", [f"robndbox/{field}" for field in ROTATED_BOX]
    if element.find("bndbox/xmin") is None:
        for outline in (*element.findall("bndbox"), *element.findall("polygon")):
            points = [child.tag[1:] for child in outline if re.fullmatch(r"x\d+", child.tag)]
            if len(points) > 2:
                return "polygon", [f"{outline.tag}/{axis}{point}" for point in points for axis in "xy"]
    return "bndbox", [f"bndbox/{corner}" for corner in CORNERS]


def _degrees(element: Element) -> float:
    for attribute in element.findall("attributes/attribute"):
        with suppress(ValueError):  # A user may have an attribute of that name.
            if _text(attribute, "name") == "rotation" and math.isfinite(degrees := float(_text(attribute, "value"))):
                return degrees
    return 0.0


def _parse(path: Path) -> Element:
    try:
        content = ElementTree.fromstring(read_annotations(path).lstrip())  # Some tools start with an empty line.
    except DefusedXmlException as error:
        raise DataError(f"{path} declares entities, which VOC's XML has none of. Remove its DOCTYPE.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not valid XML in UTF-8 ({error}). Export it again.") from error
    if content.tag != "annotation":
        raise DataError(f"{path} holds <{content.tag}>, and VOC's XML holds <annotation>. Export it as Pascal VOC.")
    return content


def _text(element: Element, name: str) -> str:
    return (element.findtext(name) or "").strip()


def _number(element: Element, name: str, path: Path, default: str = "") -> float:
    text = _text(element, name)
    with suppress(ValueError):
        number = float(text or default)
        if abs(number) <= MAX_COORDINATE:
            return number
    raise DataError(f"In {path}, {name} is {text!r}. Write a number of pixels.")
