"""A colour thumbnail of each image, by which similarity is judged. An image is decoded for it once."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from ge2ae.data.cache import CacheFile, hash_name
from ge2ae.data.decoding import Decoding
from ge2ae.data.image_cache import current_image_cache
from ge2ae.data.image_source import ShardImage, image_source
from ge2ae.data.reduction import working_image
from ge2ae.data.types import Sample
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import UnreadableImage
from ge2ae.utils.logging import track_progress
from ge2ae.utils.threads import ThreadPool

SIDE = 16
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
#: A thumbnail is 8×8 pixels, and then the quantiles of each channel, which a shift of the camera leaves alone.
PIXEL_VALUES = 3 * (SIDE // 2) ** 2
WIDTH = PIXEL_VALUES + 3 * len(QUANTILES)
#: From the logarithm of RGB to brightness and two opponent colours, which exposure does not move.
OPPONENTS = np.array([[1 / 3, 3, -1.5], [1 / 3, 0, 3], [1 / 3, -3, -1.5]], np.float32)
#: Added before the logarithm, which would else make much of the noise in black.
BLACK_LEVEL = 8
IMAGES_AT_ONCE = 16
IMAGES_BETWEEN_SAVES = 100_000
CACHED = np.dtype([("digest", "<u8"), ("thumbnail", "<f2", WIDTH)])


def thumbnails_of(root: Path, samples: Sequence[Sample], digests: np.ndarray, decoding: Decoding) -> np.ndarray:
    """Return the thumbnails as (images, `WIDTH`), with NaN for an image that cannot be read."""
    name = hash_name(f"{root} {decoding}")
    cache = CacheFile("thumbnails-v3", f"{name}.npz")
    (known,) = cache.load_arrays("thumbnails") or [np.empty(0, CACHED)]
    distinct, first = np.unique(digests, return_index=True)
    missing = np.sort(first[~np.isin(distinct, known["digest"])])
    for start in range(0, len(missing), IMAGES_BETWEEN_SAVES):
        rows = missing[start : start + IMAGES_BETWEEN_SAVES]
        added = np.empty(len(rows), CACHED)
        added["digest"] = digests[rows]
        added["thumbnail"] = _decode([samples[row] for row in rows], digests[rows], decoding)
        known = np.concatenate([known, added])
        cache.save_arrays(thumbnails=known)
    order = known["digest"].argsort()
    return known["thumbnail"][order[np.searchsorted(known["digest"][order], digests)]]


def _decode(samples: Sequence[Sample], digests: np.ndarray, decoding: Decoding) -> np.ndarray:
    """Make the thumbnails. The working copies of large images stay in the image cache, for the encoders."""
    settings = {"decoding": decoding, "image_cache": current_image_cache()}

    def decode_from(start: int) -> np.ndarray:
        rows = range(start, min(start + IMAGES_AT_ONCE, len(samples)))
        return _decode_batch([{**samples[row], **settings, "digest": int(digests[row])} for row in rows])

    starts = range(0, len(samples), IMAGES_AT_ONCE)
    is_in_shards = isinstance(image_source(samples[0]), ShardImage)
    threads = 1 if is_in_shards else usable_cores()  # Threads would take turns to reread a row group.
    with ThreadPool(threads) as pool:
        found = pool.map(decode_from, starts)
        return np.concatenate(list(track_progress(found, "thumbnails for finding groups, batches", len(starts))))


def _decode_batch(samples: Sequence[Sample]) -> np.ndarray:
    pixels = np.full((len(samples), SIDE, SIDE, 3), np.nan, np.float32)
    for row, sample in enumerate(samples):
        with suppress(UnreadableImage):
            image = working_image(sample, least_side=4 * SIDE)
            pixels[row] = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX))
    colours = np.log(pixels + BLACK_LEVEL) @ OPPONENTS
    halved = colours.reshape(-1, SIDE // 2, 2, SIDE // 2, 2, 3).mean((2, 4))
    ranks = [round(quantile * (SIDE**2 - 1)) for quantile in QUANTILES]
    quantiles = np.sort(colours.reshape(-1, SIDE**2, 3), axis=1)[:, ranks]
    return np.hstack([halved.reshape(len(samples), -1), quantiles.reshape(len(samples), -1)])
