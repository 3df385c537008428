"""The working copy of a large image: one decoding, from which encoders, grouping and pictures all scale down."""

from collections.abc import Callable
from functools import cache

import numpy as np
import PIL
from PIL import Image

from ge2ae.data.cache import digest_of, hash_name
from ge2ae.data.decoding import DEFAULT_DECODING, Decoding
from ge2ae.data.image_cache import Reduced
from ge2ae.data.image_source import ImageArray, ImageBytes, image_source
from ge2ae.data.images import is_large, read_reduced
from ge2ae.data.types import Sample, fields_of

#: The shorter side of a working copy. It doubles until the copy is fine enough.
COPY_SIDE = 512
#: The share of a copy's side up to which it is scaled as the full image would be. `docs/validation.md` has the error.
USABLE_SHARE = 3 / 4
#: Raise it with any change to the pixels that are cached.
VERSION = 1


def copy_side(used_side: float) -> int:
    """Return the shorter side of the working copy from which an image is scaled to a shorter side of `used_side`."""
    side = COPY_SIDE
    while USABLE_SHARE * side < used_side:
        side *= 2
    return side


def working_copy(sample: Sample, side: int = COPY_SIDE, least_side: int | None = None) -> Reduced:
    """Return a sample's image in RGB. One whose shorter side is at least twice `side` is scaled down to that.

    `least_side` applies to any smaller JPEG, as in `read_reduced`.
    """
    source = image_source(sample)
    if isinstance(source, ImageArray):
        return Reduced(source.pixels, source.pixels.shape[:2])

    def decode(stored: ImageBytes) -> Reduced:
        image, (width, height) = read_reduced(stored, sample.get("decoding", DEFAULT_DECODING), side, least_side)
        return Reduced(np.asarray(image), (height, width))

    return through_cache(sample, f"copy {side}", decode, lambda image: is_large(image.full_shape, side))


def working_image(sample: Sample, least_side: int | None = None) -> Image.Image:
    """Return `working_copy` as a Pillow image, for a thumbnail or a picture."""
    return Image.fromarray(working_copy(sample, least_side=least_side).pixels)


def through_cache(
    sample: Sample, method: str, reduce: Callable[[ImageBytes], Reduced], is_kept: Callable[[Reduced], bool]
) -> Reduced:
    """Return a reduced image from the sample's `image_cache`, or else make it and keep it there.

    Args:
        sample: A sample whose image is a file, or lies in a shard.
        method: Names all that `reduce` does beside the sample's `decoding`.
        reduce: Makes the reduced image.
        is_kept: Tells whether that one is worth its room.
    """
    fields = fields_of(sample)
    image_cache = fields.get("image_cache")
    view = _view(fields.get("decoding", DEFAULT_DECODING), method)
    if image_cache and (found := image_cache.read(fields["digest"], view)):
        return found
    stored = image_source(sample).read()
    assert isinstance(stored, ImageBytes)
    image = reduce(stored)
    if image_cache and is_kept(image):
        image_cache.write(digest_of(stored.content), view, image)  # The file may have changed since it was hashed.
    return image


@cache
def _view(decoding: Decoding, method: str) -> str:
    return hash_name(f"{VERSION} {PIL.__version__} {decoding} {method}")
