"""What the lines of YOLO's label files hold, and which names their classes have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.labels.yolo import Line, line_format
from ge2ae.utils.errors import DataError
from tests.helpers.advice import Advice
from tests.helpers.layouts import write, yolo
from tests.helpers.readings import named_boxes, split_sizes
from tests.helpers.support import save_distinct

BOX = "0 0.625 0.625 0.25 0.5"
OAK = ("oak", 8, 6, 12, 14)
PREDICTIONS = Advice("Predictions end in a confidence")


def with_lines(root, text, kpt_shape=None):
    for path in yolo(root).glob("labels/*/*.txt"):
        write(path, text)
    if kpt_shape:
        write(root / "data.yaml", f"{(root / 'data.yaml').read_text()}kpt_shape: {kpt_shape}\n")
    return root


def keypoints(count, *third):
    points = np.random.default_rng(count).uniform((0.5, 0.375), (0.75, 0.875), (count, 2))
    return "".join(f" {number:.6f}" for point in points for number in (*point, *third))


def first_box(root, **options):
    return named_boxes(read_dataset("boxes", root, options))[0]


@pytest.mark.parametrize("has_shape", [True, False])
@pytest.mark.parametrize(("count", "flag"), [(1, ()), (2, ()), (12, ()), (2, (1,)), (4, (2,)), (17, (2,))])
def test_keypoints_are_no_polygons(count, flag, has_shape, tmp_path):
    with_lines(tmp_path, BOX + keypoints(count, *flag), has_shape and [count, 2 + len(flag)])
    assert named_boxes(read_dataset("boxes", tmp_path)) == [OAK] * 4
    with pytest.raises(DataError, match="no segmentation"):
        read_dataset("instances", tmp_path)


def test_a_line_that_fits_both_needs_the_option(tmp_path):
    with_lines(tmp_path, "0 0.5 0.5 0.4375 0.375 0.5 0.375")
    options = Advice("may be a polygon, or a box with keypoints").refusing(read_dataset, "boxes", tmp_path)
    assert first_box(tmp_path, **options) == ("oak", 4.5, 5, 11.5, 11)
    assert first_box(tmp_path, box_format="polygon") == ("oak", 7, 6, 8, 8)
    write(tmp_path / "data.yaml", f"{(tmp_path / 'data.yaml').read_text()}kpt_shape: [1, 2]\n")
    assert first_box(tmp_path) == ("oak", 4.5, 5, 11.5, 11)


def test_a_closed_outline_is_a_polygon_though_it_would_fit_in_such_a_box(tmp_path):
    with_lines(tmp_path, "0 0.375 0.375 0.5 0.375 0.5 0.5 0.375 0.5 0.375 0.375")
    assert first_box(tmp_path) == ("oak", 6, 6, 8, 8)


def test_an_outline_that_crosses_itself_is_a_polygon_if_it_starts_with_no_box(tmp_path):
    with_lines(tmp_path, "0 0.125 0.25 0.75 0.25 0.125 0.5 0.75 0.5")
    assert first_box(tmp_path) == ("oak", 2, 4, 12, 8)


def test_any_dozen_of_cocos_outlines_are_polygons(pack):
    content = json.loads((pack("coco") / "annotations/instances_val2017.json").read_text())
    sizes = {image["id"]: (image["width"], image["height"]) for image in content["images"]}
    outlines = [
        (each["segmentation"][0], sizes[each["image_id"]]) for each in content["annotations"] if not each["iscrowd"]
    ]
    lines = [Line(Path(), 1, 0, (np.reshape(points, (-1, 2)) / size).ravel(), size) for points, size in outlines]
    assert {line_format(lines[start : start + 12], None) for start in range(0, len(lines) - 12, 12)} == {"polygon"}


@pytest.mark.parametrize(
    ("rest", "kpt_shape"),
    [
        (" 0.93", None),
        (" 0.93 1", None),
        (keypoints(17, 0.8), None),
        (keypoints(17, 0.8) + " 0.93", None),
        (keypoints(17, 0.8) + " 0.93", [17, 3]),
        (keypoints(12) + " 0.93", None),
    ],
    ids=["box", "track", "pose", "pose with a confidence", "with kpt_shape", "in two dimensions"],
)
def test_predictions_are_refused_unless_they_are_meant_as_labels(rest, kpt_shape, tmp_path):
    with_lines(tmp_path, BOX + rest, kpt_shape)
    assert first_box(tmp_path, **PREDICTIONS.refusing(read_dataset, "boxes", tmp_path)) == OAK


@pytest.mark.parametrize("options", [{}, {"box_format": "polygon"}])
def test_a_predicted_polygon_is_refused(options, tmp_path):
    with_lines(tmp_path, "0 0.1 0.1 0.6 0.1 0.6 0.6 0.93")
    PREDICTIONS.refusing(read_dataset, "boxes", tmp_path, options)


@pytest.mark.parametrize(
    "text",
    ["0 0,625 0,625 0,25 0,5", "0,0.625,0.625,0.25,0.5", "0, 0.625, 0.625, 0.25, 0.5", f"# oak\n\n{BOX}\r\n{BOX}0 \n"],
)
def test_lines_as_people_and_programs_write_them(text, tmp_path):
    assert named_boxes(read_dataset("boxes", with_lines(tmp_path, text))) == [OAK] * 4


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [("a\n\nc\nd\n", [2], "c"), ("a\n\nc\nd\n\n", [0, 1, 3], "a1d"), ("a\n\nb\n\nc\n", [0, 1, 2], "abc")],
)
def test_a_blank_line_shifts_no_class(names, labels, expected, tmp_path):
    (with_lines(tmp_path, "".join(f"{label} .5 .5 .2 .2\n" for label in labels)) / "data.yaml").unlink()
    write(tmp_path / "classes.txt", names)
    assert "".join(name for name, *_ in named_boxes(read_dataset("boxes", tmp_path))) == expected * 4


def test_the_names_that_labelimg_keeps_in_each_folder_must_agree(tmp_path):
    (with_lines(tmp_path, BOX) / "data.yaml").unlink()
    write(tmp_path / "labels/train/classes.txt", "oak\nelm\n")
    write(tmp_path / "labels/val/classes.txt", "elm\noak\n")
    with pytest.raises(DataError, match="number the classes differently"):
        read_dataset("boxes", tmp_path)
    write(tmp_path / "labels/val/classes.txt", "oak\n")
    assert first_box(tmp_path) == OAK
    assert read_dataset("boxes", tmp_path).classes == ("oak", "elm")


def test_a_scored_folder_without_its_labels_is_refused_unless_it_is_named_for_background(tmp_path):
    save_distinct(yolo(tmp_path), "images/val/day2/0.png")
    with pytest.raises(DataError, match=r"no label file, such as .*labels/val/day2/0\.txt"):
        read_dataset("boxes", tmp_path)
    (tmp_path / "images/val/day2").rename(tmp_path / "images/val/backgrounds")
    assert split_sizes(tmp_path) == [8, 5]


def test_training_images_that_mostly_lack_label_files_are_no_background(tmp_path):
    for path in sorted(yolo(tmp_path).glob("labels/train/*.txt"))[:5]:
        path.unlink()
    with pytest.raises(DataError, match="5 of the 8 images in the split 'train'"):
        read_dataset("boxes", tmp_path, keep_empty=True)
    assert len(read_dataset("boxes", tmp_path, {"unlabelled": "skip"}, keep_empty=True).train.samples) == 3


def test_a_spare_label_file_is_no_lost_image_if_its_image_lies_elsewhere(tmp_path):
    shutil.copy(yolo(tmp_path) / "labels/val/0.txt", tmp_path / "labels/val/extra.txt")
    with pytest.raises(DataError, match=r"1 label files have no image of their name: .*extra\.txt"):
        read_dataset("boxes", tmp_path)
    save_distinct(tmp_path, "images/test/extra.png")
    assert split_sizes(tmp_path) == [8, 4]


def test_a_few_label_files_of_deleted_training_images_are_only_unused(tmp_path):
    for number in range(8, 22):
        write(save_distinct(tmp_path, f"images/train/{number}.png") / f"labels/train/{number}.txt", BOX)
    (yolo(tmp_path) / "images/train/20.png").unlink()
    assert list(audit(read_dataset("boxes", tmp_path)).unused) == ["labels/train/20.txt"]
    (tmp_path / "images/train/21.png").unlink()
    with pytest.raises(DataError, match="2 label files have no image"):
        read_dataset("boxes", tmp_path)
