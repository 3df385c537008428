"""An image of any shape becomes a square without a larger picture on the way."""

import ge2ae.plugin  # noqa: F401

import numpy as np
import pytest
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from PIL import Image
from torchvision.transforms.v2 import functional as F

from ge2ae.data.drawing import Drawing
from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AEResize
from ge2ae.data.pipeline.resize import resize_image
from tests.helpers.support import ge2ae as command
from tests.helpers.support import noise, save_image

PAPER = [
    {"type": "Ge2AELoadImage"},
    {"type": "ResizeEdge", "scale": 37, "backend": "pillow", "interpolation": "bicubic"},
    {"type": "CenterCrop", "crop_size": 32},
]


def speckles(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("shape", [(1, 900), (901, 1), (7, 1003), (2002, 45), (100, 5001)])
def test_the_middle_of_a_strip_gives_the_crop_of_the_whole(shape):
    image = Image.fromarray(speckles(*shape))
    scaled = resize_image(image, 32, "crop", (0, 0, 0))
    assert max(scaled.size) < 17 * 32
    expected = F.center_crop(F.resize(image, [32], Image.Resampling.BICUBIC), [32])
    np.testing.assert_allclose(F.center_crop(scaled, [32]), np.asarray(expected, int), atol=1)


@pytest.mark.parametrize(("shape", "tolerance"), [((50, 75), 0), ((333, 41), 0), ((20, 20), 0), ((3, 700), 1)])
def test_the_papers_pipeline_gives_mmpretrains_crop(shape, tolerance, tmp_path):
    save_image(tmp_path / "a.png", speckles(*shape))
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        dataset = Ge2AEDataset("none", str(tmp_path), "train", PAPER)
        expected = Compose(PAPER)(dataset.get_data_info(0))["img"]
    assert isinstance(dataset.pipeline.transforms[1], Ge2AEResize)
    np.testing.assert_allclose(dataset[0]["img"], expected.astype(int), atol=tolerance)


@pytest.mark.parametrize(("shape", "side"), [((30, 50), 50), ((2, 50_000), 2048)])
def test_a_strip_is_padded_to_a_bounded_square_for_training(shape, side):
    assert Ge2AEResize("pad")({"img": speckles(*shape)})["img"].shape == (side, side, 3)


def test_check_draws_strips(tmp_path):
    for index in range(12):
        pixels = speckles(1, 50_000 + index) if index < 2 else noise(index)
        save_image(tmp_path / "data" / "ab"[index % 2] / f"{index}.png", np.rot90(pixels, index))
    assert command("check", tmp_path / "data", "--task", "knn", "--out", tmp_path / "sheet.png") == 0
    assert Drawing(speckles(1, 50_000), ["a"]).font.size < 20
