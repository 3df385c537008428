"""Shards that lack files or images are never scored as if they were whole."""

import json

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.leaderboard.board import read_board
from ge2ae.leaderboard.render import FORMATS
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.sharding import parquet, tar
from tests.helpers.support import ge2ae

INCOMPLETE = Advice("or go on with a caution beside every score")
DAMAGED = Advice("Or go on without that shard")
SPLITS = {"train": {"num_examples": 4}, "test": {"num_examples": 8}}
CARD = """---
dataset_info:
- config_name: other
  splits:
  - {name: test, num_examples: 1}
- config_name: default
  splits:
  - {name: train, num_examples: 4}
  - {name: test, num_examples: 8}
---
# A card
"""


def write(root, *names, start=0):
    """Write four images under each name."""
    for number, name in enumerate(names, start):
        (tar if name.endswith(".tar") else parquet)(root / name, 10 * number)


@pytest.mark.parametrize(
    ("here", "rest", "files", "evidence"),
    [
        ("train-0-of-1.parquet test-0-of-2.parquet", "test-1-of-2.parquet", {}, "there are 2, and 1 are here"),
        ("train-1-of-2.parquet test.parquet", "train-0-of-2.parquet", {}, "there are 2, and 1 are here"),
        ("train/0.tar val/0.tar val/2.tar", "val/1.tar", {}, "in val/ leave out 1.tar"),
        ("train-0000.tar val-0001.tar val-0003.tar", "val-0002.tar", {}, "leave out val-0002.tar"),
        ("train-000.tar train-001.tar val-001.tar", "val-000.tar", {}, "leave out val-000.tar"),
        ("train/0000.parquet train/0002.parquet test/0000.parquet", "train/0001.parquet", {}, "0001.parquet"),
        ("train-0.tar val-0.tar val-100.tar val-300.tar", "val-200.tar", {}, "leave out val-200.tar"),
        ("train/0.tar test/0.tar", "test/1.tar", {"test/nshards.txt": "2\n"}, "there are 2 shards, and 1"),
        ("train-0.tar val-0.tar", "val-1.tar", {"sizes.json": {"val-0.tar": 4, "val-1.tar": 4}}, "here: val-1.tar"),
        (
            "x-train-0.tar x-val-0.tar",
            "x-val-1.tar",
            {"_info.json": {"splits": {"train": {"num_samples": 4}, "val": {"num_samples": 8}}}},
            "'val' has 8 images, and 4 are here",
        ),
        ("train.parquet test-0.parquet", "test-1.parquet", {"dataset_info.json": {"splits": SPLITS}}, "has 8 images"),
        ("train.parquet test-0.parquet", "test-1.parquet", {"dataset_infos.json": {"a": {"splits": SPLITS}}}, "has 8"),
        ("data/train.parquet data/test-0.parquet", "data/test-1.parquet", {"README.md": CARD}, "README.md says"),
    ],
)
def test_missing_shards_are_refused_until_they_are_fetched_or_allowed(here, rest, files, evidence, tmp_path):
    write(tmp_path, *here.split())
    for name, content in files.items():
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    options = INCOMPLETE.refusing(read_dataset, "classes", tmp_path)
    (caution,) = read_dataset("classes", tmp_path, options).cautions
    assert evidence in caution
    assert str(tmp_path) not in caution

    write(tmp_path, rest, start=20)
    whole = read_dataset("classes", tmp_path)
    assert len(whole.samples) == 4 * (len(here.split()) + 1)
    assert whole.cautions == ()


@pytest.mark.parametrize(
    "names",
    [
        "train-1.tar train-2.tar val-1.tar",
        "train/s-000.tar train/s-002.tar train/s-003.tar val/s-001.tar val/s-004.tar",
        "train2017.tar train2019.tar val2017.tar",
        "train_224.parquet test_224.parquet",
        "train/part-00000-c000.snappy.parquet train/part-00007-c000.snappy.parquet test/part-00003-c000.snappy.parquet",
        "train/n01440764.tar train/n01443537.tar val/n01440764.tar",
    ],
)
def test_numbers_that_show_no_gap_pass(names, tmp_path):
    write(tmp_path, *names.split())
    assert len(read_dataset("classes", tmp_path).samples) == 4 * len(names.split())


@pytest.mark.parametrize(
    ("names", "evidence"),
    [
        ("train-0.tar val-0.tar val-1.tar.part", "val-1.tar.part in ./ has not finished"),
        ("default/partial-train/0000.parquet default/test/0000.parquet", "only the start of a split"),
    ],
)
def test_the_names_of_unfinished_copies_tell_too(names, evidence, tmp_path):
    write(tmp_path, *names.split())
    options = INCOMPLETE.refusing(read_dataset, "classes", tmp_path)
    assert evidence in read_dataset("classes", tmp_path, options).cautions[0]


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("tar", lambda content: content[:5000], "no whole and uncompressed tar"),
        ("tar", lambda content: content[:2560], "breaks off"),
        ("tar", lambda _: b"", "no whole and uncompressed tar"),
        ("tar", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("parquet", lambda content: content[:-20], "no whole Parquet file"),
        ("parquet", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_shard_is_refused_if_its_split_is_used(suffix, damage, message, tmp_path):
    write(tmp_path, *(f"{name}.{suffix}" for name in ("train-0", "val-0", "val-1", "test-0")))
    shard = tmp_path / f"val-1.{suffix}"
    content = shard.read_bytes()
    for path in (shard, tmp_path / f"test-0.{suffix}"):
        path.write_bytes(damage(content))
    with pytest.raises(UserError, match=message):
        read_dataset("classes", tmp_path)
    partial = read_dataset("classes", tmp_path, DAMAGED.refusing(read_dataset, "classes", tmp_path))
    assert len(partial.eval.samples) == 4
    assert partial.cautions == (f"the data is incomplete. These shards are damaged, and left out: val-1.{suffix}.",)
    shard.write_bytes(content)
    assert len(read_dataset("classes", tmp_path).eval.samples) == 8


def test_sorted_shards_that_end_before_the_last_class_lack_a_shard(tmp_path):
    parquet(tmp_path / "train-000.parquet", label=[0, 1, 2, 2])
    parquet(tmp_path / "test-000.parquet", 10, 10, label=[0] * 5 + [1] * 5)
    options = INCOMPLETE.refusing(read_dataset, "classes", tmp_path)
    assert "ends after 2 of the 3 classes" in read_dataset("classes", tmp_path, options).cautions[0]
    parquet(tmp_path / "test-001.parquet", 20, label=[2] * 4)
    assert len(read_dataset("classes", tmp_path).eval.samples) == 14


def test_a_damaged_count_is_not_passed_over(tmp_path):
    write(tmp_path, "train.parquet", "test.parquet")
    (tmp_path / "dataset_info.json").write_text('{"splits": {')
    with pytest.raises(UserError, match="Mend or remove it"):
        read_dataset("classes", tmp_path)
    (tmp_path / "dataset_info.json").unlink()
    assert len(read_dataset("classes", tmp_path).samples) == 8


def test_a_card_counts_all_rows_that_a_column_divides(tmp_path):
    parquet(tmp_path / "train.parquet", label=[0, 1] * 2, split=["train", "train", "test", "test"])
    (tmp_path / "README.md").write_text(CARD)
    assert read_dataset("classes", tmp_path).summary == "2 images (train) and 2 images (test), 2 classes"


def test_only_what_a_score_rests_on_must_be_whole(tmp_path):
    write(tmp_path, "train-0-of-2.parquet", "train-1-of-2.parquet", "test-0-of-2.parquet")
    assert read_dataset("classes", tmp_path, {"hold_out": True}).cautions == ()
    (tmp_path / "train-1-of-2.parquet").unlink()
    assert "there are 2, and 1 are here" in read_dataset("none", tmp_path).notes[-1]
    INCOMPLETE.refusing(read_dataset, "none", tmp_path, {"hold_out": True})
    assert len(read_dataset("none", tmp_path, {"hold_out": True, "allow_incomplete": True}).samples) < 4


@pytest.mark.slow
def test_the_caution_reaches_every_format(encoder_file, tmp_path, capsys):
    write(tmp_path / "data", "train-00000-of-00001.parquet", "test-00000-of-00003.parquet")
    assert ge2ae("check", tmp_path / "data", "--task", "knn", "--out", tmp_path / "sheet.png") != 0
    assert INCOMPLETE.in_text("".join(capsys.readouterr())) == {"allow_incomplete": "true"}
    inputs = ["--encoder", encoder_file, "--data-root", tmp_path / "data", "--work-dir", tmp_path / "run"]
    assert ge2ae("train", "classification/knn_quick.py", *inputs, "--data-option", "allow_incomplete=true") == 0
    for render in FORMATS.values():
        assert "there are 3, and 1 are here" in render(read_board([tmp_path / "run"]))
