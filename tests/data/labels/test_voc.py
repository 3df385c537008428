"""Where archives put VOC's folders and lists, and which images then train and score."""

import shutil

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.layouts import voc, write
from tests.helpers.readings import split_sizes
from tests.helpers.support import save_distinct


@pytest.mark.parametrize("inner", ["cells", "VOCtrainval_06-Nov-2007/VOCdevkit/VOC2007"])
def test_voc_keeps_its_splits_inside_an_archives_folders(inner, tmp_path):
    write(voc(tmp_path / inner) / "ImageSets/Main/oak_val.txt", "val0  1\n")
    assert split_sizes(tmp_path) == [8, 4]
    assert split_sizes(tmp_path, "none") == [8]
    save_distinct(tmp_path, "photos/a.png")
    assert split_sizes(tmp_path) == [8, 4]
    assert split_sizes(tmp_path, "none") == [13]


def test_vocs_test_images_may_be_unpacked_apart(tmp_path):
    learnt, scored = (voc(tmp_path / f"{name}/VOCdevkit/VOC2007/") for name in ("VOCtrainval", "VOCtest"))
    with pytest.raises(UserError, match=r"several years.*VOCtest/VOCdevkit/VOC2007/train"):
        read_dataset("boxes", tmp_path)
    assert split_sizes(tmp_path, train_split="VOCtest/VOCdevkit/VOC2007/train") == [8, 4]
    (scored / "ImageSets/Main/train.txt").unlink()
    (scored / "ImageSets/Main/val.txt").rename(scored / "ImageSets/Main/test.txt")
    dataset = read_dataset("boxes", tmp_path, {"train_split": "train,val", "eval_split": "test"})
    assert [{sample["img_path"].rsplit("/", 2)[0] for sample in split.samples} for split in dataset.splits] == [
        {str(learnt)},
        {str(scored)},
    ]
    assert len(dataset.train.samples) == 12


@pytest.mark.parametrize("folder", ["ImageSets", ".", "splits"])
def test_vocs_lists_count_wherever_they_lie(folder, tmp_path):
    for path in (voc(tmp_path) / "ImageSets/Main").iterdir():
        write(tmp_path / folder / path.name, path.read_text())
    shutil.rmtree(tmp_path / "ImageSets/Main")
    assert split_sizes(tmp_path) == [8, 4]
    write(tmp_path / folder / "val.txt", "gone\n")
    with pytest.raises(UserError, match=r"val\.txt lists 'gone', which has no XML"):
        read_dataset("boxes", tmp_path)


def test_vocs_years_and_trainval(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        lists = voc(tmp_path / "VOCdevkit" / year) / "ImageSets/Main"
        (lists / "train.txt").rename(lists / "trainval.txt")
        (lists / "val.txt").rename(lists / "test.txt")
        write(lists / "oak_test.txt", "val0  1\n")
    assert read_dataset("boxes", tmp_path / "VOCdevkit/VOC2007").summary.startswith(
        "8 images (train) and 4 images (test)"
    )
    with pytest.raises(UserError, match=r"several years.*VOC2007/test"):
        read_dataset("boxes", tmp_path)
    options = {"train_split": "VOC2007/trainval+VOC2012/trainval", "eval_split": "VOC2007/test"}
    assert [len(split.samples) for split in read_dataset("boxes", tmp_path, options).splits] == [16, 4]
