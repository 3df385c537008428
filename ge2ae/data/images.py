"""The one policy by which image and mask files become arrays. A file's content decides what it is."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ge2ae.data.decoding import DEFAULT_DECODING, Decoding
from ge2ae.data.image_source import ImageArray, ImageBytes, image_source, unreadable_image
from ge2ae.data.mask_numbers import class_numbers, read_number_tags
from ge2ae.data.raster import Raster, Traits, turned_upright
from ge2ae.data.tiff import read_tiff
from ge2ae.data.types import Sample
from ge2ae.utils.errors import ConfigError, DataError, UnreadableImage
from ge2ae.utils.limits import MAX_PIXELS

Colour = tuple[int, ...]
ImageInput = str | os.PathLike[str] | Image.Image
ImageTypes = (str, os.PathLike, Image.Image)
JPEG_FORMATS = ("JPEG", "MPO")
#: It passes what a later reduction keeps. Bicubic would blur that twice.
LANCZOS = Image.Resampling.LANCZOS
#: Blocks of pixels are averaged first, as libjpeg does at no cost, while that leaves this many times the wanted side.
REDUCING_GAP = 1.25
LFS_POINTER = b"version https://git-lfs"
#: The EXIF orientations that swap width and height.
SIDEWAYS = (5, 6, 7, 8)
Source = ImageInput | ImageBytes


def read_image(path: Source, decoding: Decoding = DEFAULT_DECODING, reduction: int = 1) -> Image.Image:
    """Decode an image to 8-bit RGB, turned upright by its EXIF tag.

    Args:
        path: A file, its bytes, or a Pillow image, which is read as its file would be and left as it is.
        decoding: How 16-bit values, transparent pixels and further bands are read.
        reduction: What a JPEG's sides are divided by, rounding up.
    """
    with _opened_with_bands(path) as opened:
        if _is_jpeg(opened) and reduction > 1:
            opened.draft(None, (opened.width // reduction, opened.height // reduction))
        return _decoded(opened, decoding)


def read_reduced(
    path: Source, decoding: Decoding, side: int, least_side: int | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """Decode an image as `read_image` does, and return it with its full width and height.

    Args:
        path: A file, its bytes, or a Pillow image.
        decoding: How 16-bit values, transparent pixels and further bands are read.
        side: The shorter side to which an image is scaled if it `is_large`.
        least_side: If given, the sides of any smaller JPEG are divided by as much as leaves this many pixels.
    """
    with _opened_with_bands(path) as opened:
        if not _is_jpeg(opened):
            image = _decoded(opened, decoding)
            if not is_large(image.size, side):
                return image, image.size
            return image.resize(_scaled(image.size, side), LANCZOS, reducing_gap=REDUCING_GAP), image.size
        stored_size = opened.size
        full_size = _upright_jpeg_size(opened)
        if not is_large(stored_size, side):
            if least_side:
                opened.draft(None, (least_side, least_side))
            return _decoded(opened, decoding), full_size
        # libjpeg rounds the sides up, so only the box is the image. It is turned after that has been cut out.
        _, box = opened.draft(None, (int(REDUCING_GAP * side),) * 2) or (None, None)
        return _upright(_in_rgb(opened).resize(_scaled(stored_size, side), LANCZOS, box)), full_size


def is_large(size: tuple[int, int], side: int) -> bool:
    """Tell whether an image of this size has at least four times the pixels that a shorter side of `side` leaves."""
    return min(size) >= 2 * side


def _scaled(size: tuple[int, int], side: int) -> tuple[int, int]:
    return round(size[0] * side / min(size)), round(size[1] * side / min(size))


def _is_jpeg(opened: Image.Image | Raster) -> TypeGuard[Image.Image]:
    """Tell whether an image has a true draft. That of a HEIF is an embedded thumbnail, which may be stale."""
    return isinstance(opened, Image.Image) and opened.format in JPEG_FORMATS


def _decoded(opened: Image.Image | Raster, decoding: Decoding) -> Image.Image:
    if isinstance(opened, Raster):
        return opened.with_bands(decoding.bands).to_rgb(decoding.bits, decoding.background)
    return _in_rgb(_upright(opened))


def _in_rgb(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")


def read_rgb(path: ImageInput, decoding: Decoding = DEFAULT_DECODING) -> np.ndarray:
    """Decode an image as `read_image` does, to an array of (H, W, RGB)."""
    return np.asarray(read_image(path, decoding))


def upright_size(path: ImageInput) -> tuple[int, int]:
    """Return the width and height that `read_image` gives. A JPEG needs no decoding."""
    with _opened_with_bands(path) as image:
        if isinstance(image, Raster):
            return image.values.shape[1], image.values.shape[0]
        return _upright_jpeg_size(image) if _is_jpeg(image) else _upright(image).size


def _upright_jpeg_size(image: Image.Image) -> tuple[int, int]:
    with suppress(Exception):  # See `_upright`.
        if image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS:
            return image.height, image.width
    return image.size


def as_image_list(images: ImageInput | Iterable[ImageInput]) -> list[ImageInput]:
    """Return one image or several as a list. A single path would otherwise pass for a list of its letters."""
    listed = [images] if isinstance(images, ImageTypes) else list(images)
    for image in listed:
        if not isinstance(image, ImageTypes):
            raise ConfigError(f"An image is given as {type(image).__name__}. Give paths or Pillow images.")
    return listed


def decode_stored(stored: ImageBytes | np.ndarray, decoding: Decoding) -> Image.Image:
    """Decode what an `ImageSource` has read, as `read_image` does. An array is taken as it is."""
    if isinstance(stored, np.ndarray):
        return Image.fromarray(stored)
    return read_image(stored, decoding)


def sample_image(sample: Sample) -> Image.Image:
    """Decode a sample's image as `read_image` does, with the sample's own `decoding`."""
    return decode_stored(image_source(sample).read(), sample.get("decoding", DEFAULT_DECODING))


def sample_rgb(sample: Sample) -> np.ndarray:
    """Decode a sample's image to an array of (H, W, RGB)."""
    source = image_source(sample)
    return source.pixels if isinstance(source, ImageArray) else np.asarray(sample_image(sample))


def peak_and_traits(path: Source, bands: tuple[int, ...] | None = None) -> tuple[int, Traits]:
    """Return `Raster.peak` and `Raster.traits` of an image. Most images need no decoding for that."""
    with suppress(UnreadableImage), _opened_with_bands(path) as opened:
        if not isinstance(opened, Raster):
            return 0, Traits.NONE
        raster = opened.with_bands(bands)
        return raster.peak, raster.traits
    return 0, Traits.UNREADABLE


def read_mask(path: str) -> np.ndarray:
    """Return a mask's stored values as (H, W): a palette's indices, and not its colours."""
    return read_mask_and_palette(path, allow_lossy=True)[0]


def read_mask_and_palette(path: str, allow_lossy: bool = False) -> tuple[np.ndarray, list[Colour] | None]:
    """Return a mask's stored values as (H, W), and the colour of each value if it has a palette."""
    with _opened(path) as image:
        is_lossy = _is_lossy(image, path)
        values = np.asarray(_upright(image))
        colour_bands = [band for band in image.getbands() if band != "A"]
        palette = image.getpalette()
        tags = read_number_tags(image)
    if is_lossy and not allow_lossy:
        raise _lossy_mask(path)
    if values.ndim == 3:
        channels = values[..., : len(colour_bands)]
        if (channels != channels[..., :1]).any():
            raise DataError(f"The mask {path} is in colour. Save masks as grey or palette PNG of class numbers.")
        values = channels[..., 0]
    values = class_numbers(values, tags, path)
    if values.dtype == bool:
        return values.astype(np.uint8), [(0, 0, 0), (255, 255, 255)]
    if not palette:
        return values, None
    return values, [tuple(palette[start : start + 3]) for start in range(0, len(palette), 3)]


def read_no_data_value(path: str) -> float | None:
    """Return the number that a mask in GeoTIFF declares to mean no data."""
    with _opened(path) as image:
        return read_number_tags(image).no_data


def is_in_colour(path: str) -> bool:
    """Tell whether a mask holds colours. Three equal channels hold class numbers, and so does a palette."""
    with suppress(UnreadableImage), _opened(path) as image:
        if image.mode in ("RGB", "RGBA") and not _is_lossy(image, path):
            return bool(np.diff(np.asarray(image)[..., :3]).any())
    return False


def read_mask_colours(path: str) -> np.ndarray:
    """Return a mask as a viewer shows it: (H, W) of 0xRRGGBB."""
    with _opened(path) as image:
        is_lossy = _is_lossy(image, path)
        pixels = np.asarray(_upright(image).convert("RGBA"))
    if is_lossy:
        raise _lossy_mask(path)
    return (pixels.view(">u4")[..., 0] >> 8).astype(np.int32)


def _lossy_mask(path: str) -> DataError:
    return DataError(
        f"The mask {path} has lossy compression, such as JPEG's, which changes class numbers along every edge. "
        "Export the masks again as PNG."
    )


@contextmanager
def _naming_errors(path: Source) -> Iterator[None]:
    """Turn any error within the block into `UnreadableImage`."""
    try:
        yield
    except Exception as error:  # Decoders raise errors of a dozen kinds on a damaged file.
        raise unreadable_image(path, error) from error


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    """Open a file with Pillow."""
    with _naming_errors(path), _binary(path) as file, _open_with_pillow(file) as image:
        yield image


@contextmanager
def _opened_with_bands(path: Source) -> Iterator[Image.Image | Raster]:
    """Open an image of plain 8-bit colour without decoding it, and decode any other to a `Raster`."""
    with _naming_errors(path):
        if isinstance(path, Image.Image):
            image = path.copy()
            yield _as_raster(image) or image
            return
        with _binary(path) as file:
            if raster := read_tiff(file):
                yield raster
                return
            with _open_with_pillow(file) as image:
                yield _deep_colours(image, file) if _has_deep_colours(image) else _as_raster(image) or image


def _open_with_pillow(file: BinaryIO) -> Image.Image:
    """Open a file. Given its name instead, Pillow maps a TIFF into memory, and scrambles one that its tag turns."""
    file.seek(0)
    start = file.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise ValueError("it is a Git LFS pointer, so run `git lfs pull`")
    if start[4:8] == b"ftyp":
        _register_heif()
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        raise ValueError("it is in no known format") from None
    if image.width * image.height > MAX_PIXELS:  # Some libraries switch Pillow's own limit off.
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
    return image


@cache
def _register_heif() -> None:
    """Teach Pillow HEIF, in whichever process first meets such a file."""
    import pillow_heif

    Image.init()  # AVIF may bear HEIF's brand, so Pillow's own plug-in must come first.
    pillow_heif.register_heif_opener()


def _binary(path: str | os.PathLike[str] | ImageBytes) -> BinaryIO:
    return io.BytesIO(path.content) if isinstance(path, ImageBytes) else Path(path).open("rb")


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # The pixels are whole. Pillow turns them before it trips over any other damaged tag.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _as_raster(image: Image.Image) -> Raster | None:
    """Decode an image that has alpha, or more than 8 bits of grey. Return `None` for any other."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(_upright(image))
        if image.format == "HEIF":  # Its 10 or 12 bits are stretched to 16, so their white is known.
            values = (values >> 8).astype(np.uint8)
        return Raster.of(values)
    if image.mode in ("RGBA", "LA"):
        return Raster.of(np.asarray(_upright(image)))
    if image.has_transparency_data:
        return Raster.of(np.asarray(_upright(image).convert("RGBA")), is_alpha_certain=True)
    return None


def _has_deep_colours(image: Any) -> bool:
    """Tell whether an image has colours of 16 bits. Ask before it is loaded, since Pillow loads them as 8-bit."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM"):
        return False
    return image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65_535))


def _deep_colours(image: Image.Image, file: BinaryIO) -> Raster:
    import cv2

    image.load()  # A PNG may have its EXIF block at the end.
    orientation = None
    with suppress(Exception):  # See `_upright`.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    file.seek(0)
    stored: Any = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    return Raster.of(turned_upright(stored[..., [2, 1, 0, 3][: stored.shape[2]]], orientation))


def _is_lossy(image: Image.Image, path: str) -> bool:
    if image.format == "WEBP":  # Pillow does not say which of its two codecs a file uses.
        content = Path(path).read_bytes()
        lossy_chunk = content.find(b"VP8 ")
        lossless_chunk = content.find(b"VP8L")
        return lossy_chunk >= 0 and (lossless_chunk < 0 or lossy_chunk < lossless_chunk)
    return image.format in JPEG_FORMATS or "jpeg" in str(image.info.get("compression"))
