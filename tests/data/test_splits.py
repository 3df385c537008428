import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import is_held_out, read_splits
from tests.helpers.layouts import class_folders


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
