"""Each refusal of a damaged or doubled label file says what to do, and doing that gives the right objects."""

import shutil

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError
from tests.helpers.advice import Advice
from tests.helpers.layouts import coco, voc, voc_xml, write, yolo
from tests.helpers.readings import named_boxes

#: What the scored split of each layout's sample holds.
RIGHT = [("oak", 2, 2, 10, 10), ("elm", 2, 2, 10, 10)] * 4
JSON, YAML, LINES, XML = "val/coco.json", "data.yaml", "labels/val/0.txt", "Annotations/val0.xml"
LIST = "ImageSets/Main/val.txt"
BOTH = [(name, 3, 3, 10, 10) for name in ("oak", "elm")]


def replace_in(path, old, new):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("layout", "name", "sound", "faulty", "advice", "followed"),
    [
        (coco, JSON, '"id": 2, "name"', '"id":  1, "name"', "Give each its own", '"id": 2, "name"'),
        (coco, JSON, '"id": 1, "file', '"id":  0, "file', "Give each its own", '"id": 1, "file'),
        (coco, JSON, ', {"id": 2, "name": "elm"}]', "  ]", "category 2, .* Add it", ', {"id": 2, "name": "elm"}]'),
        (coco, JSON, '"id": 3, "file', '"id": 9, "file', "image 3, .* Add it", '"id": 3, "file'),
        (coco, JSON, "[2, 2, 8, 8]", "[2, 2, 8]", "Export it again", "[2.0, 2.0, 8.0, 8.0]"),
        (yolo, YAML, "[oak, elm]", "{1: oak, 2: elm}", "Number them from 0", "{0: oak, 1: elm}"),
        (yolo, YAML, "names", "nc: 3\nnames", "Make them agree", "nc: 2\nnames"),
        (yolo, YAML, "[oak, elm]", "[]", "Write a name for each class", "[oak, elm]"),
        (yolo, YAML, "[oak, elm]", "[oak]", "Name every class", "[oak, elm]"),
        (yolo, YAML, "images/val", "/old/scored", "Give its path from", "./images/val"),
        (yolo, YAML, "[oak, elm]", "[oak, elm", "Mend it", "[oak, elm]"),
        (yolo, LINES, "0 0.375", "oak 0.375", "Write numbers", "0 0.375"),
        (yolo, LINES, "0.5 0.5", "0.50", "a box or a polygon's points", "0.5 0.5"),
        (yolo, LINES, "0.5 0.5", "inf inf", "Write finite numbers", "0.5 0.5"),
        (yolo, LINES, "0.375 0.375 0.5 0.5", "6 6 8 8", "Give shares", ".375 .375 .5 .5"),
        (voc, XML, "<name>oak</name>", "<name/>", "Give it its class", "<name>oak</name>"),
        (voc, XML, "</name>", "</name><difficult>?</difficult>", "Write 0 or 1", "</name><difficult>0</difficult>"),
        (voc, XML, "<xmin>3", "<xmin>3px", "Write a number of pixels", "<xmin>3"),
        (voc, XML, "<annotation>", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>', "Remove its DOCTYPE", "<annotation>"),
        (voc, XML, "</annotation>", "</annot", "Export it again", "</annotation>"),
        (voc, LIST, "val0\n", "gone\nval0\n", "remove the line", "val0\n"),
    ],
)
def test_editing_a_file_as_advised(layout, name, sound, faulty, advice, followed, tmp_path):
    replace_in(layout(tmp_path) / name, sound, faulty)
    with pytest.raises(DataError, match=advice):
        read_dataset("boxes", tmp_path)
    replace_in(tmp_path / name, faulty, followed)
    assert named_boxes(read_dataset("boxes", tmp_path)) == RIGHT


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("Annotations/gone.xml", voc_xml(BOTH, "val0.jpg"), "Remove it"),
        ("Annotations/old/val0.xml", voc_xml(BOTH), "Keep one"),
        ("old/val.txt", "val0", "Keep one"),
    ],
)
def test_removing_a_file_as_advised(name, text, advice, tmp_path):
    (voc(tmp_path) / "ImageSets/Main").rename(tmp_path / "lists")
    write(tmp_path / name, text)
    if "gone" in name:
        shutil.rmtree(tmp_path / "lists")
    with pytest.raises(DataError, match=advice):
        read_dataset("boxes", tmp_path)
    (tmp_path / name).unlink()
    assert set(named_boxes(read_dataset("boxes", tmp_path))) == set(RIGHT)


def test_choosing_among_coco_files(tmp_path):
    write(coco(tmp_path) / "val/old.json", (tmp_path / JSON).read_text().replace("[2, 2, 8, 8]", "[1, 1, 4, 4]"))
    assert "labels_from" in Advice("Remove all but one, or name those").refusing(read_dataset, "boxes", tmp_path)
    assert named_boxes(read_dataset("boxes", tmp_path, {"labels_from": f"train/coco.json,{JSON}"})) == RIGHT
    (tmp_path / "val/old.json").unlink()
    assert named_boxes(read_dataset("boxes", tmp_path)) == RIGHT


def test_choosing_among_yolo_files(tmp_path):
    write(yolo(tmp_path) / "other.yaml", "train: images/val\nnames: [a, b]")
    assert "labels_from" in Advice("has several YOLO files").refusing(read_dataset, "boxes", tmp_path)
    assert named_boxes(read_dataset("boxes", tmp_path, {"labels_from": YAML})) == RIGHT


def test_choosing_among_the_years_of_voc(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        voc(tmp_path / year)
    options = Advice("holds several years of VOC").refusing(read_dataset, "boxes", tmp_path)
    assert options.keys() == {"train_split", "eval_split"}
    both = read_dataset("boxes", tmp_path, {"train_split": "VOC2007/train+VOC2012/train", "eval_split": "VOC2007/val"})
    assert len(both.train.samples) == 16
    assert named_boxes(both) == named_boxes(read_dataset("boxes", tmp_path / "VOC2007")) == RIGHT
