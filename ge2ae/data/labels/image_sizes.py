"""Checks the size at which each image was annotated, and turns objects that were drawn without regard to EXIF."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image
from pycocotools import mask as rle

from ge2ae.data.dataset import Dataset, Sample
from ge2ae.data.drawing import decode_mask
from ge2ae.data.images import JPEG_FORMATS, SIDEWAYS, upright_size
from ge2ae.data.labels.geometry import Size, ordered, sticks_out
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import evenly_spaced
from ge2ae.utils.errors import DataError

#: Of a larger split, only this many headers are read unless one of them is amiss. A run checks each as it loads it.
MAX_HEADERS = 5000
#: The EXIF orientations that mirror each axis, after those that are `SIDEWAYS` have swapped the two.
MIRRORS_X = (2, 3, 6, 7)
MIRRORS_Y = (3, 4, 7, 8)


class _Header(NamedTuple):
    stored: Size
    orientation: int

    @property
    def upright(self) -> Size:
        return self.stored[::-1] if self.orientation in SIDEWAYS else self.stored


def labelled_size(path: str, options: DataOptions) -> Size:
    """Return the width and height at which an image was annotated, if its annotation states none."""
    header = _header(path) if options.exif == "stored" else None
    return header.stored if header else upright_size(path)


def stated_size(sample: Sample) -> Size:
    """Return the width and height in a sample's annotation."""
    return sample["width"], sample["height"]


def match_image_sizes(dataset: Dataset) -> Dataset:
    """Bring the objects of turned photographs onto the upright image, in place, and refuse any other wrong size."""
    tried = (sample for split in dataset.splits for sample in evenly_spaced(split.samples, MAX_HEADERS))
    if not dataset.options.exif and all(_fits(sample, _header(sample["img_path"])) for sample in tried):
        return dataset
    headers = [(sample, header) for sample in dataset.samples if (header := _header(sample["img_path"]))]
    wrong = [
        (sample, header) for sample, header in headers if stated_size(sample) not in (header.stored, header.upright)
    ]
    if wrong:
        raise DataError(
            f"{len(wrong)} images have another size than their annotations state. {_describe(*wrong[0])} "
            "Restore the images that were annotated, or correct the size if the objects fit the image as it is."
        )
    turned = [
        (sample, header)
        for sample, header in headers
        if header.orientation > 1 and stated_size(sample) == header.stored
    ]
    if not turned:
        return dataset
    frame = dataset.options.exif or _frame_of_objects(turned)
    for sample, header in turned:
        if frame == "stored" or _has_run_lengths(sample):
            for instance in sample["instances"]:
                _turn(instance, header)
        sample["width"], sample["height"] = header.upright
    note = f"{len(turned)} images are turned by EXIF, and their objects are taken as drawn on the {frame} image."
    return replace(dataset, notes=(*dataset.notes, note))


def _header(path: str) -> _Header | None:
    """Read an image's size and orientation without its pixels. One that cannot be read is met when it is loaded."""
    with suppress(Exception), Image.open(path) as image:
        # Pillow gives the other formats upright, and would decode a PNG in search of a tag.
        is_tagged = image.format in (*JPEG_FORMATS, "PNG", "WEBP") and "exif" in image.info
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if is_tagged else 1
        return _Header(image.size, orientation if orientation in range(1, 9) else 1)
    return None


def _fits(sample: Sample, header: _Header | None) -> bool:
    return header is None or header.upright == stated_size(sample)


def _describe(sample: Sample, header: _Header) -> str:
    upright, stated = ("×".join(map(str, size)) for size in (header.upright, stated_size(sample)))
    return f"{sample['img_path']} is {upright} once upright, and its annotation is {stated}."


def _has_run_lengths(sample: Sample) -> bool:
    """Tell whether an image has RLE, which has the size that is stated and so was drawn at it."""
    return any(isinstance(instance.get("mask"), dict) for instance in sample["instances"])


def _frame_of_objects(turned: list[tuple[Sample, _Header]]) -> str:
    """Tell by the objects that fit only one of them whether they were drawn on the stored or the upright image.

    The stated size does not tell: Label Studio shows the upright image, and writes the size of the stored one.
    """
    sideways = [(sample, header) for sample, header in turned if not _fits(sample, header) and sample["instances"]]
    frames = set()
    for sample, header in sideways:
        boxes = [instance["bbox"] for instance in sample["instances"]]
        if _has_run_lengths(sample) or any(sticks_out(box, header.upright) for box in boxes):
            frames.add("stored")
        if any(sticks_out(box, header.stored) for box in boxes):
            frames.add("upright")
    if len(frames) == 1:
        return frames.pop()
    if not sideways:
        return "upright"
    raise DataError(
        f"{_describe(*sideways[0])} If its objects were drawn on the photograph as viewers show it, add --data-option "
        "exif=upright. If the tool ignored the EXIF tag, add --data-option exif=stored. `ge2ae check` draws them."
    )


def _turn(instance: dict[str, Any], header: _Header) -> None:
    instance["bbox"] = ordered(_turned_points(instance["bbox"], header))
    mask = instance.get("mask")
    if isinstance(mask, list):
        instance["mask"] = [_turned_points(polygon, header) for polygon in mask]
    elif mask:
        pixels = decode_mask(mask, header.stored[::-1])
        pixels = pixels.T if header.orientation in SIDEWAYS else pixels
        axes = [axis for axis, mirrors in enumerate((MIRRORS_Y, MIRRORS_X)) if header.orientation in mirrors]
        encoded = rle.encode(np.asfortranarray(np.flip(pixels, tuple(axes))))
        instance["mask"] = {"size": encoded["size"], "counts": encoded["counts"].decode()}


def _turned_points(numbers: list[float], header: _Header) -> list[float]:
    points = np.reshape(numbers, (-1, 2))
    points = points[:, ::-1] if header.orientation in SIDEWAYS else points
    is_mirrored = [header.orientation in MIRRORS_X, header.orientation in MIRRORS_Y]
    return np.where(is_mirrored, np.subtract(header.upright, points), points).ravel().tolist()
