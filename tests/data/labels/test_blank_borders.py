"""A 0 that lies only where the images hold no data is ambiguous, and a dark background is not."""

import numpy as np
import pytest
from PIL import Image

from ge2ae.data.factory import read_dataset
from ge2ae.data.labels.masks import read_labels
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import write
from tests.helpers.masks import SIDE, disc, scene, write_pairs
from tests.helpers.support import noise

BLANK = Advice("lies only on blank borders")
ROWS, COLUMNS = np.mgrid[:SIDE, :SIDE]
#: Where the image of each number holds data.
SHAPES = {
    "band": lambda number: 8 * (number % 2) <= COLUMNS,
    "letterbox": lambda number: abs(ROWS - 31.5) < 21,
    "frame": lambda number: (abs(ROWS - 31.5) < 27) & (abs(COLUMNS - 31.5) < 27),
    "rotated": lambda number: np.asarray(Image.new("1", (SIDE, SIDE), 1).rotate(20 + 3 * number)),
    "rotated whole": lambda number: abs(ROWS - 31.5) + abs(COLUMNS - 31.5) < 32,
    "coast": lambda number: 12 + 6 * np.sin(ROWS / 5 + number) < COLUMNS,
}


def tiles(root, shape="band", fill=0, recode=lambda mask: mask, **jpeg):
    def image(number):
        has_data = SHAPES[shape](number)[..., None]
        pixels = noise(number, SIDE)
        if fill == "clear":
            return np.dstack([pixels, has_data * np.uint8(255)])
        if fill == "12 bits":
            return (pixels[..., 0] * np.uint16(16) + 15) * has_data[..., 0]
        return np.where(has_data, pixels, np.uint8(fill))

    return write_pairs(root, lambda number: recode((1 + scene(number)) * SHAPES[shape](number)), image, **jpeg)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"shape": shape} for shape in SHAPES),
        *({"fill": fill} for fill in (255, 114, "clear", "12 bits")),
        {"quality": 75},
        {"shape": "rotated", "quality": 75},
        {"shape": "letterbox", "fill": 255, "quality": 75},
    ],
    ids=str,
)
def test_0_on_blank_borders_is_refused_and_both_answers_work(arguments, tmp_path):
    options = BLANK.refusing(read_dataset, "masks", tiles(tmp_path, **arguments))
    dataset = read_dataset("masks", tmp_path, options)
    assert dataset.classes == ("1", "2", "3")
    sample = dataset.train.samples[1]
    expected = np.where(SHAPES[arguments.get("shape", "band")](1), scene(1), 255)
    np.testing.assert_array_equal(read_labels(sample, dataset.mask_classes), expected)
    assert read_dataset("masks", tmp_path, {"ignore_index": "none"}).classes == ("0", "1", "2", "3")


def test_neither_answer_makes_255_a_class(tmp_path):
    tiles(tmp_path, recode=lambda mask: np.where(disc(50, 10, 4), np.uint8(255), mask))
    with pytest.raises(UserError, match=r"ignore_index=0,255\. .*ignore_index=255\."):
        read_dataset("masks", tmp_path)
    for answer, count in (("0,255", 3), ("0", 3), ("255", 4)):
        assert len(read_dataset("masks", tmp_path, {"ignore_index": answer}).classes) == count


def test_black_in_masks_of_colours_is_asked_about_too(tmp_path):
    colours = np.array([(0, 0, 0), (200, 0, 0), (0, 200, 0), (0, 0, 200)], np.uint8)
    tiles(tmp_path, recode=colours.__getitem__)
    write(tmp_path / "class_dict.csv", "town,200,0,0\nwood,0,200,0\nlake,0,0,200\nunknown,0,0,0")
    options = BLANK.refusing(read_dataset, "masks", tmp_path)
    assert read_dataset("masks", tmp_path, options).classes == ("town", "wood", "lake")


def test_the_row_of_a_table_is_not_taken_for_a_palettes_number(tmp_path):
    def with_palette(mask):
        image = Image.fromarray(np.where(disc(50, 10, 4), np.uint8(4), mask))
        image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200, 9, 9, 9])
        return image

    tiles(tmp_path, recode=with_palette)
    write(tmp_path / "class_dict.csv", "void,9,9,9\ntown,200,0,0\nwood,0,200,0\nlake,0,0,200\nunknown,0,0,0")
    options = Advice("with either").refusing(read_dataset, "masks", tmp_path)
    assert read_dataset("masks", tmp_path, options).classes == ("town", "wood", "lake")


def brain(number):
    return sum(disc(32, 32, radius - number // 4) for radius in (29, 20, 10)).astype(np.uint8)


@pytest.mark.parametrize(
    ("make_mask", "is_lit"),
    [
        (scene, scene),
        (brain, brain),
        (scene, lambda number: disc(32, 32, 31)),
        (scene, SHAPES["letterbox"]),
        (lambda number: SHAPES["letterbox"](number).astype(np.uint8), SHAPES["letterbox"]),
        (lambda number: (1 + scene(number)) * SHAPES["band"](number), lambda number: ROWS >= 0),
    ],
    ids=["cells", "MRI", "CT", "background and border", "two classes", "a class at the edge"],
)
def test_a_background_stays_a_class(make_mask, is_lit, tmp_path):
    write_pairs(tmp_path, make_mask, lambda number: noise(number, SIDE) * (is_lit(number) > 0)[..., None])
    assert read_dataset("masks", tmp_path).classes[0] == "0"


def test_a_dark_sky_is_not_blank(tmp_path):
    def image(number):
        return np.where(SHAPES["coast"](number)[..., None], noise(number, SIDE), noise(number, SIDE) // 10)

    write_pairs(tmp_path, lambda number: (1 + scene(number)) * SHAPES["coast"](number), image)
    assert read_dataset("masks", tmp_path).classes[0] == "0"
