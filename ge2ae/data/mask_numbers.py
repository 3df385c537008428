"""Turns the numbers in a signed or floating-point mask, as GIS tools write them, into class numbers."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ge2ae.utils.errors import DataError

#: Stands for each number that cannot be a class and marks missing data: a negative one, NaN, or the type's highest.
NO_DATA = 2**16
INT32_MAX = 2**31 - 1
GDAL_NODATA_TAG = 42_113
SIGNED_FORMAT = (2,)


class NumberTags(NamedTuple):
    """What a TIFF's tags say of its numbers.

    Attributes:
        is_signed: Whether they are signed whole numbers.
        no_data: The number that a GeoTIFF declares to mean no data.
    """

    is_signed: bool
    no_data: float | None


def read_number_tags(image: Image.Image) -> NumberTags:
    """Read a TIFF mask's sign and nodata value. Its file must be open, since Pillow reads tags lazily."""
    tags = getattr(image, "tag_v2", {})
    stated = str(tags.get(GDAL_NODATA_TAG))
    no_data = None
    with suppress(ValueError):
        no_data = float(stated)
    return NumberTags(tags.get(ExifTags.Base.SampleFormat) == SIGNED_FORMAT, no_data)


def class_numbers(values: np.ndarray, tags: NumberTags, path: str) -> np.ndarray:
    """Return the (H, W) `values` of a mask as whole numbers from 0 to `NO_DATA`."""
    if values.dtype == np.uint8 and tags.is_signed:
        values = values.view(np.int8)  # Pillow drops the sign of 8 bits.
    if values.dtype.kind in "bu":
        return values
    values = values.astype(np.float64)
    is_data = (values >= 0) & (values < INT32_MAX)
    if tags.no_data is not None and not _are_class_numbers(np.array(tags.no_data)):
        is_data &= values != tags.no_data
    if not _are_class_numbers(values[is_data]):
        raise DataError(
            f"The mask {path} does not hold class numbers, which are whole and below {NO_DATA:,}. "
            "Save each pixel's class in a grey or palette PNG."
        )
    return np.where(is_data, values, NO_DATA).astype(np.int32)


def _are_class_numbers(values: np.ndarray) -> bool:
    return bool(((values == values.round()) & (values < NO_DATA)).all())
