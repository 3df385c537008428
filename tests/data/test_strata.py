"""The splits that ge2ae makes of several labels and of numbers."""

import numpy as np
import pytest
from PIL import Image

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.diagnostics.contact_sheet import draw_contact_sheet
from ge2ae.diagnostics.dataset import check_dataset
from ge2ae.evaluation.penalised import tuning_masks
from ge2ae.utils.errors import DataError
from tests.helpers.grouping import agreement, groups, paths
from tests.helpers.label_tables import write_rows
from tests.helpers.layouts import write
from tests.helpers.scenes import write_clips
from tests.helpers.support import save_image

COUNT = 60
#: Each subject has two images. Five subjects have `rare`, and one has `unique`.
LISTS = [["common"] * (n % 3 > 0) + ["rare"] * (n // 2 % 6 == 1) + ["unique"] * (n // 2 == 4) for n in range(COUNT)]
#: They rise steeply, and each subject has its own.
WEIGHTS = [round(1.3 ** (n // 2), 2) for n in range(COUNT)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    rows = [f"{n // 2},{'|'.join(LISTS[n])},{WEIGHTS[n]}" for n in range(COUNT)]
    return write_rows(tmp_path_factory.mktemp("set"), "file,subject_id,tags,weight", rows)


def test_folds_keep_groups_whole_and_spread_a_rare_label(root):
    dataset = read_dataset("multi-label", root, folds=5)
    folds = dataset.train.folds
    assert (folds[::2] == folds[1::2]).all()
    assert np.bincount(folds).tolist() == [12] * 5
    assert np.bincount(folds[["rare" in names for names in LISTS]]).tolist() == [2] * 5
    assert paths(dataset.eval) == paths(dataset.train)


def test_a_label_of_one_group_is_trained_on_and_not_scored(root):
    for dataset in (read_dataset("multi-label", root, folds=5), read_dataset("multi-label", root)):
        trained, scored = (
            {label for each in split.samples for label in each["gt_label"]} for split in (dataset.train, dataset.eval)
        )
        assert (dataset.classes, trained, scored) == (("common", "rare", "unique"), {0, 1, 2}, {0, 1})
        assert "The mean AP leaves out the labels that no scored image has: unique." in audit(dataset).notes
        assert (
            "these classes have one group each, so they are trained on and not scored: unique."
            in audit(dataset).cautions
        )
        audit(dataset).check()


def test_each_fold_has_the_whole_range_of_the_target(root):
    folds = read_dataset("numbers", root, folds=5).train.folds
    assert (folds[::2] == folds[1::2]).all()
    assert (np.sort(folds[::2].reshape(6, 5)) == np.arange(5)).all()
    held = [sample["target"] for sample in read_dataset("numbers", root).eval.samples]
    assert sorted(WEIGHTS.index(target) // 10 for target in held) == sorted([*range(6)] * 2)


def test_the_folds_that_choose_a_penalty_spread_a_rare_label():
    groups = np.arange(COUNT) // 2
    flags = np.array([["common" in names, "rare" in names] for names in LISTS])
    assert [flags[mask, 1].sum() for mask in tuning_masks(groups, flags, COUNT)] == [2] * 5


def test_a_label_that_every_scored_image_has_is_named(tmp_path):
    write_rows(tmp_path, "file,tags", ["sky|sea", "sky"] * 5)
    notes = audit(read_dataset("multi-label", tmp_path, folds=5)).notes
    assert "The mean AP leaves out the labels that every scored image has: sky." in notes


@pytest.mark.parametrize("kind", ["multi-label", "numbers"])
def test_one_group_is_too_few_to_split(tmp_path, kind):
    write_rows(tmp_path, "file,patient_id,tags,weight", [f"7,a|{'bc'[n % 2]},{n}.5" for n in range(6)])
    with pytest.raises(DataError, match="too few groups"):
        audit(read_dataset(kind, tmp_path, folds=5)).check()


def test_a_column_of_classes_tells_no_groups_in_a_regression(tmp_path):
    write_rows(tmp_path, "file,species,tags,tank,mass", [f"s{n % 2},a|b{n % 3},t{n // 2},{n}.5" for n in range(8)])
    assert set(read_dataset("numbers", tmp_path).columns) == {"tank"}


def test_a_column_like_the_labels_tells_no_groups(tmp_path):
    write_rows(
        tmp_path,
        "file,cat,dog,person,age,mass,video",
        [f"1,{n % 2},{n // 4},3{n // 2},{n},v{n // 2}" for n in range(8)],
    )
    assert set(read_dataset("multi-label", tmp_path, {"label_column": "cat,dog"}).columns) == {"age", "mass", "video"}
    assert set(read_dataset("numbers", tmp_path, {"label_column": "mass"}).columns) == {"person", "video"}


TABLES = {
    "lists": ("multi-label", "file,labels", lambda n: "|".join(LISTS[n])),
    "spaces": ("multi-label", "file,labels", lambda n: " ".join(LISTS[n]) or "plain_sky"),
    "flags": ("multi-label", "file,a,b,c", lambda n: f"{n % 2},{int(n % 3 == 0)},{int(n % 5 == 0)}"),
    "one-hot": ("multi-label", "file,a,b", lambda n: f"{n % 2},{1 - n % 2}"),
    "fractions": ("numbers", "file,target", lambda n: WEIGHTS[n]),
    "ages": ("numbers", "file,age", lambda n: 20 + n * 7 % 13),
    "prices": ("numbers", "file,price", lambda n: 20 + n * n % 107),
    "decimal commas": ("numbers", "file;Gewicht", lambda n: f"{n // 2},{n % 7}"),
    "grades": ("numbers", "file,label", lambda n: n % 4),
}


@pytest.mark.parametrize("name", TABLES)
def test_pre_training_holds_out_what_the_task_does(tmp_path, name):
    kind, header, row = TABLES[name]
    write_rows(tmp_path, header, list(map(row, range(COUNT))))
    trained = paths(read_dataset("none", tmp_path, {"hold_out": True}).train)
    assert trained == paths(read_dataset(kind, tmp_path, {"hold_out": True}).train)
    assert 44 <= len(trained) <= 50


@pytest.mark.parametrize(
    ("label", "kinds"),
    [
        (lambda n: 1990 + 5 * (n % 12), ["classes", "numbers"]),
        (lambda n: n // 3, ["classes", "numbers"]),
        (lambda n: 1 + n % 4 / 2, ["classes", "numbers"]),
        (lambda n: f"{['apple', 'corn', 'grape'][n % 3]} {['healthy', 'rust'][n % 2]}", ["classes"]),
    ],
    ids=["years", "small classes", "half grades", "two words"],
)
def test_pre_training_holds_out_what_classification_does_if_the_labels_repeat(tmp_path, label, kinds):
    write_rows(tmp_path, "file,label", list(map(label, range(COUNT))))
    trained = paths(read_dataset("none", tmp_path, {"hold_out": True}).train)
    for kind in kinds:
        assert paths(read_dataset(kind, tmp_path, {"hold_out": True}).train) == trained


@pytest.mark.parametrize("name", ["lists", "flags", "fractions", "ages"])
def test_pre_training_takes_the_training_split_of_a_table(tmp_path, name):
    kind, header, row = TABLES[name]
    write_rows(tmp_path, f"{header},split", [f"{row(n)},{'train' if n < 14 else 'test'}" for n in range(20)])
    assert paths(read_dataset("none", tmp_path).train) == paths(read_dataset(kind, tmp_path).train)


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("multi-label", "  Images by class: common: 40; rare: 10; unique: 2."),
        ("numbers", "  Targets from 1 to 2015.38, with a median of 45.28."),
    ],
)
def test_the_check_sums_up_the_labels_and_draws_them(root, tmp_path, kind, line):
    dataset = read_dataset(kind, root, folds=5)
    assert line in check_dataset(dataset, kind).lines()
    draw_contact_sheet(dataset, tmp_path / "labelled.png")
    draw_contact_sheet(read_dataset("none", root), tmp_path / "bare.png")
    labelled, bare = (np.array(Image.open(tmp_path / name))[:360, :360] for name in ("labelled.png", "bare.png"))
    assert (labelled[:30, :30] != bare[:30, :30]).any()
    assert (labelled[100:] == bare[100:]).all()


def write_labelled(root, cells):
    """Write a table with the cells of `tags` and `weight` for each image's path."""
    write(root / "labels.csv", "\n".join(["file,tags,weight", *(f"{path},{row}" for path, row in cells.items())]))


def tags_of(number):
    return "|".join(name for bit, name in enumerate("abcd") if number >> bit & 1)


@pytest.mark.parametrize("kind", ["multi-label", "numbers"])
@pytest.mark.parametrize(
    "pattern", ["{clip:03}/{random}.png", "images/{clip:03}_{frame}.png", "images/IMG_{running}.png"]
)
def test_clips_are_groups_though_each_has_its_own_labels(tmp_path, kind, pattern):
    truth = write_clips(tmp_path, pattern, count=4)
    write_labelled(tmp_path, {path: f"{tags_of(clip)},{clip * 7 % 20}.5" for path, clip in truth.items()})
    assert agreement(groups(tmp_path, kind), truth) == 1


@pytest.mark.parametrize("kind", ["multi-label", "numbers"])
@pytest.mark.parametrize("pattern", ["images/{n}.png", "{tags}/{n}.png"])
def test_images_that_are_alike_for_their_labels_are_no_groups(tmp_path, kind, pattern):
    cells = {}
    for n in range(96):
        pixels = np.random.default_rng(n).integers(0, 60, (32, 32, 3))
        for bit in range(3):
            pixels[8 * bit :][:8, :, bit] += 150 * (n >> bit & 1) if kind == "multi-label" else 20 * (n % 8)
        path = save_image(tmp_path / pattern.format(n=n, tags=f"set_{n % 8}"), pixels)
        cells[path] = f"{tags_of(n % 8)},{n % 8 * 2.5}"
    write_labelled(tmp_path, cells)
    assert len(set(groups(tmp_path, kind).values())) == 96
