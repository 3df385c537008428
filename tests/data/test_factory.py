"""A folder is read in one layout, from one source for each split, and pre-training sees no scored image."""

import json
import shutil
from pathlib import Path

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.data_folders import names, sizes
from tests.helpers.layouts import LAYOUTS, class_folders, coco, tables, write_coco
from tests.helpers.support import save_distinct


@pytest.mark.parametrize("later", ["fine", '5"'])
def test_a_quote_that_swallows_rows_is_refused_by_its_line(later, tmp_path):
    header, *rows = (tables(tmp_path) / "train.csv").read_text().splitlines()
    comments = ["fine", '"two lines,\nwith a comma"', "fine", '"big', "fine", later, "fine", "fine"]

    def write():
        lines = (f"{row},{comment}\n" for row, comment in zip(rows, comments, strict=True))
        (tmp_path / "train.csv").write_text(f"{header},comment\n{''.join(lines)}")

    write()
    with pytest.raises(UserError, match=r"Line 6 of .*train\.csv opens a quote"):
        read_dataset("classes", tmp_path)
    comments[3] = "big"
    write()
    assert sizes(tmp_path) == [8, 4]
    assert "Columns not used: 'comment'" in read_dataset("classes", tmp_path).notes[0]


def test_columns_are_named_and_can_be_chosen(tmp_path):
    save_distinct(tmp_path, *(f"{index}.png" for index in range(4)))
    rows = "0.png,a,x,Train\n1.png,b,y,Train\n2.png,a,y,Test\n3.png,b,x,Test\n"
    (tmp_path / "all.csv").write_text(f"file,label,class,Usage\n{rows}")
    dataset = read_dataset("classes", tmp_path, {"label_column": "label"})
    assert dataset.classes == ("a", "b")
    assert names(dataset, dataset.eval) == ["2.png", "3.png"]
    assert "the split from 'Usage'" in dataset.notes[0]
    assert "not used: 'class'" in dataset.notes[0]
    assert read_dataset("classes", tmp_path, {"label_column": "class"}).classes == ("x", "y")


def test_label_files_of_two_layouts_must_agree(tmp_path):
    (tables(tmp_path) / "meta").mkdir()
    for split in ("train", "val"):
        (tmp_path / f"meta/{split}.txt").write_text("0.png 1\n1.png 0\n")
    with pytest.raises(UserError, match=r"different labels in train\.csv,val\.csv and in meta/train\.txt") as caught:
        read_dataset("classes", tmp_path)
    assert "labels_from" in Advice("has different labels in").in_text(str(caught.value))
    assert sizes(tmp_path, labels_from="train.csv,val.csv") == [8, 4]
    assert sizes(tmp_path, labels_from="meta") == [2, 2]


@pytest.mark.parametrize(
    ("layout", "original", "copy", "choice"),
    [
        ("class folders", "val", "valid", {"eval_split": "val"}),
        ("coco", "val/coco.json", "val/old.json", {"labels_from": "train/coco.json,val/coco.json"}),
        ("coco", "val/coco.json", "annotations/instances_val.json", {"labels_from": "train,val"}),
        ("mask folders", "masks", "labels", {"labels_from": "masks"}),
    ],
)
def test_two_sources_for_one_split_are_refused_until_one_is_chosen(layout, original, copy, choice, tmp_path):
    labels, write = LAYOUTS[layout]
    before = read_dataset(labels, write(tmp_path))
    (tmp_path / copy).parent.mkdir(exist_ok=True)
    (shutil.copytree if (tmp_path / original).is_dir() else shutil.copy)(tmp_path / original, tmp_path / copy)
    with pytest.raises(UserError, match=f"{Path(copy).name}.*--data-option {next(iter(choice))}"):
        read_dataset(labels, tmp_path)
    assert read_dataset(labels, tmp_path, choice).splits == before.splits


def test_labels_that_no_layout_reads_are_named_in_the_refusal(tmp_path, check):
    for split in ("train", "test"):
        save_distinct(tmp_path, f"{split}/0.png", f"{split}/1.png")
        (tmp_path / split / "answers.json").write_text('{"0.png": "a", "1.png": "b"}')
    status, printed = check(tmp_path)
    assert status == 2
    assert "train/answers.json" in printed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pre_training_takes_the_training_split_of_every_layout(layout, tmp_path):
    labels, write = LAYOUTS[layout]
    labelled, unlabelled = read_dataset(labels, write(tmp_path)), read_dataset("none", tmp_path)
    assert names(unlabelled, unlabelled.train) == names(labelled, labelled.train)


def test_pre_training_follows_label_files_that_split_one_folder(tmp_path):
    for split, numbers in (("train", range(4)), ("val", range(4, 6))):
        files = [f"{number}.png" for number in numbers]
        save_distinct(tmp_path / "coco/images", *files)
        write_coco(tmp_path / f"coco/annotations/instances_{split}.json", files, segmentation=None)
        save_distinct(tmp_path / "table/train", *files)
        (tmp_path / f"table/{split}.csv").write_text("".join(f"{name},{n % 2}\n" for n, name in enumerate(files)))
    assert sizes(tmp_path / "coco", "none") == sizes(tmp_path / "table", "none") == [4]


def test_pre_training_leaves_out_scored_folders_at_any_depth(tmp_path):
    class_folders(tmp_path / "download/v2")
    assert sizes(tmp_path, "none") == [8]
    options = Advice("For every image, add").in_text(read_dataset("none", tmp_path).notes)
    assert sizes(tmp_path, "none", **options) == [12]


def test_pre_training_on_broken_labels_may_take_every_image(tmp_path):
    (save_distinct(tmp_path, "0.png", "1.png") / "train.csv").write_text("path,label\ngone.png,a\n")
    options = Advice("Or pre-train on every image").refusing(read_dataset, "none", tmp_path)
    assert sizes(tmp_path, "none", **options) == [2]


def test_two_tables_of_one_split_are_merged_or_chosen_by_name(tmp_path):
    header, *rows = (tables(tmp_path) / "train.csv").read_text().splitlines()
    for name, part in (("train.csv", rows[:6]), ("train_extra.csv", rows[6:])):
        (tmp_path / name).write_text("\n".join([header, *part]))
    Advice("is in several tables").refusing(read_dataset, "classes", tmp_path)
    assert sizes(tmp_path, labels_from="train.csv,train_extra.csv,val.csv") == [8, 4]
    assert sizes(tmp_path, labels_from="train.csv,val.csv") == [6, 4]


@pytest.mark.parametrize("header", ["path,label", "path,species"])
def test_rows_above_the_header_are_refused_until_it_is_moved(header, tmp_path):
    _, *rows = (tables(tmp_path) / "train.csv").read_text().splitlines()
    (tmp_path / "train.csv").write_text("\n".join([rows[0], header, *rows[1:]]))
    with pytest.raises(UserError, match=r"Move the header to the top|Line 2 .* remove the line"):
        read_dataset("classes", tmp_path)
    (tmp_path / "train.csv").write_text("\n".join([header, *rows]))
    assert sizes(tmp_path) == [8, 4]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hold_out_scores_only_training_images_which_pre_training_then_leaves_out(layout, tmp_path):
    labels, write = LAYOUTS[layout]
    whole = read_dataset(labels, write(tmp_path))
    held, unlabelled = (read_dataset(kind, tmp_path, {"hold_out": "true"}) for kind in (labels, "none"))
    assert held.eval.samples
    assert sorted(names(held, held.train) + names(held, held.eval)) == names(whole, whole.train)
    assert names(unlabelled, unlabelled.train) == names(held, held.train)


def edit_objects(root, splits, change):
    for split in splits:
        content = json.loads((path := root / split / "coco.json").read_text())
        content["annotations"] = [changed for each in content["annotations"] if (changed := change(each))]
        path.write_text(json.dumps(content))
    return root


def test_crowd_regions_are_reported_as_such(tmp_path, check):
    edit_objects(coco(tmp_path), ["train", "val"], lambda each: each | {"iscrowd": each["category_id"] == 2})
    status, printed = check(tmp_path, "mask-rcnn")
    assert status == 0
    assert "8 objects in 'train' are crowd regions (iscrowd), which are neither learnt nor scored: elm: 8." in printed
    assert "Objects by class: oak: 8; elm: 0." in printed


@pytest.mark.parametrize(
    ("split", "change", "message"),
    [
        ("train", lambda each: each | {"iscrowd": 1}, "All 16 objects in the split 'train'.* iscrowd"),
        ("val", lambda each: each | {"iscrowd": 1}, "All 8 objects in the split 'val'.* iscrowd"),
        ("val", lambda each: None, "no object to score in the split 'val'"),
    ],
)
def test_a_split_with_nothing_to_learn_or_score_is_refused(split, change, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_dataset("instances", edit_objects(coco(tmp_path), [split], change))


def test_an_area_of_zero_drops_nothing(tmp_path):
    dataset = read_dataset("instances", edit_objects(coco(tmp_path), ["train"], lambda each: each | {"area": 0}))
    assert sum(len(sample["instances"]) for sample in dataset.train.samples) == 16


@pytest.mark.parametrize(
    ("folders", "labels", "scored"),
    [
        (["all/train"] * 4 + ["all/test"] * 2, "ababab", "test"),
        (["old/test/x"] * 6, "ababab", "20% held out of labels"),
        (["train", "bus"] * 3, ["train", "bus"] * 3, "20% held out of labels"),
    ],
)
def test_one_table_takes_its_splits_from_folders_only_where_they_are_splits(folders, labels, scored, tmp_path):
    files = [f"{folder}/{index}.png" for index, folder in enumerate(folders)]
    rows = (f"{name},{label}\n" for name, label in zip(files, labels, strict=True))
    (save_distinct(tmp_path, *files) / "labels.csv").write_text("".join(rows))
    dataset = read_dataset("classes", tmp_path)
    assert dataset.eval.name == scored
    assert len(dataset.samples) == 6
