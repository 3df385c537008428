import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import is_held_out, read_splits
from tests.helpers.advice import Advice
from tests.helpers.label_tables import classes_by, classes_read, scored_numbers, write_set
from tests.helpers.layouts import class_folders
from tests.helpers.support import save_distinct


@pytest.mark.parametrize(
    ("options", "folds", "derived_by"),
    [({}, None, "hold_out"), ({"hold_out": "true"}, None, "hold_out"), ({}, 2, "cross_validation")],
)
def test_a_derived_split_says_so_in_a_field(options, folds, derived_by, tmp_path):
    scored = read_dataset("classes", class_folders(tmp_path) / "train", options, folds).eval
    assert scored.derived_by == derived_by


def test_a_given_split_is_scored_whatever_its_name(tmp_path):
    name = "20% held out of train"
    (class_folders(tmp_path) / "val").rename(tmp_path / name)
    dataset = read_dataset("classes", tmp_path, {"eval_split": name})
    assert not is_held_out(dataset.eval)
    assert all(f"/{name}/" in sample["img_path"] for sample in dataset.eval.samples)


@pytest.mark.parametrize(
    ("others", "scored"),
    [("eval", "eval"), ("Evaluation", "Evaluation"), ("dev test", "dev"), ("dev eval", "dev"), ("dev val", "val")],
)
def test_dev_and_eval_are_splits_to_score(others, scored):
    found = {name: [] for name in ("train", *others.split())}
    assert read_splits(found, DataOptions(), list)[1].name == scored


def test_splits_are_chosen_as_the_refusals_say(tmp_path):
    write_set(tmp_path / "a", "{n}.png", {"all.csv": ("file,label,split", "{n}.png,{dx},{site}")})
    Advice("Name the one to train on with").refusing(classes_read, tmp_path / "a")
    chosen = {"train_split": "berlin", "eval_split": "graz"}
    assert scored_numbers(tmp_path / "a", chosen) == [2, 3, 6, 7, 10, 11]
    save_distinct(write_set(tmp_path / "b", "{split}/{dx}/{n}.png", {}), "testing/nv/20.png")
    Advice("There are the splits").refusing(classes_read, tmp_path / "b")
    assert scored_numbers(tmp_path / "b", {"eval_split": "testing"}) == [20]


def test_a_folder_with_another_label_in_each_split_is_read_if_the_tables_are_named(tmp_path):
    tables = {
        "train.csv": ("file,label", "{dx}/{n}.png,{mel}", range(8)),
        "test.csv": ("file,label", "{dx}/{n}.png,{nv}", range(8, 12)),
    }
    options = Advice("Label both splits alike").refusing(classes_read, write_set(tmp_path, "{dx}/{n}.png", tables))
    assert classes_read(tmp_path, options) == classes_by("{mel}", range(8)) | classes_by("{nv}", range(8, 12))
