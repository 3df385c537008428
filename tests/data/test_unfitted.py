"""Reading data for a task that fits nothing."""

import shutil

import numpy as np
import pytest
from PIL import Image

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError


def write(root, counts):
    """Write that many images of noise into each folder, and return their paths from the root."""
    generator = np.random.default_rng(len(list(root.rglob("*.png"))))
    names = [f"{folder}/{number}.png" for folder, count in counts.items() for number in range(count)]
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (16, 16, 3), np.uint8)).save(root / name)
    return names


def read(root, **options):
    dataset = read_dataset("queries", root, options)
    audit(dataset).check()
    return dataset


def labels(dataset, split):
    return "".join(dataset.classes[sample["gt_label"]] for sample in split.samples)


def test_class_folders_are_scored_whole_with_the_fingerprint_of_other_tasks(tmp_path):
    write(tmp_path, {"a": 3, "b": 2, "c": 1})
    dataset = read(tmp_path)
    assert (labels(dataset, dataset.train), labels(dataset, dataset.eval)) == ("", "aaabbc")
    assert dataset.digest == read_dataset("classes", tmp_path, folds=5).digest
    assert (dataset.summary, dataset.has_gallery) == ("6 images (all), 3 classes", False)
    assert audit(read_dataset("matches", tmp_path)).cautions == []


def test_the_scored_classes_may_be_new(tmp_path):
    write(tmp_path, {"train/a": 2, "train/c": 2, "test/b": 2, "test/d": 2})
    dataset = read(tmp_path)
    assert (labels(dataset, dataset.eval), dataset.has_gallery) == ("bbdd", False)
    with pytest.raises(DataError, match="classes with no training images"):
        read_dataset("classes", tmp_path)


@pytest.mark.parametrize("split", ["train", "test"])
def test_one_split_alone_is_scored(tmp_path, split):
    write(tmp_path, {f"{split}/a": 2, f"{split}/b": 2})
    dataset = read(tmp_path)
    assert (dataset.eval.name, labels(dataset, dataset.eval)) == (split, "aabb")


def test_copies_of_training_images_leak_nothing(tmp_path):
    write(tmp_path, {"train/a": 2, "train/b": 2})
    shutil.copytree(tmp_path / "train", tmp_path / "test")
    assert audit(read(tmp_path)).duplicates == []


def test_hold_out_scores_the_fifth_that_other_tasks_score(tmp_path):
    write(tmp_path, {"train/a": 10, "train/b": 10, "test/a": 2, "test/b": 2})
    assert read(tmp_path, hold_out=True).eval == read_dataset("classes", tmp_path, {"hold_out": True}).eval


@pytest.mark.parametrize("form", ["folders", "column", "tables"])
def test_query_and_gallery_are_found_beside_a_training_split(tmp_path, form):
    counts = {"train/x": 2, "train/y": 2, "query/a": 1, "query/c": 1, "gallery/a": 2, "gallery/b": 1}
    if form == "folders":
        write(tmp_path, counts)
    else:
        folders = [folder.split("/") for folder, count in counts.items() for _ in range(count)]
        rows = [(name, label, split) for name, (split, label) in zip(write(tmp_path, {"img": 9}), folders, strict=True)]
        tables = {"labels": ["path,label,split", *map(",".join, rows)]}
        if form == "tables":
            tables = {
                split: ["path,label", *(",".join(row[:2]) for row in rows if row[2] == split)] for split, _ in folders
            }
        for name, lines in tables.items():
            (tmp_path / f"{name}.csv").write_text("\r\n".join(lines))
    dataset = read(tmp_path)
    assert (labels(dataset, dataset.train), labels(dataset, dataset.eval), dataset.has_gallery) == ("aab", "ac", True)


def test_a_named_training_split_is_the_gallery(tmp_path):
    write(tmp_path, {"shop/a": 2, "shop/b": 2, "street/a": 1, "street/b": 1})
    assert read(tmp_path, train_split="shop", eval_split="street").has_gallery
    assert not read(tmp_path, train_split="shop", eval_split="shop").has_gallery
    assert not read(tmp_path, train_split="shop").has_gallery
