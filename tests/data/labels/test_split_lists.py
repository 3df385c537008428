"""One folder of images and one of masks, with lists for the splits."""

import json
import shutil
from pathlib import Path

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import COUNTS, mask_lists, write
from tests.helpers.readings import split_sizes

NAMES = {split: [f"{split}{index}" for index in range(count)] for split, count in COUNTS.items()}


def lines(pattern, split):
    return "".join(pattern.format(name, split=split, row=row) for row, name in enumerate(NAMES[split]))


def for_each_split(path, pattern, header=""):
    return {path.format(split): header + lines(pattern, split) for split in NAMES}


@pytest.mark.parametrize(
    "files",
    [
        for_each_split("{}.txt", "{}.jpg\r\n", "\ufeff# Made in May\r\n"),
        for_each_split("splits/{}.txt", "C:\\data\\images\\{}.jpg\n\n"),
        for_each_split("ImageSets/Segmentation/{}.txt", "{}\n"),
        for_each_split("{}_list.txt", "images/{0}.jpg masks/{0}.png\n"),
        for_each_split("{}.lst", "masks/{0}.png\timages/{0}.jpg\n"),
        for_each_split("{}.csv", "{row};masks/{0}.png;images/{0}.jpg\n", "Our scans\n;Mask;Image path\n"),
        {"split.csv": "name,Split\n" + lines("{},{split}\n", "train") + lines("{},Val.\n", "val")},
        {"splits.json": json.dumps(NAMES)},
        {"val.txt": lines("{}\n", "val")},
        {"trainval.txt": lines("{}\n", "train"), "val.txt": "train0", "test.txt": lines("{}\n", "val")},
    ],
)
def test_lists_divide_the_folder(files, tmp_path):
    for path in mask_lists(tmp_path).glob("*.txt"):
        path.unlink()
    for name, text in files.items():
        write(tmp_path / name, text)
    dataset = read_dataset("masks", tmp_path)
    for split, names in zip(dataset.splits, NAMES.values(), strict=True):
        assert split.samples == [
            {"img_path": f"{tmp_path}/images/{name}.jpg", "seg_map_path": f"{tmp_path}/masks/{name}.png"}
            for name in names
        ]
    assert set(audit(dataset).unused) <= {"val.txt"}
    assert [Path(path).stem for path in read_dataset("none", tmp_path).paths["img_path"]] == NAMES["train"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("images/val1.jpg", r"Line 2 of .*val\.txt lists val1"), ("masks/val1.png", "has no mask.* from its list")],
)
def test_a_listed_image_needs_its_files(name, message, tmp_path):
    (mask_lists(tmp_path) / name).unlink()
    with pytest.raises(UserError, match=message):
        read_dataset("masks", tmp_path)
    write(tmp_path / "val.txt", "val0\nval2\nval3")
    assert split_sizes(tmp_path, "masks") == [8, 3]


def test_a_table_of_run_lengths_leaves_out_no_image(tmp_path):
    for path in mask_lists(tmp_path).glob("*.txt"):
        path.unlink()
    write(tmp_path / "train.csv", "ImageId,ClassId,EncodedPixels\n" + lines("{}.jpg,1,3 5 19 5\n", "train"))
    assert sum(split_sizes(tmp_path, "masks")) == 12
    write(tmp_path / "val.csv", "ImageId,ClassId,EncodedPixels\n" + lines("{}.jpg,1,3 5 19 5\n", "val"))
    assert split_sizes(tmp_path, "masks") == [8, 4]


def test_two_lists_of_a_split_must_agree(tmp_path):
    write(mask_lists(tmp_path) / "splits/val.txt", "val0\nval1")
    with pytest.raises(UserError, match="both list the split 'val'"):
        read_dataset("masks", tmp_path)
    (tmp_path / "val.txt").unlink()
    assert split_sizes(tmp_path, "masks") == [8, 2]


def test_a_test_list_without_masks_is_not_scored(tmp_path):
    (mask_lists(tmp_path) / "val.txt").rename(tmp_path / "test.txt")
    for path in tmp_path.glob("masks/val*"):
        path.unlink()
    dataset = read_dataset("masks", tmp_path)
    assert sorted(Path(path).stem for path in dataset.paths["img_path"]) == NAMES["train"]
    assert "test.txt" in audit(dataset).unused


def test_the_masks_may_lie_in_a_subfolder_or_wherever_labels_from_says(tmp_path):
    (mask_lists(tmp_path) / "annotations").mkdir()
    (tmp_path / "masks").rename(tmp_path / "annotations/coarse")
    assert split_sizes(tmp_path, "masks") == [8, 4]
    shutil.copytree(tmp_path / "annotations/coarse", tmp_path / "annotations/fine")
    options = Advice("Name the right folder").refusing(read_dataset, "masks", tmp_path)
    shutil.copytree(tmp_path / "annotations/coarse", tmp_path / "truth")
    for folder, chosen in (("coarse", options["labels_from"]), ("fine", "annotations/fine"), ("truth", "truth")):
        dataset = read_dataset("masks", tmp_path, {"labels_from": chosen})
        assert [Path(path).parent.name for path in dataset.paths["seg_map_path"]] == [folder] * 12
