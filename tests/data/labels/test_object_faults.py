"""One fault gets one treatment in COCO, YOLO and VOC, and the advice on it leads to the right objects."""

import json
import math
import re

import numpy as np
import pytest
from PIL import Image, ImageOps

from ge2ae.data.drawing import decode_mask
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError
from tests.helpers.advice import Advice
from tests.helpers.layouts import voc, voc_xml, write
from tests.helpers.objects import (
    ELM,
    HEIGHT,
    OAK,
    OBJECT_LAYOUTS,
    WIDTH,
    edit_annotations,
    objects_by_image,
    read_objects,
    save_photo,
    write_objects,
)
from tests.helpers.readings import split_sizes

every_layout = pytest.mark.parametrize("layout", OBJECT_LAYOUTS)
OUTSIDE = Advice("lie well outside their images")
NO_FILE = Advice("If they were never labelled, leave them out")
TURNED = Advice("If its objects were drawn on the photograph as viewers show it")


def scored(root, **options):
    return list(objects_by_image(read_objects(root, **options)).values())


@every_layout
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([OAK, OAK, ("elm", *OAK[1:])], [OAK, ("elm", *OAK[1:])]),
        ([("oak", 30, 16, 10, 4)], [OAK]),
        ([OAK, ("oak", 70, -6, 90, 10)], [OAK, ("oak", 70, 0, 80, 10)]),
        ([OAK, ("oak", 20, 20, 20, 30), ("oak", 84, 4, 90, 10)], [OAK]),
    ],
    ids=["repeated", "dragged backwards", "sticks out", "encloses nothing"],
)
def test_a_fault_with_one_reading_is_mended(layout, written, expected, tmp_path):
    assert scored(write_objects(tmp_path, layout, val=[written])) == [expected]


def test_cocos_own_images_keep_their_objects_as_published(tmp_path):
    for path in write_objects(tmp_path, "coco", val=[[OAK, OAK]]).glob("*/coco.json"):
        write(
            path, path.read_text().replace('"file_name"', '"coco_url": "http://images.cocodataset.org/a", "file_name"')
        )
    assert scored(tmp_path) == [[OAK, OAK]]


@every_layout
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (("oak", math.nan, 4, 30, 16), "nan|bbox"),
        (("oak", 0.1, 0.2, 0.5, 0.6), "in shares of its sides"),
        (("oak", 800, 160, 2400, 640), "outside"),
    ],
)
def test_a_box_in_other_units_is_refused_until_it_is_mended(layout, split, fault, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_objects(write_objects(tmp_path, layout, **{split: [[OAK], [fault]]}))
    assert scored(write_objects(tmp_path, layout, **{split: [[OAK], [OAK]]})) == [[OAK]] * 2


@every_layout
def test_a_lost_image_is_refused_until_it_is_restored(layout, tmp_path):
    (write_objects(tmp_path, layout) / "val/1.jpg").unlink()
    with pytest.raises(DataError, match=r"1\.(txt|xml)|1\.jpg"):
        read_objects(tmp_path)
    save_photo(tmp_path / "val/1.jpg")
    assert scored(tmp_path) == [[OAK]] * 2


@every_layout
def test_many_boxes_outside_are_refused_and_may_be_clipped(layout, tmp_path):
    write_objects(tmp_path, layout, val=[[("oak", 50, 20, 100, 50)]] * 3)
    with pytest.raises(DataError) as refusal:
        read_objects(tmp_path)
    options = Advice("If the boxes are right, clip them").in_text(re.sub(r".*(?=If the boxes)", "", str(refusal.value)))
    assert scored(tmp_path, **options) == [[("oak", 50, 20, 80, 40)]] * 3


@pytest.mark.parametrize(
    "written",
    [
        {"bbox": [40, 20, 60, 36], "area": 320},
        {"bbox": [40, 20, 60, 36], "segmentation": [[40, 20, 60, 20, 60, 36]]},
        {"bbox": [50, 28, 20, 16], "segmentation": [[40, 20, 60, 20, 60, 36]]},
    ],
)
def test_an_area_or_a_polygon_shows_what_a_coco_box_is(written, tmp_path):
    assert scored(edit_annotations(write_objects(tmp_path, "coco"), **written)) == [[("oak", *ELM[1:])]] * 2


def test_areas_that_were_computed_as_if_from_corners_move_no_box(tmp_path):
    expected = [[("oak", 4, 2, 24, 12)], [("oak", 40, 20, 60, 30)], [("oak", 50, 24, 60, 36)]]
    path = write_objects(tmp_path, "coco", val=expected) / "val/coco.json"
    content = json.loads(path.read_text())
    for each in content["annotations"]:
        left, top, width, height = each["bbox"]
        each["area"] = (width - left) * (height - top)
    write(path, json.dumps(content))
    assert scored(tmp_path) == expected


@every_layout
def test_a_sliver_in_the_corner_of_a_tile_is_in_pixels(layout, tmp_path):
    sliver = [("oak", 0, 0, 1.5, 1.5)]
    assert scored(write_objects(tmp_path, layout, val=[sliver, *[[OAK]] * 9]))[0] == sliver
    with pytest.raises(DataError, match="in shares of its sides"):
        read_objects(write_objects(tmp_path, layout, val=[sliver] * 10))


def test_corners_in_coco_without_such_evidence_need_the_option(tmp_path):
    edit_annotations(write_objects(tmp_path, "coco"), bbox=ELM[1:])
    options = OUTSIDE.refusing(read_objects, tmp_path)
    assert scored(tmp_path, **options) == [[("oak", *ELM[1:])]] * 2


@pytest.mark.parametrize("layout", ["coco", "voc"])  # YOLO states no size.
def test_a_resized_image_is_refused_before_a_run_starts(layout, tmp_path):
    Image.new("RGB", (40, 20)).save(write_objects(tmp_path, layout) / "val/1.jpg")
    with pytest.raises(DataError, match=r"1\.jpg is 40×20 once upright, and its annotation is 80×40"):
        read_objects(tmp_path)
    save_photo(tmp_path / "val/1.jpg")
    assert scored(tmp_path) == [[OAK]] * 2


def upright_pixels(box, orientation):
    """Paint a box on the stored image, and let Pillow turn that."""
    image = Image.new("L", (WIDTH, HEIGHT))
    image.paste(1, box)
    image.getexif()[0x112] = orientation
    return ImageOps.exif_transpose(image)


@every_layout
@pytest.mark.parametrize("orientation", range(2, 9))
def test_objects_drawn_on_the_stored_pixels_turn_with_them(layout, orientation, tmp_path):
    write_objects(tmp_path, layout, orientation, train=[[OAK, ELM]], val=[[OAK]])
    is_evident = layout != "yolo" and orientation > 4  # The elm would lie outside the upright image.
    dataset = read_objects(tmp_path, **({} if is_evident else {"exif": "stored"}))
    expected = upright_pixels(OAK[1:], orientation)
    assert objects_by_image(dataset) == {"0": [("oak", *expected.getbbox())]}
    assert (dataset.eval.samples[0]["width"], dataset.eval.samples[0]["height"]) == expected.size


@pytest.mark.parametrize(
    "mask", [[[10, 4, 30, 4, 30, 16, 10, 16]], {"size": [40, 80], "counts": [404, *[12, 28] * 19, 12, 2024]}]
)
def test_masks_turn_too(mask, tmp_path):
    edit_annotations(write_objects(tmp_path, "coco", 6, train=[[OAK]]), segmentation=mask)
    (found,) = read_objects(tmp_path, "instances", exif="stored").eval.samples[0]["instances"]
    np.testing.assert_array_equal(decode_mask(found["mask"], (WIDTH, HEIGHT)), upright_pixels(OAK[1:], 6))


@pytest.mark.parametrize("layout", ["coco", "voc"])
def test_objects_drawn_upright_stay_though_the_stored_size_is_stated(layout, tmp_path):
    write_objects(tmp_path, layout, 6, train=[[OAK]])
    assert scored(tmp_path, **TURNED.refusing(read_objects, tmp_path)) == [[OAK]] * 2
    write_objects(tmp_path, layout, 6, train=[[("oak", 10, 50, 30, 70)]])  # That fits only the upright image.
    assert scored(tmp_path) == [[OAK]] * 2


@every_layout
def test_scored_classes_that_are_never_learnt(layout, tmp_path):
    ash = ("ash", *OAK[1:])
    write_objects(tmp_path, layout, val=[[ash]] * 4)
    options = Advice("scored though they are never learnt").refusing(read_objects, tmp_path)
    assert scored(tmp_path, **options) == [[ash]] * 4
    assert scored(write_objects(tmp_path, layout, val=[[OAK]] * 4)) == [[OAK]] * 4


@every_layout
def test_one_object_of_a_class_that_the_training_labels_do_not_name(layout, tmp_path):
    write_objects(tmp_path, layout, val=[[OAK, ("ash", *ELM[1:])], [OAK]])
    if layout == "coco":
        content = json.loads((path := tmp_path / "train/coco.json").read_text())
        write(path, json.dumps(content | {"categories": content["categories"][:2]}))
    elif layout == "yolo":
        write(tmp_path / "data.yaml", "train: train\nval: val\nnames: [oak, elm]")
    with pytest.raises(DataError, match=r"training lacks: ash|has the class 2"):
        read_objects(tmp_path)
    if layout == "yolo":
        write(tmp_path / "data.yaml", "train: train\nval: val\nnames: [oak, elm, ash]")
    assert scored(tmp_path, classes="oak,elm,ash") == [[OAK, ("ash", *ELM[1:])], [OAK]]


@every_layout
def test_classes_that_differ_only_in_case(layout, tmp_path):
    capital = ("Oak", *ELM[1:])
    write_objects(tmp_path, layout, train=[[OAK, capital, ELM]], val=[[OAK, capital]])
    options = Advice("these classes differ only in case").refusing(read_objects, tmp_path)
    assert scored(tmp_path, **options) == [[OAK, ("oak", *ELM[1:])]]
    assert scored(tmp_path, classes="oak,Oak,elm") == [[OAK, capital]]


@every_layout
def test_a_scored_split_that_is_mostly_unlabelled(layout, tmp_path):
    write_objects(tmp_path, layout, val=[[OAK], *[None] * 5])
    dataset = read_objects(tmp_path, **NO_FILE.refusing(read_objects, tmp_path))
    assert objects_by_image(dataset) == {"0": [OAK]}
    assert Advice("(set by --data-option unlabelled=empty|skip)").in_text(dataset.notes)
    assert scored(tmp_path, unlabelled="empty") == [[OAK], *[[]] * 5]


@every_layout
def test_empty_annotations_are_negatives_unless_only_the_scored_split_is_full_of_them(layout, tmp_path):
    mostly_empty = [[OAK], *[[]] * 5]
    assert scored(write_objects(tmp_path / "both", layout, train=mostly_empty, val=mostly_empty)) == mostly_empty
    for name, splits in {"val": {"val": mostly_empty}, "all": {"train": mostly_empty, "val": None}}.items():
        with pytest.raises(DataError, match=r"5 of the 6 images .* labelling is not finished"):
            read_objects(write_objects(tmp_path / name, layout, **splits))
    assert scored(tmp_path / "val", unlabelled="skip") == [[OAK]]


@every_layout
def test_data_that_is_mostly_background_can_be_held_out_too(layout, tmp_path):
    write_objects(tmp_path, layout, train=[[OAK]] * 5 + [[]] * 6, val=[[OAK]])
    assert scored(tmp_path, hold_out=True) == [[OAK]]


@every_layout
def test_a_split_without_any_label_is_never_scored(layout, tmp_path):
    empty = [[]] * 3 if layout == "voc" else [None] * 3
    withheld = read_objects(write_objects(tmp_path / "test", layout, val=None, test=empty))
    root = write_objects(tmp_path / "val", layout, val=empty)
    advised = read_objects(root, **Advice("There is no object to score").refusing(read_objects, root))
    for dataset in (withheld, advised):
        assert dataset.summary == "5 images (train) and 1 images (20% held out of train), 2 classes"
        assert list(objects_by_image(dataset).values()) == [[OAK, ELM]]
    with pytest.raises(DataError, match="no object to score"):
        read_objects(tmp_path / "test", eval_split="test")
    with pytest.raises(DataError, match="no object to learn"):
        read_objects(write_objects(tmp_path / "train", layout, train=empty))


@every_layout
def test_placeholder_boxes_are_not_scored(layout, tmp_path):
    varied = [[("oak", left, 4, 30, 16)] for left in range(10)]
    write_objects(tmp_path, layout, train=varied, val=None, test=[[OAK]] * 5)
    options = Advice("have the very same boxes").refusing(read_objects, tmp_path)
    held = scored(tmp_path, hold_out=options["hold_out"])
    assert len(held) == 2
    assert all(image in varied for image in held)
    assert scored(tmp_path, eval_split=options["eval_split"]) == [[OAK]] * 5


def test_a_coco_test_file_may_have_no_annotations_at_all(tmp_path):
    path = write_objects(tmp_path, "coco", val=None, test=[None]) / "test/coco.json"
    write(path, json.dumps({"images": json.loads(path.read_text())["images"]}))
    assert read_objects(tmp_path).eval.name == "20% held out of train"


def test_a_voc_image_without_xml_is_left_out_unless_it_is_said_to_be_empty(tmp_path):
    write_objects(tmp_path / "loose", "voc", train=[[OAK], None, None])
    assert objects_by_image(read_objects(tmp_path / "loose"), "train") == {"0": [OAK]}
    assert objects_by_image(read_objects(tmp_path / "loose", unlabelled="empty"), "train") == {
        "0": [OAK],
        "1": [],
        "2": [],
    }

    (voc(listed := tmp_path / "listed") / "Annotations/val1.xml").unlink()
    assert split_sizes(listed, **NO_FILE.refusing(read_dataset, "boxes", listed)) == [8, 3]
    assert split_sizes(listed, unlabelled="empty") == [8, 4]
    write(listed / "Annotations/val1.xml", voc_xml([("oak", 1, 1, 5, 5)]))
    assert split_sizes(listed) == [8, 4]


@pytest.mark.parametrize(("field", "cure"), [("iscrowd", "Set iscrowd to 0"), ("ignore", "Remove the marks")])
def test_a_split_whose_objects_are_all_ignored(field, cure, tmp_path):
    with pytest.raises(DataError, match=cure):
        read_objects(edit_annotations(write_objects(tmp_path, "coco"), **{field: 1}))
    assert scored(edit_annotations(tmp_path, **{field: 0})) == [[OAK]] * 2
