"""Tables with a column for each class."""

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.label_tables import classes_by, classes_read, scored_numbers, write_set
from tests.helpers.layouts import write


def roboflow(root, header="filename, mel, nv", row="a{n}_jpg.rf.f.jpg, {mel}, {nv}"):
    tables = {"train/_classes.csv": (header, row, range(8)), "test/_classes.csv": (header, row, range(8, 12))}
    write(root / "README.roboflow.txt", "Exported.")
    return write_set(root, "{split}/a{n}_jpg.rf.f.jpg", tables)


def replace_in(path, old, new):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new))


@pytest.mark.parametrize("classes", [("mel", "nv"), ("target", "set"), ("0", "1"), ("camera", "image"), ("NA", "path")])
def test_roboflows_classes(classes, tmp_path):
    roboflow(tmp_path, "filename, " + ", ".join(classes))
    assert classes_read(tmp_path) == {n: classes[1 - n % 2] for n in range(12)}
    assert scored_numbers(tmp_path) == [8, 9, 10, 11]
    found = audit(read_dataset("classes", tmp_path))
    assert not found.unused and not found.dataset.cautions and not found.dataset.notes


def test_roboflows_unlabeled_is_no_class_and_is_counted_beside_the_score(tmp_path):
    roboflow(tmp_path, "filename, Unlabeled, mel, nv", "a{n}_jpg.rf.f.jpg, 0, {mel}, {nv}")
    replace_in(tmp_path / "train/_classes.csv", "a0_jpg.rf.f.jpg, 0, 0, 1", "a0_jpg.rf.f.jpg, 1, 0, 0")
    replace_in(tmp_path / "test/_classes.csv", "a8_jpg.rf.f.jpg, 0, 0, 1", "a8_jpg.rf.f.jpg, 1, 0, 0")
    assert classes_read(tmp_path) == classes_by("{dx}", set(range(12)) - {0, 8})
    dataset = read_dataset("classes", tmp_path)
    assert dataset.cautions == ("Only 3 of the 4 images of the split 'test' have a label, and are scored.",)


def test_each_of_roboflows_splits_has_its_own_columns(tmp_path):
    replace_in(roboflow(tmp_path) / "test/_classes.csv", "mel, nv", "nv, mel")
    assert classes_read(tmp_path) == classes_by("{dx}", range(8)) | {8: "mel", 9: "nv", 10: "mel", 11: "nv"}


@pytest.mark.parametrize(("split", "n"), [("train", 1), ("test", 9)])
def test_an_image_with_two_classes_is_refused_unless_one_class_is_told_from_the_rest(split, n, tmp_path):
    replace_in(roboflow(tmp_path) / split / "_classes.csv", f"a{n}_jpg.rf.f.jpg, 1, 0", f"a{n}_jpg.rf.f.jpg, 1, 1")
    with pytest.raises(UserError, match=r"Line 3 .* has the labels mel, nv, and multi-label") as caught:
        classes_read(tmp_path)
    options = Advice("To tell one class from the rest").in_text(str(caught.value).rpartition(". ")[2])
    assert classes_read(tmp_path, options) == classes_by("{mel}")
    assert len(read_dataset("none", tmp_path).train.samples) == 8


def test_plant_pathology_has_no_test_labels(tmp_path):
    tables = {
        "train.csv": ("image_id,mel,nv", "Leaf_{n},{mel},{nv}", range(8)),
        "test.csv": ("image_id", "Leaf_{n}", range(8, 12)),
        "sample_submission.csv": ("image_id,mel,nv", "Leaf_{n},1,0", range(8, 12)),
    }
    assert classes_read(write_set(tmp_path, "images/Leaf_{n}.jpg", tables)) == classes_by("{dx}", range(8))


def test_one_hot_columns_beside_a_label_must_be_chosen_together(tmp_path):
    write_set(tmp_path, "{n}.png", {"all.csv": ("file,species,mel,nv", "{n}.png,{site},{mel},{nv}")})
    with pytest.raises(UserError, match=r"label_column=species, label_column=mel,nv\."):
        classes_read(tmp_path)
    assert classes_read(tmp_path, {"label_column": "mel,nv"}) == classes_by("{dx}")


def test_flags_and_headers_as_a_spreadsheet_rewrites_them(tmp_path):
    rows = (f"a{n}_jpg.rf.f.jpg;{n % 2}E+00;{str(n % 2 == 0).upper()}\n" for n in range(8, 12))
    write(roboflow(tmp_path) / "test/_classes.csv", "FILENAME;MEL;NV\n" + "".join(rows))
    assert classes_read(tmp_path) == classes_by("{dx}")


@pytest.mark.parametrize(("split", "n"), [("train", 1), ("test", 9)])
def test_a_cell_that_is_no_flag_hides_no_class(split, n, tmp_path):
    replace_in(path := roboflow(tmp_path) / split / "_classes.csv", f"a{n}_jpg.rf.f.jpg, 1", f"a{n}_jpg.rf.f.jpg, n/a")
    with pytest.raises(UserError, match=r"Line 3 .* neither 0 nor 1 for 'mel'"):
        classes_read(tmp_path)
    replace_in(path, "n/a", "1")
    assert classes_read(tmp_path) == classes_by("{dx}")
