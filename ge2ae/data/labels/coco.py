"""Parses and checks a COCO instance file. pycocotools trusts its input, so nothing reaches it unchecked."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ge2ae.utils.errors import DataError
from ge2ae.utils.limits import MAX_COORDINATE, MAX_PIXELS, read_annotations

#: A larger JSON file is taken for annotations without a look inside.
MAX_OTHER_JSON_BYTES = 2**20
OFFICIAL_HOST = re.compile(r"//(images\.cocodataset|mscoco)\.org/")

Coordinate = Annotated[float, msgspec.Meta(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_COORDINATE)]
Id = int | str


class Category(msgspec.Struct):
    """An entry of `categories`."""

    id: Id
    name: str | int


class Image(msgspec.Struct):
    """An entry of `images`. Label Studio leaves out the size of an image without objects."""

    id: Id
    file_name: str
    width: Side | None = None
    height: Side | None = None
    coco_url: Any = None


class RunLengths(msgspec.Struct):
    """A mask as RLE, compressed or not. `size` is its height and width."""

    size: tuple[Side, Side]
    counts: str | list[Annotated[int, msgspec.Meta(ge=0, le=MAX_PIXELS)]]


class Annotation(msgspec.Struct):
    """An entry of `annotations`. `bbox` is the left and top edges, the width and the height.

    Other tools add to it: an angle as a fifth number, detectron2's `bbox_mode`, the `rotation` that CVAT keeps among
    its `attributes`, and `ignore` for VOC's difficult objects.
    """

    image_id: Id
    category_id: Id
    bbox: Annotated[list[Coordinate], msgspec.Meta(min_length=4, max_length=5)]
    id: Id | None = None
    segmentation: list[list[Coordinate]] | RunLengths | None = None
    area: Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)] | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    bbox_mode: Any = None
    attributes: Any = None


class CocoFile(msgspec.Struct):
    """The parts of an instance file that are used. A test split may be published without annotations."""

    images: list[Image]
    categories: list[Category] = []
    annotations: list[Annotation] = []

    @property
    def is_official(self) -> bool:
        """Whether these are COCO's own images."""
        return all(OFFICIAL_HOST.search(str(image.coco_url)) for image in self.images)


class _ImagesOnly(msgspec.Struct):
    images: list[Image]


def read_coco_file(path: Path) -> CocoFile:
    """Read an instance file, and check its fields and their bounds."""
    try:
        content = json.loads(read_annotations(path), object_hook=_normalize_segmentation)
        return msgspec.convert(content, CocoFile, strict=False)  # A width may be 640.0 or "640".
    except (ValueError, RecursionError) as error:
        raise _invalid_file(path, error) from error


def image_names(path: Path) -> list[str]:
    """Return the file names of an instance file's images, or none for JSON of another kind."""
    try:
        return [image.file_name for image in _decode_images(read_annotations(path)).images]
    except msgspec.ValidationError:
        return []
    except (ValueError, RecursionError) as error:
        raise _invalid_file(path, error) from error


def is_other_json(path: Path) -> bool:
    """Tell JSON that is no instance file, such as a tool's notes beside other labels. A damaged file may be one."""
    if path.stat().st_size >= MAX_OTHER_JSON_BYTES:
        return False
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and not content.keys() & {"images", "annotations"}


def _decode_images(content: bytes) -> _ImagesOnly:
    """Decode with msgspec, which skips the annotations and so saves gigabytes on COCO.

    msgspec reads only strict UTF-8 JSON. A file with a byte order mark, in UTF-16 or with `NaN` takes Python's parser.
    """
    try:
        return msgspec.json.decode(content, type=_ImagesOnly, strict=False)
    except msgspec.ValidationError:
        raise
    except ValueError:
        return msgspec.convert(json.loads(content), _ImagesOnly, strict=False)


def _normalize_segmentation(entry: dict[str, Any]) -> dict[str, Any]:
    """Mend what tools write: no segmentation as `""`, `{}` or `[[]]`, and one polygon as a bare list or points."""
    segmentation = entry.get("segmentation")
    if segmentation in ("", {}, [[]]):
        entry["segmentation"] = None
    elif segmentation and isinstance(segmentation, list) and not isinstance(segmentation[0], list):
        entry["segmentation"] = [segmentation]
    elif isinstance(segmentation, list) and len(segmentation) > 2 and all(map(_is_point, segmentation)):
        entry["segmentation"] = [[number for point in segmentation for number in point]]
    return entry


def _is_point(item: object) -> bool:
    return isinstance(item, list) and len(item) == 2


def _invalid_file(path: Path, error: Exception) -> DataError:
    return DataError(f"{path} is not valid COCO instance JSON ({error}). Export it again.")
