import errno
import json
import os

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.splits import is_held_out
from ge2ae.utils.errors import DataError, UserError
from tests.helpers.advice import Advice
from tests.helpers.label_tables import classes_by, classes_read, scored_numbers, write_set
from tests.helpers.layouts import CLASSES, bare_tables, class_folders, imagefolder, tables, write
from tests.helpers.readings import labelled_names, relative_samples
from tests.helpers.support import save_distinct, save_image


@pytest.mark.parametrize("label", [None, -1])
def test_withheld_labels_give_way_to_a_held_out_split(label, tmp_path):
    (imagefolder(tmp_path) / "val/metadata.csv").unlink()
    rows = (json.dumps({"file_name": f"{index}.png", "label": label}) for index in range(2))
    write(tmp_path / "val/metadata.jsonl", "\n".join(rows))
    dataset = read_dataset("classes", tmp_path)
    assert is_held_out(dataset.eval)
    assert "The split 'val' has no labels, and is not used." in dataset.notes
    with pytest.raises(UserError, match=r"no label|no training images"):
        read_dataset("classes", tmp_path, {"eval_split": "val"})


@pytest.mark.parametrize(
    ("name", "header", "content"),
    [
        ("{}.csv", "path,label", ""),
        ("{}.csv", "path,label", "path,label\n"),
        ("{}/metadata.csv", "file_name,label", "file_name,label\n"),
        ("{}.csv", "photo,dx", "photo,dx\ngone.png,nv\n"),
    ],
)
def test_no_other_split_stands_in_for_a_table_without_images(name, header, content, tmp_path):
    advice = Advice("List the images to score in it")
    write_set(tmp_path, "{split}/{n}.png", {name.format("train"): (header, "{n}.png,{dx}", range(8))})
    write(tmp_path / name.format("val"), content)
    assert classes_read(tmp_path, advice.refusing(classes_read, tmp_path)) == classes_by("{dx}", range(8))
    assert len(read_dataset("none", tmp_path).train.samples) == 8
    write_set(tmp_path, "{split}/{n}.png", {name.format("test"): (header, "{n}.png,{dx}", range(8, 12))})
    assert scored_numbers(tmp_path, advice.refusing(classes_read, tmp_path)) == [8, 9, 10, 11]


def test_minus_one_is_a_class_where_it_is_trained_on(tmp_path):
    write(imagefolder(tmp_path) / "train/metadata.csv", "file_name,label\n0.png,-1\n1.png,1\n")
    write(tmp_path / "val/metadata.csv", "file_name,label\n0.png,-1\n")
    assert read_dataset("classes", tmp_path).eval.name == "val"


def test_accents_and_spaces_as_other_systems_spell_them(tmp_path):
    for name in ("\u00e9.png", "e\u0301e.png", "b.png"):
        save_image(tmp_path / name)
    (tmp_path / "val.csv").write_bytes("path,label\ne\u0301.png,a b\n\u00e9e.png,a\u00a0b\nb.png,c".encode())
    assert [sample["gt_label"] for sample in read_dataset("classes", tmp_path).eval.samples] == [0, 0, 1]


def test_a_table_or_rows_that_are_not_used_are_named(tmp_path):
    for name in ("a/1.png", "a/2.png", "b/3.png", "b/4.png"):
        save_image(tmp_path / name)
    (tmp_path / "labels.csv").write_text("filename,species\na/1.png,cat")
    assert audit(read_dataset("classes", tmp_path)).unused == {"labels.csv": 1}
    rows = "a/1.png,x,train\na/2.png,y,train\nb/3.png,x,trian\nb/4.png,x,val"
    (tmp_path / "labels.csv").write_text(f"filename,label,split\n{rows}")
    assert read_dataset("classes", tmp_path).notes == ("The rows of these splits are not used: 'trian' (1).",)


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "path,label\nimages/a.png,cat\nimages/b.png,dög\n", "val.csv": "path,label\nimages/c.png,cat\n"},
        {"train_labels.csv": "a.png,cat\nb.png,dög", "test.csv": "c.png,cat"},
        {
            "labels.csv": "\ufeffMy pets;;\r\n;;\r\nClass;File Name;Split\r\n"
            "cat;images\\a.png;Train\r\n;;\r\ndög; b.png ;train\r\ncat;c.png;val\r\n"
        },
        {"train.tsv": "id\tlabel\na\tcat\nb\tdög\n", "valid.tsv": "id\tlabel\nc\tcat\n", "test.csv": "id\nd\n"},
    ],
)
def test_label_tables(tmp_path, tables):
    for name in "abc":
        save_image(tmp_path / f"images/{name}.png")
    for name, text in tables.items():
        (tmp_path / name).write_bytes(text.encode())
    assert labelled_names(tmp_path) == [[("a.png", "cat"), ("b.png", "dög")], [("c.png", "cat")]]


def test_one_table_follows_the_images_split_folders_and_another_csv_does_no_harm(tmp_path):
    rows = {"train/a.png": "cat", "train/b.png": "dog", "test/c.png": "cat"}
    for name in rows:
        save_image(tmp_path / name)
    (tmp_path / "labels.csv").write_text("".join(f"{name},{label}\n" for name, label in rows.items()))
    (tmp_path / "notes.csv").write_text("who,when\nRené,today", encoding="cp1252")
    assert labelled_names(tmp_path) == [[("a.png", "cat"), ("b.png", "dog")], [("c.png", "cat")]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b.png,cat", "Line 3 .* 'b.png'"),
        ("a.png,", "Line 3 .* no label"),
        ("a.png,d\0g", "Line 3 .* has a control character"),
        ("a.png,cat,tabby", "Line 3 .* more cells"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    save_image(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text(f"path,label\na.png,dog\n{line}\n", encoding="cp1252")
    with pytest.raises(UserError, match=message):
        labelled_names(tmp_path)


def scored_images(root):
    dataset = read_dataset("classes", root)
    return [path for path, _ in relative_samples(dataset, dataset.eval)]


def write_table(path, *names):
    write(path, "path,label\n" + "".join(f"{name},{CLASSES[row % 2]}\n" for row, name in enumerate(names)))


@pytest.mark.parametrize("name", [r"C:\Users\me\0.png", "/home/me/export/0.png", "0.PNG", r"C:\Users\me\0.PNG"])
def test_a_windows_path_or_another_case_finds_the_image_in_the_splits_own_folder(name, tmp_path):
    clean = read_dataset("classes", bare_tables(tmp_path)).fingerprint
    write_table(tmp_path / "val.csv", name, "1.png", "2.png", "3.png")
    dataset = read_dataset("classes", tmp_path)
    assert dataset.fingerprint == clean
    assert dataset.notes == (f"1 images are not where their annotations say. For one, {name} is val/0.png.",)


def test_a_name_without_a_suffix_finds_one_in_capitals_and_prefers_a_jpeg(tmp_path):
    save_distinct(tmp_path, "images/a.JPG", "images/b.jpg", "images/b.png")
    write_table(tmp_path / "val.csv", "a", "b")
    assert scored_images(tmp_path) == ["images/a.JPG", "images/b.jpg"]


def test_a_bare_name_is_the_splits_own_and_a_path_starts_at_the_top(tmp_path):
    save_distinct(tmp_path, "a.png", "val/a.png", "more/b.png", "val/more/b.png")
    write_table(tmp_path / "val.csv", "a.png", "more/b.png")
    assert scored_images(tmp_path) == ["val/a.png", "more/b.png"]


def test_a_namesake_never_replaces_an_image_whose_folder_is_there(tmp_path):
    save_distinct(tmp_path, "train/x/0.png", "train/x/1.png", "test/0.png", "test/1.png")
    write_table(tmp_path / "test.csv", "x/0.png", "x/1.png")
    assert scored_images(tmp_path) == ["train/x/0.png", "train/x/1.png"]
    (tmp_path / "train/x/1.png").unlink()
    with pytest.raises(DataError, match=r"Line 3 .* 'x/1\.png', which is not there"):
        read_dataset("classes", tmp_path)


def test_a_missing_scored_image_is_not_taken_from_the_training_folder(tmp_path):
    write_table(tables(tmp_path) / "val.csv", r"C:\me\0.png", r"C:\me\7.png")
    with pytest.raises(DataError, match=r"Line 3 .*7\.png', which is not there"):
        read_dataset("classes", tmp_path)


@pytest.mark.parametrize("names", [(r"C:\oak\0.png", r"C:\elm\0.png"), ("0.png", "gone/0.png")])
def test_two_names_that_can_only_be_one_image_are_refused(names, tmp_path):
    write_table(tables(tmp_path) / "val.csv", *names)
    with pytest.raises(DataError, match="both can only be"):
        read_dataset("classes", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",\t;")
def test_a_table_is_read_as_excel_encodes_it(encoding, delimiter, tmp_path):
    text = "path,label\n0.png,chêne\n1.png,orme\n".replace(",", delimiter)
    (save_distinct(tmp_path, "0.png", "1.png") / "val.csv").write_text(text, encoding=encoding, newline="\r\n")
    assert labelled_names(tmp_path)[1] == [("0.png", "chêne"), ("1.png", "orme")]


def test_folders_of_patients_beside_a_table_are_no_classes(tmp_path):
    for split, patients in (("train", "ab"), ("val", "cd")):
        names = [f"{split}/{patient}/0.png" for patient in patients]
        write_table(save_distinct(tmp_path, *names) / f"{split}.csv", *names)
    assert read_dataset("classes", tmp_path).classes == ("elm", "oak")


@pytest.mark.parametrize("predicted", ["train", "val"])
def test_ambiguous_splits_do_not_let_predictions_pass_for_labels(predicted, tmp_path):
    names = [f"{label}/{number}.png" for label in ("cat", "dog") for number in range(12)]
    save_distinct(tmp_path, *(f"{split}/{name}" for split in ("train", "val", "valid") for name in names))
    rows = [f"{predicted}/{name},{('cat', 'dog')[number % 2]}\n" for number, name in enumerate(names)]
    (tmp_path / "predictions.csv").write_text("path,label\n" + "".join(rows))
    with pytest.raises(DataError, match="eval_split=NAME"):
        read_dataset("classes", tmp_path)
    dataset = read_dataset("classes", tmp_path, {"eval_split": "val"})
    for split in (dataset.train, dataset.eval):
        assert [dataset.classes[sample["gt_label"]] for sample in split.samples] == ["cat"] * 12 + ["dog"] * 12


def test_an_unreadable_class_folder_does_not_let_predictions_pass_for_labels(tmp_path, monkeypatch):
    write_table(class_folders(tmp_path) / "predictions.csv", "val/oak/0.png", "val/elm/1.png")
    scandir = os.scandir

    def deny(path):  # File modes do not stop root, as whom tests may run.
        if str(path).endswith("train/oak"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(DataError, match="train/oak cannot be read"):
        patch.setattr(os, "scandir", deny)
        read_dataset("classes", tmp_path)


@pytest.mark.parametrize("typed", ["Val.", "\uff56\uff41\uff4c"], ids=["period", "full width"])
def test_a_split_is_one_however_a_cell_spells_it(typed, tmp_path):
    splits = ["train"] * 4 + ["val", "val", typed, typed]
    save_distinct(tmp_path, *(f"{number}.png" for number in range(8)))
    rows = (f"{number}.png,{'ab'[number % 2]},{split}\n" for number, split in enumerate(splits))
    (tmp_path / "labels.csv").write_text("path,label,split\n" + "".join(rows), encoding="utf-8")
    assert [len(split.samples) for split in read_dataset("classes", tmp_path).splits] == [4, 4]
