import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from ge2ae.data.drawing import decode_mask
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.layouts import HEIGHT, WIDTH, with_images, write, yolo
from tests.helpers.readings import named_boxes, split_sizes
from tests.helpers.support import save_distinct

NAMES = "names: [oak, elm]\n"
TRIANGLE = [7, 3, 28, 3, 28, 17]
YOLO_TRIANGLE = "1 0.14 0.1 0.56 0.1 0.56 0.566667\n"


@pytest.mark.parametrize("entry", ["../other/images/val", "{}/other/images/val"])
def test_a_yolo_path_that_exists_is_taken_as_written(entry, tmp_path):
    root, other = yolo(tmp_path / "own"), yolo(tmp_path / "other")
    write(root / "data.yaml", f"train: images/train\nval: {entry.format(tmp_path)}\n{NAMES}")
    assert read_dataset("boxes", root).eval.samples[0]["img_path"] == f"{other}/images/val/0.png"
    write(root / "data.yaml", f"path: {other}\ntrain: images/train\nval: images/val\n{NAMES}")
    assert read_dataset("boxes", root).eval.samples[0]["img_path"] == f"{root}/images/val/0.png"


def test_a_yolo_split_that_is_not_there(tmp_path):
    write(yolo(tmp_path) / "data.yaml", f"train: images/train\nval: valid/images\n{NAMES}")
    with pytest.raises(UserError, match="valid/images, which is not there"):
        read_dataset("boxes", tmp_path)
    write(tmp_path / "data.yaml", f"train: images/train\nval: ../valid/images\ntest: images/val\n{NAMES}")
    dataset = read_dataset("boxes", tmp_path)
    assert dataset.eval.name == "test"
    assert dataset.notes == ("data.yaml names the split 'val', which is not there.",)
    shutil.rmtree(tmp_path / "labels/train")
    with pytest.raises(UserError, match=r"no object to learn in the split 'train'.*labels/train/0\.txt"):
        read_dataset("boxes", tmp_path)


@pytest.mark.parametrize(
    ("images", "labels", "name", "text"),
    [
        ("images/{}", "labels/{}", "data.yaml", f"Train: images/train\nValidation: images/val\n{NAMES}"),
        ("{}/Images", "{}/Labels", "classes.txt", "oak\nelm\n"),
        ("JPEGImages/{}", "labels/{}", "labels/classes.txt", "oak\nelm\n"),
        ("obj_{}_data", "obj_{}_data", "obj.names", "oak\nelm\n"),
    ],
)
def test_yolo_as_labelling_tools_write_it(images, labels, name, text, tmp_path):
    (yolo(tmp_path, images, labels) / "data.yaml").unlink()
    write(tmp_path / name, text)
    for split, count in (("train", 8), ("val", 4)) if name == "obj.names" else ():
        write(tmp_path / f"{split}.txt", "".join(f"data/obj_{split}_data/{n}.png\n" for n in range(count)))
    assert split_sizes(tmp_path) == [8, 4]
    assert read_dataset("boxes", tmp_path).classes == ("oak", "elm")


def test_a_yolo_polygon_is_the_mask_that_coco_draws(tmp_path):
    for split in with_images(tmp_path, "images/{}"):
        write(tmp_path / f"labels/{split}/a.txt", YOLO_TRIANGLE)
    write(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [elm, oak]\n")
    write(tmp_path / "notes.json", '{"categories": []}')
    (found,) = read_dataset("instances", tmp_path).eval.samples[0]["instances"]
    (reference := COCO()).imgs = {1: {"height": HEIGHT, "width": WIDTH}}
    expected = reference.annToMask({"image_id": 1, "segmentation": [TRIANGLE]})
    np.testing.assert_array_equal(decode_mask(found["mask"], (HEIGHT, WIDTH)), expected)
    assert (*found["bbox"], found["area"]) == pytest.approx((7, 3, 28, 17, 147), abs=1e-3)
    assert "mask" not in read_dataset("boxes", tmp_path).eval.samples[0]["instances"][0]


@pytest.mark.parametrize(
    ("images", "labels", "description"),
    [
        ("{}/images", "{}/labels", "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnc: 2"),
        ("images/{}", "labels/{}", "path: C:\\sets\\trees\ntrain: images\\train\nval: [images/val]\ntest:"),
        ("images/{}", "labels/{}", "path: ../datasets/trees\ntrain: train.txt\nval: val.txt"),
        ("{}", "{}", "train: /content/trees/train\nval: /content/trees/val"),
    ],
)
def test_yolos_arrangements(images, labels, description, tmp_path):
    root = yolo(tmp_path / "trees", images, labels)
    for split, count in (("train", 8), ("val", 4)):
        write(root / f"{split}.txt", "".join(f"./images/{split}/{index}.png\n" for index in range(count)))
    write(root / "data.yaml", f"{description}\nnames: [no, 007]\n")
    dataset = read_dataset("boxes", root)
    assert dataset.summary == "8 images (train) and 4 images (val), 2 classes"
    assert dataset.classes == ("no", "007")


def test_yolo_without_a_yaml_a_background_image_and_a_turned_photograph(tmp_path):
    (yolo(tmp_path) / "data.yaml").unlink()
    write(tmp_path / "classes.txt", "oak\nelm\n")
    save_distinct(tmp_path, "images/val/empty.png")
    (exif := Image.Exif())[0x112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "images/val/turned.jpg", exif=exif)
    write(tmp_path / "labels/val/turned.txt", "1 0.5 0.25 1 0.5")
    dataset = read_dataset("boxes", tmp_path)
    assert len(dataset.eval.samples) == 6
    assert named_boxes(dataset)[-1] == ("elm", 0, 0, 20, 20)
    assert dataset.notes[0].startswith("1 images have no label file, and so hold no object: images/val/empty.png")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/val/1.txt", "\n0 6 6 8 8", r"Line 2 of .*val/1\.txt .*not pixels"),
        ("labels/val/1.txt", "2 0.5 0.5 0.1 0.1", "the class 2"),
        ("labels/val/1.txt", "0 0.5 0.5 0.1 0.1 0.93", "has 6 numbers"),
        ("labels/val/1.txt", "oak 0.5 0.5 0.1 0.1", "Write numbers"),
        ("labels/val/1.txt", "0 nan 0.5 0.1 0.1", "Write finite numbers"),
        ("data.yaml", "train: images/train\nval: images/val\nnc: 3\nnames: [a, b]", "2 names, and nc is '3'"),
        ("data.yaml", "train: images/train\nval: images/val\nnames: {1: a, 2: b}", "from 0, with no gaps"),
        ("data.yaml", "train: images/train\nval: gone\nnames: [a, b]", "names gone, which is not there"),
        ("data.yaml", "names: [a", "not valid YOLO YAML"),
        ("other.yaml", "train: images/val\nnames: [a, b]", "labels_from"),
    ],
)
def test_bad_yolo_is_refused_by_its_cause(name, text, message, tmp_path):
    write(yolo(tmp_path) / name, text)
    with pytest.raises(UserError, match=message):
        read_dataset("boxes", tmp_path)
