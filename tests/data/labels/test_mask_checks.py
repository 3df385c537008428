"""What is no class is never scored as one, and the advice in each refusal leads to the right labels."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from ge2ae.data.factory import read_dataset
from ge2ae.data.labels.masks import read_labels
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import LAYOUTS, mask_lists
from tests.helpers.masks import SIDE, disc, scene, write_pairs
from tests.helpers.support import save_image

WRITERS = {name: write for name, (labels, write) in LAYOUTS.items() if labels == "masks"} | {"mask lists": mask_lists}
HOLE = disc(52, 10, 5)
AS_STORED = Advice("If the stored numbers are the classes as they stand")


def with_hole(value, dtype=np.uint8):
    return lambda number: np.where(HOLE, value, scene(number).astype(dtype)).astype(dtype)


def assert_hole_is_ignored(root, options=None):
    dataset = read_dataset("masks", root, options)
    assert len(dataset.classes) == 3
    np.testing.assert_array_equal(read_labels(dataset.train.samples[0], dataset.mask_classes), with_hole(255)(0))


def geotiffs(root, make_mask, no_data=None):
    tags = [] if no_data is None else [(42_113, "s", 0, str(no_data))]
    for path in write_pairs(root, scene, suffix="tif").glob("masks/*/*"):
        tifffile.imwrite(path, make_mask(int(path.stem)), extratags=tags)
    return root


@pytest.mark.parametrize(
    ("value", "dtype", "is_declared"),
    [
        *((value, "uint16", False) for value in (65_535, 255, 32_767, 9_999)),
        (-1, "int8", False),
        (-9_999, "int16", False),
        (2**32 - 1, "uint32", False),
        (-9_999, "float32", False),
        (np.nan, "float32", True),
        (15, "uint8", True),
        (99_999, "int32", True),
    ],
)
def test_a_mark_of_missing_data_is_ignored(value, dtype, is_declared, tmp_path):
    assert_hole_is_ignored(geotiffs(tmp_path, with_hole(value, dtype), value if is_declared else None))
    assert read_dataset("masks", tmp_path, {"ignore_index": 0}).classes == ("1", "2")


def test_65535_is_not_the_white_of_a_mask_that_has_255(tmp_path):
    write_pairs(tmp_path, lambda number: np.where(HOLE, 65_535, 255 * (scene(number) > 0)).astype(np.uint16))
    dataset = read_dataset("masks", tmp_path)
    assert dataset.mask_classes == {0: 0, 255: 1, 65_535: 255}


def test_a_geotiffs_0_is_not_dropped_unasked(tmp_path):
    with pytest.raises(UserError, match=r"GeoTIFF.*ignore_index=none or ignore_index=0"):
        read_dataset("masks", geotiffs(tmp_path, scene, no_data=0))
    assert read_dataset("masks", tmp_path, {"ignore_index": "none"}).classes == ("0", "1", "2")
    assert read_dataset("masks", geotiffs(tmp_path, lambda number: scene(number) % 2, no_data=0)).classes == ("0", "1")


def test_shares_are_no_class_numbers(tmp_path):
    with pytest.raises(UserError, match="does not hold class numbers"):
        read_dataset("masks", geotiffs(tmp_path, with_hole(0.5, "float32")))


@pytest.mark.parametrize("value", [250, 99])
def test_a_doubtful_mark_is_asked_about(value, tmp_path):
    write_pairs(tmp_path, with_hole(value))
    keeping = Advice("may be a class or may mean unlabelled").refusing(read_dataset, "masks", tmp_path)
    dataset = read_dataset("masks", tmp_path, keeping)
    assert dataset.classes == ("0", "1", "2", str(value))
    (option,) = Advice("Mask values:").in_text(dataset.notes)
    assert_hole_is_ignored(tmp_path, {option: value})


def test_values_beyond_the_given_classes(tmp_path):
    options = {"classes": "a,b,c"}
    write_pairs(tmp_path, with_hole(7))
    advice = Advice("say what is unlabelled").refusing(read_dataset, "masks", tmp_path, options)
    assert_hole_is_ignored(tmp_path, options | advice)
    write_pairs(tmp_path, lambda number: (1 + scene(number)) * ~HOLE)
    with pytest.raises(UserError, match="ignore_index=3 or ignore_index=0"):
        read_dataset("masks", tmp_path, options)
    assert_hole_is_ignored(tmp_path, options | {"ignore_index": 0})


def test_stray_pixels_are_no_class(tmp_path):
    write_pairs(tmp_path, lambda number: scene(number) + np.uint8(7) * (disc(2, 2, 1) & (number == 9)))
    options = Advice("are on a few stray pixels").refusing(read_dataset, "masks", tmp_path)
    assert read_dataset("masks", tmp_path, options).classes == ("0", "1", "2")


def test_a_black_and_white_mask_among_class_numbers(tmp_path):
    write_pairs(tmp_path, lambda number: scene(number) if number else HOLE * np.uint8(255))
    options = Advice("If white is an object").refusing(read_dataset, "masks", tmp_path)
    dataset = read_dataset("masks", tmp_path, options)
    assert dataset.mask_classes == {0: 0, 1: 1, 2: 2, 255: 255}
    save_image(tmp_path / "masks/train/0.png", HOLE)
    assert read_dataset("masks", tmp_path).mask_classes == {0: 0, 1: 1, 2: 2}


def test_a_value_with_the_colour_of_another_can_be_kept_apart(tmp_path):
    def with_palette(number):
        mask = Image.fromarray(scene(number) if number else HOLE * np.uint8(3))
        mask.putpalette([0, 0, 0, 9, 0, 0, 0, 9, 0] if number else [0, 0, 0, 1, 1, 1, 2, 2, 2, 9, 0, 0])
        return mask

    dataset = read_dataset("masks", write_pairs(tmp_path, with_palette))
    assert dataset.mask_classes[3] == dataset.mask_classes[1]
    options = Advice("to keep it apart").in_text(dataset.notes)
    assert read_dataset("masks", tmp_path, options).classes == ("0", "1", "2", "3")


def test_a_split_that_counts_from_1_beside_one_that_counts_from_0(tmp_path):
    with pytest.raises(UserError, match="values 0, and the scored masks have 3 instead"):
        read_dataset("masks", write_pairs(tmp_path, lambda number: scene(number) + (number >= 8)))


def through_jpeg(mask):
    Image.fromarray(mask).save(file := io.BytesIO(), "JPEG", quality=90)
    return Image.open(file)


def resized(mask, factor):
    small = Image.fromarray(mask).resize((int(SIDE * factor),) * 2, Image.Resampling.NEAREST)
    return small.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    ("values", "spoil"),
    [
        ((0, 255, 255), through_jpeg),
        ((0, 128, 255), through_jpeg),
        ((0, 255, 255), lambda mask: resized(mask, 4)),
        ((0, 255, 255), lambda mask: resized(mask, 1 / 4)),
        ((0, 3, 6), lambda mask: resized(mask, 1 / 4)),
        ((0, 2, 4), lambda mask: resized(mask, 2)),
    ],
)
def test_smoothed_masks_are_refused_until_they_are_exported_again(values, spoil, tmp_path):
    values = np.array(values, np.uint8)
    with pytest.raises(UserError, match="smoothed or once saved as JPEG") as caught:
        read_dataset("masks", write_pairs(tmp_path, lambda number: spoil(values[scene(number)])))
    assert values[-1] < 255 or "--data-option" not in str(caught.value)
    assert read_dataset("masks", write_pairs(tmp_path, scene)).classes == ("0", "1", "2")


def objects(number, count):
    """Number `count` squares, in an order of their own for each mask."""
    ids = np.random.default_rng(number).permutation(np.append(np.arange(1, count + 1), [0] * (64 - count)))
    return np.kron(ids.reshape(8, 8), np.pad(np.ones((6, 6), int), 1)).astype(np.uint16)


@pytest.mark.parametrize(
    "make_mask",
    [
        lambda number: objects(number, 1 + number % 3),
        lambda number: objects(number, 30 + number % 2 * number),
        lambda number: ndimage.label(objects(number, 4 + number))[0].astype(np.uint16),
        lambda number: (objects(number, 3) + 3 * number) * (objects(number, 3) > 0),
        lambda number: np.where(ids := objects(number, 1 + number % 4), ids + 25_999, 7).astype(np.uint16),
    ],
    ids=["people", "nuclei", "connected components", "one counter", "Cityscapes"],
)
def test_numbers_of_objects_are_no_classes(make_mask, tmp_path):
    options = AS_STORED.refusing(read_dataset, "masks", write_pairs(tmp_path, make_mask))
    with pytest.raises(UserError, match="number objects and not classes"):
        read_dataset("masks", tmp_path)
    values = np.unique([make_mask(number) for number in range(12)])
    assert read_dataset("masks", tmp_path, options).classes == tuple(map(str, values))
    write_pairs(tmp_path, lambda number: make_mask(number) > make_mask(number).min())
    assert read_dataset("masks", tmp_path).classes == ("0", "1")


@pytest.mark.parametrize(
    "make_mask",
    [
        lambda number: sum(disc(32, 32, radius) for radius in (28, 18, 8)[: 1 + number % 3]).astype(np.uint8),
        lambda number: objects(number, 3),
        lambda number: np.where(ids := objects(number, 20), ids % (1 + number % 3) + 1, 0).astype(np.uint8),
    ],
    ids=["an organ and its lesions", "one object of each class", "many objects of each class"],
)
def test_classes_that_count_up_are_no_objects(make_mask, tmp_path):
    assert read_dataset("masks", write_pairs(tmp_path, make_mask)).classes == ("0", "1", "2", "3")


@pytest.mark.parametrize(
    "make_mask",
    [
        lambda number: np.where((ids := objects(0, 32)) == 1 + number, 0, ids),
        lambda number: ndimage.label(objects(number, 5))[0].astype(np.uint16),
        lambda number: np.array([0, 50, 1 + number, 13 + number, 25 + number], np.uint8)[objects(number, 4)],
    ],
    ids=["teeth", "a square for each class", "a sample of many classes"],
)
def test_classes_of_one_object_each_are_read(make_mask, tmp_path):
    values = np.unique([make_mask(number) for number in range(12)])
    assert read_dataset("masks", write_pairs(tmp_path, make_mask)).classes == tuple(map(str, values))


@pytest.mark.parametrize(("options", "label"), [({}, 255), ({"classes": "a,b,c"}, 2), ({"classes": 3}, 2)])
def test_255_beside_another_ignored_value_is_a_class_if_classes_counts_it(options, label, tmp_path):
    dataset = read_dataset("masks", write_pairs(tmp_path, with_hole(255)), {"ignore_index": 0} | options)
    assert dataset.mask_classes == {0: 255, 1: 0, 2: 1, 255: label}


@pytest.mark.parametrize(
    ("layout", "value"),
    [
        *(("mask folders", value) for value in (0, 7, 255)),
        *((layout, 1) for layout in ("mask lists", "voc masks", "ade20k", "pets' trimaps")),
        ("ade20k", 0),
        ("cityscapes", 7),
    ],
)
def test_placeholders_are_refused_in_every_layout(layout, value, tmp_path):
    true = read_dataset("masks", WRITERS[layout](tmp_path), {"hold_out": True})
    for sample in read_dataset("masks", tmp_path).eval.samples:
        save_image(tmp_path / sample["seg_map_path"], np.full((16, 16), value))
    options = Advice("or score a part of the training masks").refusing(read_dataset, "masks", tmp_path)
    dataset = read_dataset("masks", tmp_path, {"hold_out": options["hold_out"]})
    assert (dataset.splits, dataset.mask_classes) == (true.splits, true.mask_classes)


@pytest.mark.parametrize("layout", WRITERS)
def test_an_image_without_a_mask_is_refused_in_every_layout(layout, tmp_path):
    whole = read_dataset("masks", WRITERS[layout](tmp_path))
    mask = tmp_path / whole.eval.samples[1]["seg_map_path"]
    content = mask.read_bytes()
    mask.unlink()
    with pytest.raises(UserError, match=mask.stem.removesuffix("_mask")):
        read_dataset("masks", tmp_path)
    mask.write_bytes(content)
    assert read_dataset("masks", tmp_path).fingerprint == whole.fingerprint


@pytest.mark.parametrize(
    ("layout", "part", "message"),
    [
        ("ade20k", "ADEChallengeData2016/images", "Unpack ADEChallengeData2016.zip"),
        ("cityscapes", "leftImg8bit", "Unpack leftImg8bit_trainvaltest.zip"),
        ("pets' trimaps", "images", "Unpack images.tar.gz"),
    ],
)
def test_missing_images_are_asked_for(layout, part, message, tmp_path):
    root = tmp_path / "data"
    whole = read_dataset("masks", WRITERS[layout](root)).fingerprint
    (root / part).rename(tmp_path / "away")
    with pytest.raises(UserError, match=message):
        read_dataset("masks", root)
    (tmp_path / "away").rename(root / part)
    assert read_dataset("masks", root).fingerprint == whole


@pytest.mark.parametrize(
    ("copy", "message"), [("masks/val/0_mask.png", "has several masks"), ("images/val/0.bmp", "share the mask")]
)
def test_a_second_file_of_one_name_must_go(copy, message, tmp_path):
    whole = read_dataset("masks", WRITERS["mask folders"](tmp_path)).fingerprint
    save_image(tmp_path / copy)
    with pytest.raises(UserError, match=message):
        read_dataset("masks", tmp_path)
    (tmp_path / copy).unlink()
    assert read_dataset("masks", tmp_path).fingerprint == whole
