"""Which labels shards give, and which of them are refused."""

import json

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.sharding import hub_parquet, labels, parquet, png, tar, write_tar

TREES = ["oak", "elm", "oak", "elm"]
SEVERAL = Advice("have several columns of labels. Choose")
UNLABELLED = Advice("Label them, or leave them out with")
RENUMBERED = Advice("right as they are, confirm them with")


def read(root, **options):
    return labels(read_dataset("classes", root, options))


def both_splits(root, **columns):
    parquet(root / "train.parquet", **columns)
    parquet(root / "test.parquet", 10, **columns)


@pytest.mark.parametrize(
    "columns",
    [{"label": [-1] * 4}, {"label": [None] * 4}, {"label": [-100] * 4}, {"label": ["unknown"] * 4}, {"id": [1] * 4}],
)
def test_a_split_without_labels_is_passed_over(columns, tmp_path):
    parquet(tmp_path / "train.parquet", count=10)
    parquet(tmp_path / "val.parquet", 20, **columns)
    parquet(tmp_path / "test.parquet", 30, **columns)
    dataset = read_dataset("classes", tmp_path)
    assert dataset.notes[:2] == tuple(f"The split {name!r} has no labels, and is not used." for name in ("val", "test"))
    assert dataset.eval.name == "20% held out of train"
    with pytest.raises(UserError, match=r"test\.parquet.* has no (label|column)"):
        read(tmp_path, eval_split="test")
    parquet(tmp_path / "test.parquet", 30)
    assert read_dataset("classes", tmp_path).eval.name == "test"


def test_another_column_does_not_stand_in_for_withheld_labels(tmp_path):
    parquet(tmp_path / "train.parquet", count=10, label=[0, 1, 2, 3, 0] * 2, category=[0, 0, 1, 1, 0] * 2)
    parquet(tmp_path / "test.parquet", 20, category=[0, 1] * 2)
    assert read_dataset("classes", tmp_path).eval.name == "20% held out of train"


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("gap", [-1, None])
def test_some_missing_labels_are_refused_or_left_out_with_a_caution(split, gap, tmp_path):
    both_splits(tmp_path)
    parquet(tmp_path / f"{split}.parquet", 20, label=[0, gap, 1, 1])
    dataset = read_dataset(
        "classes", tmp_path, {"allow_incomplete": UNLABELLED.refusing(read, tmp_path)["allow_incomplete"]}
    )
    assert labels(dataset)[split == "test"] == ["0", "1", "1"]
    assert f"1 of the 4 images of the split {split!r} have no label" in dataset.cautions[0]


def test_minus_one_may_be_a_class(tmp_path):
    both_splits(tmp_path, label=[-1, 1, -1, 1])
    assert read(tmp_path) == [["-1", "1", "-1", "1"]] * 2
    both_splits(tmp_path, label=[-1, 0, 1, 0])
    options = Advice("is a class of its own, add").refusing(read, tmp_path)
    assert read(tmp_path, single_label=options["single_label"]) == [["-1", "0", "1", "0"]] * 2


@pytest.mark.parametrize(
    "columns",
    [
        {"fine_label": TREES, "coarse_label": ["tree", "tree", "tree", "bush"]},
        {"class": TREES, "category": ["a", "a", "a", "b"]},
        {"label": TREES, "target": [0, 0, 1, 1]},
    ],
)
def test_columns_that_make_other_classes_need_a_choice(columns, tmp_path):
    both_splits(tmp_path, **columns)
    assert read(tmp_path, **SEVERAL.refusing(read, tmp_path)) == [TREES] * 2
    assert len(read_dataset("none", tmp_path).samples) == 4


@pytest.mark.parametrize(
    "columns",
    [
        {"class_name": TREES, "class_id": [1, 0, 1, 0]},
        {"label": TREES, "coarse_label": [0, 0, 0, 1], "predicted_label": [0, 0, 1, 1]},
        {"label": TREES, "category": [0, 0, 1, 1]},
        {"species": TREES},
        {"label": ["oak", "elm", "Oak ", "elm"]},
    ],
)
def test_a_plain_choice_of_column_is_made(columns, tmp_path):
    both_splits(tmp_path, **columns)
    assert read(tmp_path) == [TREES] * 2


def test_spellings_of_a_class_stay_apart_if_asked(tmp_path):
    both_splits(tmp_path, label=["oak", "elm", "Oak", "oak"])
    options = Advice("To keep them apart").in_text(read_dataset("classes", tmp_path).notes)
    assert read(tmp_path, **options) == [["oak", "elm", "Oak", "oak"]] * 2


def test_keys_of_a_tar_that_make_other_classes_need_a_choice(tmp_path):
    for first, name in ((0, "train"), (10, "val")):
        tar(
            tmp_path / f"{name}.tar",
            first,
            lambda n: {"json": json.dumps({"class": TREES[n], "category": n // 2}).encode()},
        )
    assert read(tmp_path, **SEVERAL.refusing(read, tmp_path)) == [TREES] * 2


def test_an_unusual_place_of_the_labels_is_named(tmp_path):
    both_splits(tmp_path / "hub", tree=TREES)
    Advice("Name one of its columns").refusing(read, tmp_path / "hub")
    assert read(tmp_path / "hub", label_column="tree") == [TREES] * 2
    for first, name in ((0, "train"), (10, "val")):
        tar(tmp_path / f"wds/{name}.tar", first, lambda n: {"txt": TREES[n].encode("utf-16")})
    Advice("label_column=NAME. Beside the images, it has").refusing(read, tmp_path / "wds")
    assert read(tmp_path / "wds", label_column="txt") == [TREES] * 2


def test_the_note_names_the_option_for_another_column(tmp_path):
    parquet(
        tmp_path / "a.parquet", label=[0, 1] * 2, tree=TREES, split=["train"] * 4, part=["train", "train", "val", "val"]
    )
    notes = read_dataset("classes", tmp_path).notes
    Advice("The shards' labels are those of").in_text(notes)
    Advice("The splits are those of the column").in_text(notes)
    assert read(tmp_path, label_column="tree", split_column="part") == [["oak", "elm"]] * 2


def test_class_labels_that_differ_between_splits_are_matched_by_name(tmp_path):
    from datasets import ClassLabel, Image

    for first, split, names in ((0, "train", ["oak", "elm"]), (10, "test", ["elm", "oak"])):
        rows = [{"img": {"bytes": png(first + n), "path": None}, "fine": n % 2, "age": n // 2} for n in range(4)]
        features = {"img": Image(), "fine": ClassLabel(names=names), "age": ClassLabel(names=["young", "old"])}
        hub_parquet(tmp_path / f"{split}-0.parquet", rows, features)
    assert read(tmp_path, **SEVERAL.refusing(read, tmp_path)) == [TREES, TREES[::-1]]
    parquet(tmp_path / "test-0.parquet", 10, fine=[0, 1] * 2)
    assert read(tmp_path, label_column="fine") == [TREES] * 2


def test_lists_of_classes_that_differ_between_splits_are_matched_by_name(tmp_path):
    for first, split, names in ((0, "train", "oak\nelm\n"), (10, "test", "elm\noak\n")):
        tar(tmp_path / split / "0.tar", first)
        (tmp_path / split / "classes.txt").write_text(names)
    assert read(tmp_path) == [TREES, TREES[::-1]]


def test_a_column_that_shows_two_numberings_gives_the_labels(tmp_path):
    parquet(tmp_path / "train.parquet", label=[0, 1] * 2, label_name=TREES)
    parquet(tmp_path / "test.parquet", 10, label=[0, 1] * 2, label_name=TREES[::-1])
    options = Advice(" Add --data-option ").refusing(read, tmp_path)
    assert read(tmp_path, **options) == [TREES, TREES[::-1]]


def test_folders_in_a_tar_that_show_two_numberings_are_refused(tmp_path):
    for first, split, names in ((0, "train", TREES), (10, "test", TREES[::-1])):
        samples = [
            {f"{name}/{n}.png": png(first + n), f"{name}/{n}.cls": b"%d" % (n % 2)} for n, name in enumerate(names)
        ]
        write_tar(tmp_path / f"{split}.tar", {name: content for each in samples for name, content in each.items()})
    assert read(tmp_path, **RENUMBERED.refusing(read, tmp_path)) == [["0", "1"] * 2] * 2


@pytest.mark.parametrize(
    ("first_label", "refused", "message", "mended", "expected"),
    [
        (1, "a\n\nc\nd\n", "Line 2 of .* is blank", "a\nb\nc\nd\n\n", ["b", "c"]),
        (1, "a\n", "use class 2, and only 1 are named", "a\nb\n", ["a", "b"]),
    ],
)
def test_no_line_of_the_list_of_classes_shifts_a_class(first_label, refused, message, mended, expected, tmp_path):
    for first, name in ((0, "train"), (10, "val")):
        tar(tmp_path / f"{name}.tar", first, lambda n: {"cls": b"%d" % (first_label + n % 2)})
    (tmp_path / "classes.txt").write_text(refused)
    with pytest.raises(UserError, match=message):
        read(tmp_path)
    (tmp_path / "classes.txt").write_text(mended, "utf-16", newline="\r\n")
    assert read(tmp_path) == [expected * 2] * 2


def test_a_tar_whose_samples_are_scattered_is_read_once_it_is_sorted(tmp_path):
    members = {f"{n}.cls": TREES[n].encode() for n in range(4)} | {f"{n}.png": png(n) for n in range(4)}
    write_tar(tmp_path / "val.tar", members)
    Advice("together, as tar --sort=name does").refusing(read, tmp_path)
    write_tar(tmp_path / "val.tar", dict(sorted(members.items())))
    assert read(tmp_path) == [[], TREES]


def twice(root):
    write_tar(root / "train-0.tar", {"a.png": png(0), "a.cls": b"0", "b.png": png(1), "b.cls": b"1"})
    write_tar(root / "train-1.tar", {"a.png": png(0), "a.cls": b"1"})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda root: parquet(root / "a.parquet", labels=[[0], [0, 1], [1], [0]]), "multi-label"),
        (lambda root: parquet(root / "a.parquet", label=["a", "b", "a|b", "a"]), "multi-label"),
        (twice, "a.png comes again with another label.*multi-label"),
        (
            lambda root: (parquet(root / "train.parquet"), parquet(root / "val.parquet", 9, label=[2] * 4)),
            "no training",
        ),
    ],
)
def test_labels_that_cannot_be_scored_do_not_stop_pre_training(write, message, tmp_path):
    write(tmp_path)
    with pytest.raises(UserError, match=message):
        read(tmp_path)
    assert read_dataset("none", tmp_path).train.samples
