import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.data.options import check_dataset_names, options_for
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.label_tables import classes_by, classes_read, scored_numbers, write_set
from tests.helpers.layouts import save_blank
from tests.helpers.readings import relative_samples
from tests.helpers.support import save_distinct, save_image


def test_val_is_preferred_and_another_split_can_be_named(tmp_path):
    save_blank(tmp_path, "train/a/1.png", "train/b/1.png", "val/a/1.png", "test/b/1.png")
    assert read_dataset("classes", tmp_path).eval.name == "val"
    assert read_dataset("classes", tmp_path, {"eval_split": "test"}).eval.name == "test"
    with pytest.raises(UserError, match="test, train, val"):
        read_dataset("classes", tmp_path, {"eval_split": "dev"})


def test_without_splits_a_fifth_of_each_class_is_held_out_and_train_may_be_a_class(tmp_path):
    save_distinct(tmp_path, *(f"bus/{i}.png" for i in range(10)), *(f"train/{i}.png" for i in range(20)))
    dataset, again = read_dataset("classes", tmp_path), read_dataset("classes", tmp_path)
    assert dataset.classes == ("bus", "train")
    assert Counter(sample["gt_label"] for sample in dataset.eval.samples) == {0: 2, 1: 4}
    assert len({*relative_samples(dataset, dataset.train), *relative_samples(dataset, dataset.eval)}) == 30
    assert again.eval == dataset.eval
    assert len(read_dataset("none", tmp_path).train.samples) == 30


def test_the_fingerprint_follows_the_files_and_not_their_place(tmp_path):
    first = save_blank(tmp_path / "first", "train/a/1.png", "train/b/2.png", "val/a/3.png")
    second = shutil.copytree(first, tmp_path / "second")
    assert read_dataset("classes", first).fingerprint == read_dataset("classes", second).fingerprint
    save_image(second / "val/a/3.png", np.zeros((90, 90)))
    assert read_dataset("classes", first).fingerprint != read_dataset("classes", second).fingerprint


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "is empty"),
        (["1.png"], "no layout"),
        (["a/1.png", "a/2.png"], "only the class"),
        (["train/1.png", "val/1.png"], "hardly classes"),
        (["one/a/1.png", "one/b/1.png", "two/a/1.png", "two/b/1.png"], "hardly classes"),
        (["train/a/1.png", "train/b/1.png", "val/c/1.png"], "no training images: c"),
    ],
)
def test_a_wrong_layout_is_named(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_dataset("classes", save_blank(tmp_path, *files))


@pytest.mark.parametrize(
    ("train", "test"), [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test")]
)
def test_other_names_for_splits(tmp_path, train, test):
    save_blank(tmp_path, f"{train}/cat/1.png", f"{train}/dog/2.png", f"{test}/dog/3.png")
    dataset = read_dataset("classes", tmp_path)
    assert dataset.classes == ("cat", "dog")
    assert relative_samples(dataset, dataset.eval) == [(f"{test}/dog/3.png", 1)]
    assert len(read_dataset("none", tmp_path).train.samples) == 2


def test_classes_that_sound_like_splits_are_classes(tmp_path):
    save_blank(
        tmp_path,
        *(f"{name}/{index}.png" for name in ("bullet_train", "test_tube", "train", "valley") for index in "12"),
    )
    assert len(read_dataset("classes", tmp_path).classes) == 4
    assert len(read_dataset("none", tmp_path).train.samples) == 8


def test_an_option_can_name_its_data_set():
    arguments = ["v1.2.eval_split=test", "eval_split=val", "other.classes=3"]
    assert options_for(Path("data/v1.2"), arguments) == {"eval_split": "test"}
    with pytest.raises(UserError, match=r"other\.classes names no dataset"):
        check_dataset_names([Path("data/v1.2")], arguments)


@pytest.mark.parametrize("image", ["{split}/{n}.png", "skin_{split}/{n}.png", "images/{n}.png"])
def test_flat_folders_need_class_folders_or_a_table_and_no_option_is_offered(image, tmp_path):
    with pytest.raises(UserError, match=r"hardly classes\. Sort the images .* or add labels\.csv") as caught:
        classes_read(write_set(tmp_path / "flat", image, {}))
    assert "=" not in str(caught.value).partition("hardly")[2]
    with_table = write_set(tmp_path / "flat", image, {"labels.csv": ("path,label", image + ",{dx}")})
    assert classes_read(with_table) == classes_by("{dx}")
    assert "{split}" not in image or scored_numbers(with_table) == [8, 9, 10, 11]
    assert classes_read(write_set(tmp_path / "sorted", "{split}/{dx}/{n}.png", {})) == classes_by("{dx}")


def test_folders_with_the_same_folders_inside_are_splits_or_classes(tmp_path):
    write_set(tmp_path, "{site} 1/{dx}/{n}.png", {})
    options = Advice("If they are splits with class folders").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, options) == classes_by("{dx}")
    assert scored_numbers(tmp_path, options) == [2, 3, 6, 7, 10, 11]
    Advice("If they are the classes, use train_split=all").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, {"train_split": "all"}) == classes_by("{site} 1")


def test_splits_with_longer_names_are_named_in_their_roles(tmp_path):
    write_set(tmp_path, "skin_{split}/{dx}/{n}.png", {})
    options = Advice("If they are splits with class folders").refusing(classes_read, tmp_path)
    assert scored_numbers(tmp_path, options) == [8, 9, 10, 11]


def test_class_folders_inside_images_are_read_from_there(tmp_path):
    with pytest.raises(UserError, match=f"If {tmp_path}/images holds the class folders, give it"):
        classes_read(write_set(tmp_path, "images/{dx}/{n}.png", {}))
    assert classes_read(tmp_path / "images") == classes_by("{dx}")


def test_a_folder_named_like_a_split_among_classes_is_moved_or_declared_a_class(tmp_path):
    save_distinct(write_set(tmp_path, "{dx}/{n}.png", {}), "test/20.png")
    options = Advice("If every folder is a class").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, options) == classes_by("{dx}") | {20: "test"}
    shutil.rmtree(tmp_path / "test")
    assert classes_read(tmp_path) == classes_by("{dx}")
