"""Labels that stand for no class, and several spellings of one."""

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.splits import is_held_out
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.label_tables import classes_by, classes_read, scored_numbers, write_set
from tests.helpers.layouts import write
from tests.helpers.support import save_distinct

TRAIN = {"train.csv": ("id,label", "{n},{dx}", range(8))}
GAPS = ["", "-1", "-1.0", "unknown", "Unlabeled", "NaN", "NA", "?", "#N/A", "0.5"]


def with_test_labels(root, *labels):
    write_set(root, "{split}/{n}.png", TRAIN)
    write(root / "test.csv", "id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels, 8)))
    return root


def with_labels(root, labels):
    save_distinct(root, *(f"{n}.png" for n in range(len(labels))))
    write(root / "val.csv", "file,label\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(labels)))
    return root


@pytest.mark.parametrize("gap", GAPS)
def test_a_test_split_of_placeholders_is_not_scored(gap, tmp_path):
    assert classes_read(with_test_labels(tmp_path, *[gap] * 4)) == classes_by("{dx}", range(8))


@pytest.mark.parametrize("gap", GAPS)
def test_a_test_split_with_some_placeholders_is_scored_in_part_only_if_asked(gap, tmp_path):
    options = Advice("Score those alone with").refusing(classes_read, with_test_labels(tmp_path, "nv", "mel", gap, gap))
    part = {"eval_split": options.pop("eval_split")}
    assert scored_numbers(tmp_path, part) == [8, 9]
    assert "Only 2 of the 4 images" in audit(read_dataset("classes", tmp_path, part)).cautions[0]
    assert classes_read(tmp_path, options) == classes_by("{dx}", range(8))
    assert not any("Only 2" in caution for caution in read_dataset("classes", tmp_path, options).cautions)


def test_test_images_without_a_row_are_counted_beside_the_score(tmp_path):
    dataset = read_dataset("classes", with_test_labels(tmp_path, "nv", "mel", "nv"))
    assert dataset.cautions == ("Only 3 of the 4 images of the split 'test' have a label, and are scored.",)


@pytest.mark.parametrize("name", ["sample_submission.csv", "sampleSubmission.csv"])
def test_a_sample_submission_is_never_read(name, tmp_path):
    write_set(tmp_path, "{split}/{n}.png", {name: ("id,label", "{n},{dx}", range(8, 12))})
    with pytest.raises(UserError, match="hardly classes"):
        classes_read(tmp_path)
    assert classes_read(write_set(tmp_path, "{split}/{n}.png", TRAIN)) == classes_by("{dx}", range(8))


def test_another_column_does_not_stand_in_for_the_test_labels(tmp_path):
    tables = {
        "train.csv": ("id,label,species", "{n},{mel},{part}", range(8)),
        "test.csv": ("id,species", "{n},{part}", range(8, 12)),
    }
    assert classes_read(write_set(tmp_path, "{split}/{n}.png", tables)) == classes_by("{mel}", range(8))


@pytest.mark.parametrize("folder", ["unknown", "test", "images", "test/unlabeled"])
def test_one_folder_of_test_images_is_no_class(folder, tmp_path):
    save_distinct(write_set(tmp_path, "train/{dx}/{n}.png", {}), f"test/{folder}/20.png")
    assert classes_read(tmp_path) == classes_by("{dx}")


@pytest.mark.parametrize("line", ["{n}.png", "{n}.png -1"])
def test_a_test_list_without_labels_is_not_scored(line, tmp_path):
    lists = {"meta/train.txt": ("", "{n}.png {mel}", range(8)), "meta/test.txt": ("", line, range(8, 12))}
    assert is_held_out(read_dataset("classes", write_set(tmp_path, "{split}/{n}.png", lists)).eval)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["cat", "cat", "Cat", "cat.", "dog"], ("cat", "dog")),
        (["1", "1", "1.0", "01", "10"], ("1", "10")),
    ],
)
def test_spellings_of_a_class_are_one_unless_labels_are_taken_as_written(labels, classes, tmp_path):
    dataset = read_dataset("classes", with_labels(tmp_path, labels))
    assert dataset.classes == classes
    options = Advice("To keep them apart").in_text(dataset.notes)
    assert read_dataset("classes", tmp_path, options).classes == tuple(sorted(set(labels)))


@pytest.mark.parametrize("labels", [["a", "A"], ["1.1", "1.10"], ["0.0", "1.0"], ["-1", "0", "1"], ["none", "unknown"]])
def test_labels_that_only_look_odd_are_classes(labels, tmp_path):
    assert read_dataset("classes", with_labels(tmp_path, labels)).classes == tuple(sorted(labels))


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        (["EU", "AS", "NA"], Advice("If a text such as NA is a class")),
        (["0", "1", "2", "-1"], Advice("If -1 is a class")),
    ],
)
def test_what_often_means_no_label_is_a_class_only_if_asked(labels, advice, tmp_path):
    options = advice.refusing(classes_read, with_labels(tmp_path, labels))
    assert list(classes_read(tmp_path, options).values()) == labels
    assert list(classes_read(with_labels(tmp_path, labels[:-1])).values()) == labels[:-1]
