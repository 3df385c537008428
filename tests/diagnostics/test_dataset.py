import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.helpers.support import ge2ae, save_distinct, save_image


def test_check_names_an_image_that_shows_nothing(tmp_path, capsys):
    save_image(save_distinct(tmp_path / "data", "a.png") / "b.png")
    assert ge2ae("check", tmp_path / "data", "--task", "pretrain", "--out", tmp_path / "sheet.png") == 0
    assert "b.png shows nothing" in capsys.readouterr().out


@pytest.fixture
def check(shapes, tmp_path, capsys):
    """A copy of the shapes to spoil, and a call that gives the status and all that was printed."""

    def copy(labels, task):
        root = shutil.copytree(shapes[labels], tmp_path / "data")

        def run(*flags):
            status = ge2ae("check", root, "--task", task, "--out", tmp_path / "sheet.png", *flags)
            return status, "".join(capsys.readouterr())

        return root, run

    return copy


@pytest.mark.parametrize(
    ("labels", "task", "expected"),
    [
        ("none", "pretrain", "16 images (train)"),
        ("classes", "knn", "Images by class: disc: 3; square: 2; star: 2; triangle: 2"),
        ("instances", "mask-rcnn", "Objects by class"),
        ("masks", "upernet", "Ignored: none"),
    ],
)
def test_a_sound_set_is_usable_and_gets_a_sheet(labels, task, expected, check, tmp_path):
    status, printed = check(labels, task)[1]()
    assert status == 0
    assert expected in printed
    assert "Bad" not in printed
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20


def test_unreadable_and_repeated_images(check):
    root, run = check("classes", "finetune")
    (root / "train/disc/0004.png").write_text("no image")
    Image.open(root / "train/star/0003.png").save(root / "val/star/copy.bmp")
    status, printed = run()
    assert status == 0  # Training skips it.
    assert "train/disc/0004.png cannot be read" in printed
    assert f"copy.bmp repeats {root}/train/star/0003.png" in printed
    (root / "val/disc/0004.png").write_bytes((root / "val/disc/0004.png").read_bytes()[:300])
    status, printed = run()
    assert status == 2
    assert "Unreadable images: 2." in printed


def test_bad_boxes_polygons_and_sizes(check):
    root, run = check("instances", "mask-rcnn")
    for split in ("train", "val"):
        coco = json.loads((path := root / split / "instances.json").read_text())
        coco["annotations"][0]["bbox"] = [30, 30, 60, 60]
        coco["annotations"][1]["bbox"] = [5, 5, 0, 4]
        coco["annotations"][2]["segmentation"] = [[1, 1, 5, 5]]
        path.write_text(json.dumps(coco))
    status, printed = run()
    assert status == 0
    assert all(line in printed for line in ("1 boxes in 'val' leave", "Bad polygons: 2.", "1 training objects under a"))
    save_image(root / "val/0007.png")
    status, printed = run()
    assert status == 2
    assert "0007.png is 8×8 once upright, and its annotation is 64×64" in printed


def test_masks_out_of_range_or_of_another_size(check):
    root, run = check("masks", "upernet")
    save_image(root / "masks/val/0002.png", np.full((60, 64), 9))
    status, printed = run("--data-option", "classes=5")
    assert status == 2
    assert f"9, as in {root}/masks/val/0002.png" in printed
    status, printed = run("--data-option", "ignore_index=9")
    assert status == 2
    assert "Ignored: 9" in printed
    assert "0002.png is 64×60" in printed
