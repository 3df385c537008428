"""Turns the numbers in a signed or floating-point mask, as GIS tools write them, into class numbers."""

from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from ge2ae.utils.errors import DataError

#: Stands for each number that cannot be a class and marks missing data: a negative one, NaN, or the type's highest.
NO_DATA = 2**16
INT32_MAX = 2**31 - 1
GDAL_NODATA_TAG = 42_113
SIGNED_FORMAT = (2,)


def class_numbers(values: np.ndarray, image: Image.Image, path: str) -> np.ndarray:
    """Return the (H, W) `values` of an opened mask as whole numbers from 0 to `NO_DATA`."""
    if values.dtype == np.uint8 and _tag(image, ExifTags.Base.SampleFormat) == SIGNED_FORMAT:
        values = values.view(np.int8)  # Pillow drops the sign of 8 bits.
    if values.dtype.kind in "bu":
        return values
    values = values.astype(np.float64)
    is_data = (values >= 0) & (values < INT32_MAX)
    no_data = stated_no_data(image)
    if no_data is not None and not _are_class_numbers(np.array(no_data)):
        is_data &= values != no_data
    if not _are_class_numbers(values[is_data]):
        raise DataError(
            f"The mask {path} does not hold class numbers, which are whole and below {NO_DATA:,}. "
            "Save each pixel's class in a grey or palette PNG."
        )
    return np.where(is_data, values, NO_DATA).astype(np.int32)


def stated_no_data(image: Image.Image) -> float | None:
    """Return the number that a GeoTIFF declares to mean no data."""
    with suppress(ValueError):
        return float(str(_tag(image, GDAL_NODATA_TAG)))
    return None


def _are_class_numbers(values: np.ndarray) -> bool:
    return bool(((values == values.round()) & (values < NO_DATA)).all())


def _tag(image: Image.Image, number: int) -> object:
    return getattr(image, "tag_v2", {}).get(number)
