"""The one policy by which image and mask files become arrays. Pillow decides what a file is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ge2ae.data.dataset import Sample
from ge2ae.errors import UnreadableImage, UserError
from ge2ae.limits import MOST_PIXELS


def read_image(path: str) -> Image.Image:
    """8-bit RGB, turned upright by its EXIF tag. Alpha is dropped."""
    with _opened(path) as image:
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")  # `convert` would clip.
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no fixed white, so save it with 8 or 16 bits")
        return image if image.mode == "RGB" else image.convert("RGB")


def read_rgb(path: str) -> np.ndarray:
    return np.asarray(read_image(path))


def sample_image(sample: Sample) -> Image.Image:
    return Image.fromarray(sample["rgb"]) if "rgb" in sample else read_image(sample["img_path"])


def sample_rgb(sample: Sample) -> np.ndarray:
    return sample["rgb"] if "rgb" in sample else read_rgb(sample["img_path"])


def read_mask(path: str) -> np.ndarray:
    """(H, W) of the stored values: a palette's indices, not its colours."""
    with _opened(path) as image:
        values, bands = np.asarray(image), image.getbands()
    if values.ndim == 3:
        channels = values[..., : len(bands) - ("A" in bands)]
        if (channels != channels[..., :1]).any():
            raise UserError(f"The mask {path} is in colour. Save masks as grey or palette PNG of class numbers.")
        values = channels[..., 0]
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > 65_535:
        raise UserError(f"The mask {path} does not hold class numbers. Save masks as grey or palette PNG.")
    return values.astype(np.uint8) if values.dtype == bool else values


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that its tag turns.
        with Path(path).open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MOST_PIXELS:  # Some libraries switch Pillow's own limit off.
                raise ValueError(f"it has over {MOST_PIXELS:,} pixels")
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Exception as error:  # Pillow's decoders raise errors of a dozen kinds on a damaged file.
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise UnreadableImage(f"The image {path} cannot be read ({cause}). Replace or remove it.") from error
