"""The one policy by which image and mask files become arrays. Pillow decides what a file is."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ge2ae.data.image_source import ImageArray, ImageBytes, image_source, unreadable_image
from ge2ae.data.mask_numbers import class_numbers, stated_no_data
from ge2ae.data.options import NO_BACKGROUND, DataOptions
from ge2ae.data.types import Sample
from ge2ae.utils.errors import ConfigError, DataError, UnreadableImage
from ge2ae.utils.limits import MAX_PIXELS

Colour = tuple[int, ...]
ImageInput = str | os.PathLike[str] | Image.Image
ImageTypes = (str, os.PathLike, Image.Image)
#: An image whose brightest pixel decodes to less than this is as good as black.
DARK = 16
#: The EXIF orientations that swap width and height.
SIDEWAYS = (5, 6, 7, 8)


@dataclass(frozen=True)
class Decoding:
    """The decoding settings that no single file states. A dataset has one, so that its images stay comparable.

    Attributes:
        bits: How many bits of a 16-bit file hold data.
        background: The grey behind transparent pixels, on which both dark and light ink show. `None` drops the alpha.
    """

    bits: int = 16
    background: int | None = 128


DEFAULT_DECODING = Decoding()


Source = ImageInput | ImageBytes


def read_image(
    path: Source, decoding: Decoding = DEFAULT_DECODING, reduction: int = 1, least_side: int | None = None
) -> Image.Image:
    """Decode an image to 8-bit RGB, turned upright by its EXIF tag.

    Args:
        path: A file, its bytes, or a Pillow image, which is read as its file would be and left as it is.
        decoding: How 16-bit and transparent pixels are read.
        reduction: What a JPEG's sides are divided by, rounding up.
        least_side: If given, a JPEG's sides are divided by as much as leaves this many pixels.
    """
    with _opened(path) as opened:
        if opened.format == "HEIF":
            pass  # Its draft is an embedded thumbnail, which an editor may have left stale.
        elif reduction > 1:
            opened.draft(None, (opened.width // reduction, opened.height // reduction))
        elif least_side:
            opened.draft(None, (least_side, least_side))
        image = _eight_bits(opened, path, decoding.bits) if _is_deep(opened) else _upright(opened)
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no fixed white, so save it with 8 or 16 bits")
        if decoding.background is not None and _is_transparent(image):
            grey = decoding.background
            background = Image.new("RGBA", image.size, (grey, grey, grey, 255))
            image = Image.alpha_composite(background, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def read_rgb(path: ImageInput, decoding: Decoding = DEFAULT_DECODING) -> np.ndarray:
    """Decode an image as `read_image` does, to an array of (H, W, RGB)."""
    return np.asarray(read_image(path, decoding))


def upright_size(path: ImageInput) -> tuple[int, int]:
    """Return the width and height that `read_image` gives. A JPEG needs no decoding."""
    with _opened(path) as image:
        with suppress(Exception):  # See `_upright`.
            if image.format in ("JPEG", "MPO"):
                is_turned = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
                return (image.height, image.width) if is_turned else image.size
        return _upright(image).size


def as_image_list(images: ImageInput | Iterable[ImageInput]) -> list[ImageInput]:
    """Return one image or several as a list. A single path would otherwise pass for a list of its letters."""
    listed = [images] if isinstance(images, ImageTypes) else list(images)
    for image in listed:
        if not isinstance(image, ImageTypes):
            raise ConfigError(f"An image is given as {type(image).__name__}. Give paths or Pillow images.")
    return listed


def decode_stored(stored: ImageBytes | np.ndarray, decoding: Decoding, least_side: int | None = None) -> Image.Image:
    """Decode what an `ImageSource` has read, as `read_image` does. An array is taken as it is."""
    if isinstance(stored, np.ndarray):
        return Image.fromarray(stored)
    return read_image(stored, decoding, least_side=least_side)


def sample_image(sample: Sample, least_side: int | None = None) -> Image.Image:
    """Decode a sample's image as `read_image` does, with the sample's own `decoding`."""
    return decode_stored(image_source(sample).read(), sample.get("decoding", DEFAULT_DECODING), least_side)


def sample_rgb(sample: Sample) -> np.ndarray:
    """Decode a sample's image to an array of (H, W, RGB)."""
    source = image_source(sample)
    return source.pixels if isinstance(source, ImageArray) else np.asarray(sample_image(sample))


def peak_and_transparency(path: Source) -> tuple[int, bool]:
    """Return the highest value of a 16-bit image, or else 0, and whether it is transparent. Most need no decoding."""
    with suppress(UnreadableImage), _opened(path) as image:
        if not _is_deep(image):
            return 0, _is_transparent(image)
        values = _deep_values(image, path)
        peak = values.max() if values.ndim == 2 else values[..., :3].max()
        return int(peak), _is_transparent(_eight_bits(image, path, 16))
    return 0, False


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
    if is_lossy and not allow_lossy:
        raise _lossy_mask(path)
    if values.ndim == 3:
        channels = values[..., : len(colour_bands)]
        if (channels != channels[..., :1]).any():
            raise DataError(f"The mask {path} is in colour. Save masks as grey or palette PNG of class numbers.")
        values = channels[..., 0]
    values = class_numbers(values, image, path)
    if values.dtype == bool:
        return values.astype(np.uint8), [(0, 0, 0), (255, 255, 255)]
    if not palette:
        return values, None
    return values, [tuple(palette[start : start + 3]) for start in range(0, len(palette), 3)]


def read_no_data_value(path: str) -> float | None:
    """Return the number that a mask in GeoTIFF declares to mean no data."""
    with _opened(path) as image:
        return stated_no_data(image)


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
def _opened(path: Source) -> Iterator[Image.Image]:
    """Open an image, and turn any error within the block into `UnreadableImage`."""
    try:
        if isinstance(path, Image.Image):
            yield path.copy()
            return
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that its tag turns.
        with _binary(path) as file, _open_with_pillow(file) as image:
            if image.width * image.height > MAX_PIXELS:  # Some libraries switch Pillow's own limit off.
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
            yield image
    except Exception as error:  # Pillow's decoders raise errors of a dozen kinds on a damaged file.
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise unreadable_image(path, cause) from error


def _open_with_pillow(file: BinaryIO) -> Image.Image:
    if file.read(8).endswith(b"ftyp"):
        _register_heif()
    return Image.open(file)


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


def _is_grey_16(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")


def _is_deep(image: Any) -> bool:
    """Tell whether an image has 16 bits. Ask before it is loaded, since Pillow loads 16-bit colour as 8-bit."""
    if _is_grey_16(image):
        return True
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return set(image.tag_v2.get(ExifTags.Base.BitsPerSample, ())) == {16}
    arguments = image.tile[0].args if image.format in ("PNG", "PPM") else None
    return arguments in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65_535))


def _deep_values(image: Image.Image, path: Source) -> np.ndarray:
    """Return the 16-bit values as (H, W), or as (H, W, RGB) with or without alpha."""
    if _is_grey_16(image):
        return np.asarray(_upright(image))
    import cv2  # Pillow would keep only the high byte of each colour.

    assert not isinstance(path, Image.Image)
    with _binary(path) as file:
        stored: Any = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    return stored[..., [2, 1, 0, 3][: stored.shape[2]]]


def _eight_bits(image: Image.Image, path: Source, bits: int) -> Image.Image:
    values = _deep_values(image, path)
    shifts = bits - 8 if values.ndim == 2 else np.array([bits - 8] * 3 + [8], np.uint8)[: values.shape[2]]
    reduced = Image.fromarray(np.minimum(values >> shifts, 255).astype(np.uint8))
    if values.ndim == 3 and image.format == "PNG":  # OpenCV turns a TIFF itself.
        image.load()
        reduced.info["exif"] = image.info.get("exif", b"")
    return _upright(reduced)


def _is_transparent(image: Image.Image) -> bool:
    """Tell whether a background shows through. An alpha of zeros alone is padding, as some programs write it."""
    if not image.has_transparency_data:
        return False
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return bool(alpha.min() < 255 and alpha.max() > 0)


def _is_lossy(image: Image.Image, path: str) -> bool:
    if image.format == "WEBP":  # Pillow does not say which of its two codecs a file uses.
        content = Path(path).read_bytes()
        lossy_chunk = content.find(b"VP8 ")
        lossless_chunk = content.find(b"VP8L")
        return lossy_chunk >= 0 and (lossless_chunk < 0 or lossy_chunk < lossless_chunk)
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def choose_decoding(peaks: np.ndarray, transparent: np.ndarray, options: DataOptions) -> tuple[Decoding, list[str]]:
    """Return the decoding for some images, and notes that explain it. The arrays hold `peak_and_transparency`."""
    bits = DEFAULT_DECODING.bits
    background = DEFAULT_DECODING.background
    notes = []
    deep = peaks[peaks > 0]
    if deep.size:
        needed = int(deep.max()).bit_length()
        bits = options.bits or max(needed + needed % 2, 8)  # Sensors have 10, 12, 14 or 16.
        note = f"{deep.size} images have 16 bits and values up to {deep.max()}. They are read as {bits}-bit data"
        if dark := np.count_nonzero(deep >> (bits - 8) < DARK):
            note += f", which leaves {dark} of them nearly black"
        if clipped := np.count_nonzero(deep >> bits):
            note += f", which clips {clipped} of them"
        notes.append(f"{note} (set by --data-option bits=N).")
    if count := np.count_nonzero(transparent):
        if options.background is not None:
            background = None if options.background == NO_BACKGROUND else int(options.background)
        fate = "Their alpha is dropped" if background is None else f"They are laid on a grey of {background}"
        notes.append(f"{count} images are partly transparent. {fate} (set by --data-option background=0..255|none).")
    return Decoding(bits, background), notes


def decoding_of_files(paths: Sequence[ImageInput], options: DataOptions) -> tuple[Decoding, list[str]]:
    """Choose the decoding for loose images, which are no dataset, as `choose_decoding` does."""
    peaks, transparent = np.array([peak_and_transparency(path) for path in paths], int).reshape(-1, 2).T
    return choose_decoding(peaks, transparent, options)
