"""Small segmentation datasets whose masks have real shapes."""

import numpy as np
from PIL import Image

from tests.helpers.layouts import each_image
from tests.helpers.support import noise

SIDE = 64


def disc(x, y, radius=10):
    rows, columns = np.mgrid[:SIDE, :SIDE]
    return np.hypot(columns - x, rows - y) < radius


def scene(number):
    """A mask of 0, with a disc of 1 and a disc of 2."""
    return (disc(18 + number, 18) + 2 * disc(44, 46 - number)).astype(np.uint8)


def write_pairs(root, make_mask, make_image=None, suffix="png", **jpeg):
    """Write 8 and 4 pairs. Both functions take the pair's number, and give an array or a Pillow image."""
    for number, (split, _, _) in enumerate(each_image()):
        image = make_image(number) if make_image else noise(number, SIDE)
        _save(root / f"images/{split}/{number}.{'jpg' if jpeg else 'png'}", image, **jpeg)
        _save(root / f"masks/{split}/{number}.{suffix}", make_mask(number))
    return root


def _save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
