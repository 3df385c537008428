import ge2ae.plugin  # noqa: F401

import numpy as np
import pytest
from mmpretrain.datasets import RandomResizedCrop
from PIL import Image

from ge2ae.data.cropping import LoadRandomCrop
from ge2ae.data.images import read_rgb


@pytest.mark.parametrize("size", [(500, 375), (90, 120)])
def test_the_crop_is_mmpretrains_and_its_resizing_is_near_pillows(size, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(size[1] // 2, size[0] // 2, 3), dtype=np.uint8)
    Image.fromarray(noise).resize(size).save(path := tmp_path / "image.jpg")
    reference = RandomResizedCrop(224, (0.2, 1.0), backend="pillow", interpolation="bicubic")
    for seed in range(10):
        np.random.seed(seed)
        expected = reference({"img": read_rgb(path)})["img"].astype(int)
        np.random.seed(seed)
        found = LoadRandomCrop(224, flip_prob=seed % 2)({"img_path": str(path)})["inputs"].numpy()
        errors = np.abs(found - (expected[:, ::-1] if seed % 2 else expected))
        assert errors.mean() <= 0.3
        assert errors.max() <= 12
