from pathlib import Path

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.support import save_distinct


def folders_and_list(root, folders, lines):
    save_distinct(root, *(f"train/{name}/0.png" for name in folders), *(f"val/{name}" for name in lines))
    (root / "meta").mkdir(exist_ok=True)
    (root / "meta/val.txt").write_text("".join(f"{name} {label}\n" for name, label in lines.items()))
    return root


def label_of_folders(root, **options):
    samples = read_dataset("classes", root, options).train.samples
    return {Path(sample["img_path"]).parent.name: sample["gt_label"] for sample in samples}


@pytest.mark.parametrize("numbers", [range(12), range(1, 13), range(1, 4)])
def test_numbered_folders_have_their_own_numbers(numbers, tmp_path):
    folders_and_list(tmp_path, numbers, {f"{number}.png": number for number in numbers})
    assert label_of_folders(tmp_path) == {str(number): number for number in numbers}


def test_numbered_folders_that_the_list_does_not_follow_are_refused(tmp_path):
    folders_and_list(tmp_path, range(1, 13), {f"{number}.png": number for number in range(12)})
    with pytest.raises(UserError, match="and its list is not"):
        read_dataset("classes", tmp_path)
    assert label_of_folders(tmp_path, classes=",".join(map(str, range(1, 13))))["10"] == 9


def test_named_folders_follow_the_names_then_the_lists_paths_and_last_their_order(tmp_path):
    flat = folders_and_list(tmp_path / "flat", ["cat", "dog"], {"a.png": 0, "b.png": 1})
    assert label_of_folders(flat) == {"cat": 0, "dog": 1}
    assert "in sorted order" in read_dataset("classes", flat).notes[0]
    (flat / "meta/classes.txt").write_text("dog\ncat\n")
    assert label_of_folders(flat) == {"cat": 1, "dog": 0}
    nested = folders_and_list(tmp_path / "nested", ["cat", "dog"], {"cat/a.png": 1, "dog/b.png": 0})
    assert label_of_folders(nested) == {"cat": 1, "dog": 0}


@pytest.mark.parametrize(
    ("val", "message"),
    [("cat/0.png 1\ndog/0.png 0", "'cat' has the label 0 in 'train'"), ("a.png 1\nb.png 2", "no training images: 2")],
)
def test_two_lists_that_number_their_classes_differently_are_refused(val, message, tmp_path):
    folders_and_list(tmp_path, ["cat", "dog"], dict(map(str.split, val.splitlines())))
    (tmp_path / "meta/train.txt").write_text("cat/0.png 0\ndog/0.png 1")
    with pytest.raises(UserError, match=message):
        read_dataset("classes", tmp_path)


def test_a_list_that_counts_from_one_needs_the_names_of_its_numbers(tmp_path):
    folders_and_list(tmp_path, ["cat", "dog"], {"a.png": 1, "b.png": 2})
    Advice("Name the classes in the order of their numbers").refusing(label_of_folders, tmp_path)
    with pytest.raises(UserError, match="Name every number from 0"):
        label_of_folders(tmp_path, classes="cat,dog")
    assert label_of_folders(tmp_path, classes="unused,cat,dog") == {"cat": 1, "dog": 2}


def test_a_class_that_is_only_scored_is_kept_if_the_lists_are_named(tmp_path):
    folders_and_list(tmp_path, ["cat", "dog"], {"a.png": 1, "b.png": 2})
    (tmp_path / "meta/train.txt").write_text("cat/0.png 0\ndog/0.png 1")
    options = Advice("Number the classes alike in both splits").refusing(label_of_folders, tmp_path)
    assert [sample["gt_label"] for sample in read_dataset("classes", tmp_path, options).eval.samples] == [1, 2]


@pytest.mark.parametrize("line", ["a b.png 1", "a b.png\t1.0", "a b.png,1", '"a b.png";"1"', "a b.png, 1,"])
def test_lists_as_spreadsheets_and_powershell_save_them(line, tmp_path):
    (folders_and_list(tmp_path, ["cat", "dog"], {"a b.png": 1}) / "meta/val.txt").write_text(line, "utf-16")
    assert read_dataset("classes", tmp_path).eval.samples == [{"img_path": f"{tmp_path}/val/a b.png", "gt_label": 1}]


def test_names_number_the_folders_that_spell_them_otherwise(tmp_path):
    folders_and_list(tmp_path, ["cat", "great_dane"], {"a.png": 0, "b.png": 1})
    (tmp_path / "meta/val.txt").rename(tmp_path / "meta/val.TXT")
    (tmp_path / "meta/Classes.txt").write_text("Great Dane\nCat\n")
    assert label_of_folders(tmp_path) == {"cat": 1, "great_dane": 0}
    (tmp_path / "meta/Classes.txt").write_text("dog\ncat\n")
    with pytest.raises(UserError, match="cat would be class 0"):
        label_of_folders(tmp_path)
