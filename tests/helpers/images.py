"""Image files as cameras write them, and what a loader makes of a folder."""

import itertools

import cv2
import numpy as np
import pillow_heif
from PIL import Image

from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage


def loaded(root, **options):
    """Return the RGB pixels of a folder's images, as a run loads them."""
    dataset = Ge2AEDataset("none", str(root), "train", [Ge2AELoadImage()], options)
    return [dataset[index]["img"][..., ::-1] for index in range(len(dataset))]


def blocks(seed):
    """Six squares of random colours, (32, 48, RGB), which lossy compression keeps well."""
    return np.random.default_rng(seed).integers(0, 256, (2, 3, 3), np.uint8).repeat(16, 0).repeat(16, 1)


def photograph(seed, width=1400, height=1050):
    """Detail at every scale, falling off as in a photograph, on a colour of its own. It is a Pillow image."""
    generator = np.random.default_rng(seed)
    pixels = generator.uniform(80, 176, (2, 2, 3)).astype(np.float32)
    for divisor in (128, 32, 8, 2):
        pixels = cv2.resize(pixels, (width // divisor, height // divisor), interpolation=cv2.INTER_CUBIC)
        pixels += 16 * generator.standard_normal(pixels.shape, np.float32)
    return Image.fromarray(cv2.resize(pixels.clip(0, 255).astype(np.uint8), (width, height)))


def write_photographs(root, counts, start=0):
    """Write JPEGs of two classes that are just large enough for a working copy. `counts` is by split."""
    numbers = itertools.count(start)
    for split, count in counts.items():
        for number in itertools.islice(numbers, count):
            (root / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            photograph(number, 1100, 1030).save(root / split / "ab"[number % 2] / f"{number}.jpg")
    return root


def save_phone_photo(path, pixels, **keywords):
    """Write HEIC or HEIF with pillow-heif, and AVIF or JPEG with Pillow, by the suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in (".heic", ".heif"):
        pillow_heif.from_bytes("RGB", pixels.shape[1::-1], pixels.tobytes()).save(
            path, quality=-1, chroma=444, **keywords
        )
    else:
        Image.fromarray(pixels).save(path, quality=100, subsampling="4:4:4", **keywords)
    return path


def aerial(seed, is_lake=True):
    """Red, green, blue and near infrared, (32, 32, 4). Water is dark in the last band, and woods are bright."""
    base = (20, 60, 110, 8) if is_lake else (40, 110, 30, 190)
    return (base + np.random.default_rng(seed).integers(0, (30, 30, 30, 10), (32, 32, 4))).astype(np.uint8)
