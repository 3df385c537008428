"""The one policy by which image and mask files become arrays. Pillow decides what a file is."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from ge2ae.data.dataset import Sample
from ge2ae.errors import UnreadableImage, UserError


def read_rgb(path: str) -> np.ndarray:
    """(H, W, 3) uint8, turned upright by its EXIF tag. Alpha is dropped."""
    with _opened(path) as image:
        if image.mode.startswith("I;16"):  # `convert` would clip these at 255.
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        return np.asarray(image.convert("RGB"))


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
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"The image {path} cannot be read ({error}). Replace or remove it.") from error
