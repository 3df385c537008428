"""Working copies, against Pillow's resize of the full image."""

import ge2ae.plugin  # noqa: F401

import numpy as np
import pytest
from mmengine import Config
from mmengine.registry import DATASETS
from PIL import Image, ImageOps

from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.data.reduction import copy_side, working_copy
from ge2ae.engine.launch import launch_config
from tests.helpers.images import photograph

LOAD = {"type": "Ge2AELoadImage"}
FULL = {**LOAD, "copy_side": 0}


def error(pixels, expected):
    assert pixels.shape == np.shape(expected)
    return np.sqrt(np.mean((pixels.astype(float) - expected) ** 2))


def through(root, *steps):
    return Ge2AEDataset("none", str(root), "train", list(steps))[0]


@pytest.fixture(scope="module")
def photo():
    return photograph(0, 2801, 2563)  # libjpeg divides these by 4, and neither side is a multiple of that.


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_copy_is_upright_and_scales_as_the_full_image_does(orientation, photo, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    photo.save(path := tmp_path / "photo.jpg", exif=exif)
    full = ImageOps.exif_transpose(Image.open(path))
    copy = working_copy({"img_path": str(path)})
    assert copy.full_shape == (full.height, full.width)
    assert copy.pixels.shape == ((512, 560, 3) if orientation < 5 else (560, 512, 3))
    for side, limit in ((224, 0.6), (384, 1)):
        assert error(np.asarray(Image.fromarray(copy.pixels).resize((side, side))), full.resize((side, side))) < limit


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "RGB", {"exif": b"Exif\0\0damaged"}),
        ("a.png", "RGBA", {"compress_level": 1}),
        ("a.png", "P", {"compress_level": 1}),
        ("a.tif", "RGB", {}),
        ("a.bmp", "1", {}),
    ],
)
def test_any_format_and_mode_has_a_copy_in_rgb(name, mode, options, tmp_path):
    photograph(1).convert(mode).save(path := tmp_path / name, **options)
    copy = working_copy({"img_path": str(path)})
    assert copy.pixels.shape == (512, 683, 3)
    expected = Image.open(path).convert("RGB").resize((224, 224))
    assert error(np.asarray(Image.fromarray(copy.pixels).resize((224, 224))), expected) < 1


def test_an_image_under_twice_the_copy_keeps_every_pixel(tmp_path):
    photograph(2, 3000, 1023).save(path := tmp_path / "a.jpg")
    assert np.array_equal(working_copy({"img_path": str(path)}).pixels, Image.open(path))


def test_a_copy_is_a_third_finer_than_what_is_made_of_it():
    assert [copy_side(side) for side in (32, 384, 385, 768, 1024)] == [512, 512, 1024, 1024, 2048]


@pytest.mark.parametrize("mode", ["squash", "pad", "crop"])
def test_a_quick_pipeline_gives_nearly_the_pixels_of_a_full_decoding(mode, tmp_path):
    photograph(3, 1371, 1035).save(tmp_path / "a.jpg")  # Its copy's own proportions would round to another size.
    resize = {"type": "Ge2AEResize", "mode": mode, "scale": 302}
    reduced, full = (through(tmp_path, load, resize) for load in (LOAD, FULL))
    assert 0 < error(reduced["img"], full["img"]) < 0.8
    assert reduced["ori_shape"] == full["ori_shape"] == (1035, 1371)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda dataset: dataset,
        lambda dataset: {"type": "RepeatDataset", "times": 2, "dataset": dataset},
        lambda dataset: {
            "type": "RepeatDataset",
            "times": 2,
            "dataset": {"type": "ConcatDataset", "datasets": [dataset]},
        },
    ],
    ids=["plain", "repeated", "nested"],
)
def test_full_decoding_reaches_a_dataset_within_wrappers(wrap, tmp_path):
    photograph(3, 1371, 1035).save(tmp_path / "a.jpg")
    resize = {"type": "Ge2AEResize", "mode": "squash", "scale": 64}
    dataset = dict(type="Ge2AEDataset", labels="none", root=str(tmp_path), split="train", pipeline=[LOAD, resize])
    config = Config({"full_decoding": True, "val_dataloader": {"batch_size": 1, "dataset": wrap(dataset)}})

    launched = DATASETS.build(launch_config(config, train=False).val_dataloader.dataset)

    assert np.array_equal(launched[0]["img"], through(tmp_path, FULL, resize)["img"])


@pytest.mark.parametrize(("area", "side"), [(0.5, 512), (0.2, 1024), (0.02, 2563)])
def test_a_random_crop_is_never_enlarged_from_a_copy(area, side, photo, tmp_path):
    photo.save(tmp_path / "a.jpg")
    crop = {"type": "mmpretrain.RandomResizedCrop", "scale": 224, "crop_ratio_range": (area, 1)}
    steps = [LOAD, {"type": "Ge2AEResize", "mode": "squash"}, crop]
    dataset = Ge2AEDataset("none", str(tmp_path), "train", steps)
    loaded = dataset.pipeline.transforms[0](dataset.get_data_info(0))
    assert min(loaded["img"].shape[:2]) == side
