"""TIFF files with further bands or wider numbers, which Pillow reads in part or not at all. tifffile decodes them."""

import re
from math import prod
from typing import Any, BinaryIO

import numpy as np

from ge2ae.data.raster import Raster, as_unsigned, turned_upright
from ge2ae.utils.limits import MAX_PIXELS

#: TIFF and BigTIFF, in both byte orders.
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: Values of the tags PhotometricInterpretation, ExtraSamples and PlanarConfiguration.
GREY, RGB = 1, 2
PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA = 1, 2
PLANAR = 2
#: tifffile's names for an axis of bands: samples, channels, or an axis of an array that was saved without names.
BAND_AXES = "SCQ"
#: GDAL notes here what a band shows, where TIFF's own tags cannot.
GDAL_COLOUR = re.compile(r'sample="(\d+)" role="colorinterp">(\w+)<')


def read_tiff(file: BinaryIO) -> Raster | None:
    """Read the first image of such a file. Return `None` for any file that is left to Pillow."""
    file.seek(0)
    if file.read(4) not in SIGNATURES:
        return None
    import tifffile

    file.seek(0)
    try:
        tiff = tifffile.TiffFile(file)
    except tifffile.TiffFileError:  # Pillow forgives other faults in a header.
        return None
    with tiff:
        page: Any = tiff.pages.first
        if page.photometric not in (GREY, RGB):
            return None
        series = tiff.series[0] if tiff.is_shaped or tiff.is_imagej or tiff.is_ome else page
        image = series if len(page.shape) == 2 and _has_bands(series) else page
        if image is page and _is_plain(page):
            return None
        if page.imagewidth * page.imagelength > MAX_PIXELS or prod(image.shape) > 4 * MAX_PIXELS:
            raise ValueError(f"it has over {MAX_PIXELS:,} pixels of four bands")
        values = _bands_last(image.asarray(maxworkers=1), image.axes)
        if values.dtype.kind != "u" and "GDAL_NODATA" in page.tags:
            values[values == page.nodata] = 0
        return _with_roles(as_unsigned(turned_upright(values, page.tags.valueof("Orientation"))), page)


def _has_bands(series: Any) -> bool:
    """Tell whether the pages are the bands of one image, and not slices or moments."""
    return len(series.shape) == 3 and any(axis in BAND_AXES for axis in series.axes)


def _is_plain(page: Any) -> bool:
    if page.dtype.kind not in "ub":
        return False
    if page.photometric == GREY:
        return page.samplesperpixel == 1 and page.bitspersample <= 16
    return page.samplesperpixel == 3 and page.bitspersample == 8


def _bands_last(values: np.ndarray, axes: str) -> np.ndarray:
    if values.ndim == 2:
        return values[..., None]
    if "Q" in axes:  # Without names, the shortest axis is that of the bands.
        return np.moveaxis(values, int(np.argmin(values.shape)), -1)
    return np.moveaxis(values, next(index for index, axis in enumerate(axes) if axis in BAND_AXES), -1)


def _with_roles(values: np.ndarray, page: Any) -> Raster:
    count = values.shape[2]
    own = 3 if page.photometric == RGB else 1
    extras = dict(enumerate(page.extrasamples, own))
    if not extras and (own, count) == (3, 4):  # Older writers of RGBA leave the tag out.
        extras = {3: STRAIGHT_ALPHA}
    alpha = next((index for index, kind in extras.items() if kind in (PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA)), None)
    metadata = page.tags.valueof("GDAL_METADATA", "")
    named = {name: int(index) for index, name in GDAL_COLOUR.findall(metadata.lower())}
    if any(index == alpha and name not in ("alpha", "undefined") for name, index in named.items()):
        alpha = None
    colours: tuple[int, ...] | None = None
    if named.keys() >= {"red", "green", "blue"}:
        colours = (named["red"], named["green"], named["blue"])
    elif own == 3 or count < 3:
        colours = tuple(range(own))
    is_premultiplied = alpha is not None and extras[alpha] == PREMULTIPLIED_ALPHA
    is_planar = count > 1 and page.planarconfig == PLANAR
    return Raster(values, colours, alpha, is_premultiplied=is_premultiplied, is_planar=is_planar)
