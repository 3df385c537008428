"""Each file is read or reported, and no scored image is trained on."""

import os
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.data_folders import names, sizes
from tests.helpers.layouts import LAYOUTS, class_folders, tables
from tests.helpers.scenes import scene
from tests.helpers.support import ge2ae, noise, save_distinct, save_image

ROUNDS = 40
STEMS = ["{} copy", "{}_mask", "{}_old", "train_val", "val", "valid", "train", "test", "labels", "predictions", "0"]
FOLDERS = ["valid", "test", "extra", "images", "masks", "annotations", "meta"]


@pytest.mark.parametrize("stray", ["train_val.csv", "train (copy).csv", "val_old.csv", "labels.csv"])
def test_a_second_table_for_a_split_is_refused_until_one_is_chosen(stray, tmp_path, check):
    rows = (tables(tmp_path) / "train.csv").read_text() + (tmp_path / "val.csv").read_text().partition("\n")[2]
    (tmp_path / stray).write_text(rows)
    status, printed = check(tmp_path)
    assert status == 2
    assert stray in printed
    assert "labels_from" in printed
    chosen = read_dataset("classes", tmp_path, {"labels_from": "train.csv,val.csv"})
    assert [len(split.samples) for split in chosen.splits] == [8, 4]
    assert audit(chosen).unused == {stray: 1}


@pytest.mark.parametrize("folder", ["valid", "Validation", "val_images", "images/val"])
def test_bare_names_are_those_of_their_splits_own_folder(folder, tmp_path):
    for table, place in (("train", "train"), ("val", folder)):
        save_distinct(tmp_path, f"{place}/0.png", f"{place}/1.png")
        (tmp_path / f"{table}.csv").write_text("path,label\n0.png,a\n1.png,b\n")
    dataset = read_dataset("classes", tmp_path)
    assert names(dataset, dataset.eval) == [f"{folder}/0.png", f"{folder}/1.png"]
    shutil.move(tmp_path / folder, tmp_path / "elsewhere")
    with pytest.raises(UserError, match=r"both trained on and scored: train/0\.png"):
        audit(read_dataset("classes", tmp_path)).check()


def test_a_models_output_does_not_replace_class_folders(tmp_path):
    before = read_dataset("classes", class_folders(tmp_path))
    guesses = "path,label\n" + "".join(f"{name},oak\n" for name in names(before, before.eval))
    (tmp_path / "predictions.csv").write_text(guesses)
    after = read_dataset("classes", tmp_path)
    assert after.splits == before.splits
    assert audit(after).unused == {"predictions.csv": 1}
    for name in ("run_7.csv", "val.csv"):
        (tmp_path / name).write_text(guesses)
        with pytest.raises(UserError, match=f"has class folders, and {name} .* labels_from=folders"):
            read_dataset("classes", tmp_path)
        assert read_dataset("classes", tmp_path, {"labels_from": "folders"}).splits == before.splits
        (tmp_path / name).unlink()


def test_a_table_that_agrees_with_the_class_folders_is_read(tmp_path):
    before = read_dataset("classes", class_folders(tmp_path))
    rows = (f"{name},{name.split('/')[1]}\n" for split in before.splits for name in names(before, split))
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(rows))
    after = read_dataset("classes", tmp_path)
    assert after.splits == before.splits
    assert audit(after).unused == {}


@pytest.mark.parametrize("labels", ["classes", "none"])
@pytest.mark.parametrize("mask", ["scan (1)_mask.png", "scan (1)-Mask_2.PNG", "masks/scan (1).png"])
def test_masks_among_photographs_are_left_out_and_named(labels, mask, tmp_path):
    save_distinct(tmp_path, *(f"{name}/{file}" for name in "ab" for file in ("scan (1).jpg", "face_mask.png", mask)))
    found = audit(dataset := read_dataset(labels, tmp_path))
    assert len(dataset.samples) == 4
    assert sum(found.unused.values()) == 2
    assert f"a/{mask}" in " ".join(found.notes)
    assert sum(sizes(tmp_path, labels, **Advice("To read them as images").in_text(found.notes))) == 6


def test_a_mask_that_no_image_uses_is_named(tmp_path, check):
    LAYOUTS["mask folders"][1](tmp_path)
    shutil.copy(tmp_path / "masks/train/0.png", tmp_path / "masks/train/0_mask_1.png")
    status, printed = check(tmp_path, "upernet")
    assert status == 0
    assert "1 files are not used: masks/train/0_mask_1.png" in printed
    shutil.copy(tmp_path / "masks/train/0.png", tmp_path / "masks/train/0_mask.png")
    assert "has several masks" in check(tmp_path, "upernet")[1]


def test_unused_splits_and_formats_are_named_and_a_readme_is_not(tmp_path):
    save_distinct(class_folders(tmp_path), "test/oak/9.png", "test/elm/9.png", "train/loose.png")
    for name in ("README.md", "train/oak/camera.dng", "train/oak/Thumbs.db"):
        (tmp_path / name).write_text("text")
    unused = audit(read_dataset("classes", tmp_path)).unused
    assert unused == {"test/": 2, "train/loose.png": 1, "train/oak/camera.dng": 1}


@pytest.mark.parametrize(
    ("table", "row", "message"),
    [
        ("val.csv", "val/../train/0.png,oak", "both trained on and scored: train/0.png"),
        ("train.csv", "train/0.png,elm", "twice with different labels: train/0.png"),
    ],
)
def test_one_path_in_both_splits_or_with_two_labels_stops_every_command(table, row, message, tmp_path, check, capsys):
    with (tables(root := tmp_path / "data") / table).open("a") as file:
        file.write(row)
    status, printed = check(root)
    assert status == 2
    assert message in printed
    for command in (
        ["benchmark", "--task", f"knn:{root}", "--out", tmp_path / "out"],
        ["train", "classification/knn_quick.py", "--data-root", root, "--work-dir", tmp_path / "out"],
        ["test", "classification/knn_quick.py", "--data-root", root, "--work-dir", tmp_path / "out"],
    ):
        assert ge2ae(*command, "--encoder", "random:micro") == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_flowers_cannot_score_a_split_that_it_trains_on(tmp_path):
    LAYOUTS["flowers"][1](tmp_path)
    splits = {"train_split": "trainval", "eval_split": "val"}
    cure = Advice("both trained on and scored").refusing(audit(read_dataset("classes", tmp_path, splits)).check)
    dataset = read_dataset("classes", tmp_path, splits | cure)
    audit(dataset).check()
    assert set(names(dataset, dataset.train)).isdisjoint(names(dataset, dataset.eval))


def test_duplicates_are_counted_and_refused_past_a_share(tmp_path):
    save_distinct(
        tmp_path, *(f"{split}/{name}/{n}.png" for split in ("train", "val") for name in "ab" for n in range(20))
    )
    for index in range(3):
        found = audit(read_dataset("classes", tmp_path))
        found.check()
        assert len(found.duplicates) == index
        shutil.copy(tmp_path / f"train/a/{index}.png", tmp_path / f"val/a/{index + 5}.png")
    with pytest.raises(UserError, match=r"3 of the 40 scored images .* val/a/5\.png of train/a/0\.png.* limit of 5%"):
        audit(read_dataset("classes", tmp_path)).check()
    (option,) = Advice("That is over the limit of").refusing(audit(read_dataset("classes", tmp_path)).check)
    audit(read_dataset("classes", tmp_path, {option: "0.1"})).check()
    for copy, _ in audit(read_dataset("classes", tmp_path)).duplicates:
        Path(copy).unlink()
    assert audit(read_dataset("classes", tmp_path)).duplicates == []


def change_one_file(root, generator):
    """Returns the paths that it touched. Label files are as likely to be hit as images."""
    files = sorted(path for path in root.rglob("*") if path.is_file())
    suffix = generator.choice(sorted({path.suffix for path in files}))
    source = generator.choice([path for path in files if path.suffix == suffix])
    action = generator.choice(["add", "copy", "rename", "move"])
    elsewhere = generator.choice(sorted({root, *(path.parent for path in files), root / generator.choice(FOLDERS)}))
    folder = source.parent if action == "rename" or (action != "move" and generator.random() < 0.5) else elsewhere
    target = folder / (source.name if action == "move" else generator.choice(STEMS).format(source.stem) + suffix)
    target = target.with_suffix(generator.choice([".png", ".csv"])) if action == "add" else target
    if target.exists():
        return change_one_file(root, generator)
    folder.mkdir(exist_ok=True)
    if action != "add":
        (shutil.copy if action == "copy" else shutil.move)(source, target)
    elif target.suffix == ".png":
        save_image(target, noise(generator.randrange(10**6, 10**7)))
    else:
        images = [path.relative_to(root) for path in files if path.suffix.lower() in (".png", ".jpg", ".jpeg")]
        rows = (f"{image},{generator.choice(['oak', 'elm'])}\n" for image in generator.sample(images, len(images) // 2))
        target.write_text("path,label\n" + "".join(rows))
    return (source if action in ("rename", "move") else None), target


def reading(dataset):
    """For each image: whether it is scored, and its labels."""
    found = Counter()
    for scored, split in enumerate(dataset.splits):
        for sample in split.samples:
            label = dataset.classes[sample["gt_label"]] if dataset.classes and "gt_label" in sample else None
            mask = Path(sample["seg_map_path"]).read_bytes() if "seg_map_path" in sample else None
            found[
                os.path.relpath(sample["img_path"], dataset.root), scored, label, mask, str(sample.get("instances"))
            ] += 1
    return found


def is_named(path, found):
    return any(path == name or (name.endswith("/") and path.startswith(name)) for name in found.unused)


@pytest.mark.parametrize("pretraining", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_change_is_silent(layout, pretraining, tmp_path):
    labels, write = LAYOUTS[layout]
    labels, outcomes = "none" if pretraining else labels, Counter()
    (tmp_path / "original").mkdir()
    before = read_dataset(labels, write(tmp_path / "original"))
    for seed in range(ROUNDS):
        root = shutil.copytree(tmp_path / "original", tmp_path / str(seed))
        gone, new = (path and str(path.relative_to(root)) for path in change_one_file(root, random.Random(seed)))
        try:
            (found := audit(after := read_dataset(labels, root))).check()
            digest = after.digest
        except UserError:
            outcomes["refused"] += 1
            continue
        case = f"seed {seed}: {gone} to {new}"
        used = {os.path.relpath(path, root) for path in (*after.files, *after.label_files)}
        for path in (str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()):
            assert (path in used) != is_named(path, found), f"{case}, and {path}"
        differing = {image for image, *_ in (reading(before) - reading(after)) + (reading(after) - reading(before))}
        if differing - {gone, new}:  # Other images are affected, so the summary or a note must say what happened.
            is_told = [split.name for split in after.splits] != [split.name for split in before.splits]
            assert is_told or (new in " ".join(found.notes) and found.notes != audit(before).notes), case
        assert (digest != before.digest) or not differing, case
        outcomes["changed" if differing else "the same"] += 1
    assert outcomes["the same"]


def test_placeholder_test_labels_are_refused_and_both_cures_work(tmp_path):
    for number in range(60):
        save_image(tmp_path / f"images/{number}.png", scene(number))
    for name, numbers in (("train", range(30)), ("test", range(30, 60))):
        rows = (f"images/{n}.png,{n % 2 * (name == 'train')}\n" for n in numbers)
        (tmp_path / f"{name}.csv").write_text("id,label\n" + "".join(rows))
    cures = Advice("looks like a placeholder").refusing(audit(read_dataset("classes", tmp_path)).check)
    for name, labels in (("hold_out", {0, 1}), ("eval_split", {0})):
        audit(dataset := read_dataset("classes", tmp_path, {name: cures[name]})).check()
        assert {sample["gt_label"] for sample in dataset.eval.samples} == labels
