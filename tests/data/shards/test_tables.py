import json

import datasets
import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.images import sample_rgb
from ge2ae.utils.errors import DataError
from tests.helpers.hub import serving
from tests.helpers.label_tables import label_sets, targets
from tests.helpers.layouts import write
from tests.helpers.sharding import hub_parquet, parquet, png, tar
from tests.helpers.support import noise, save_distinct

NAMES = ["sea lion", "cat", "dog"]
LISTS = [[0], [1, 0], [], [2]]
SETS = [["sea lion"], ["cat", "sea lion"], [], ["dog"]]
WEIGHTS = [1.5, -2.25, 1.125, 400.0]


def write_hub_set(root):
    features = {
        "image": datasets.Image(),
        "labels": datasets.Sequence(datasets.ClassLabel(names=NAMES)),
        "weight": datasets.Value("float32"),
        "embedding": datasets.Sequence(datasets.Value("float32")),
        "patient_id": datasets.Value("int64"),
    }
    for shard, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        rows = [
            {"labels": own, "weight": weight, "embedding": [0.5], "patient_id": 2 * shard + n // 2}
            | {"image": {"bytes": png(4 * shard + n), "path": None}}
            for n, (own, weight) in enumerate(zip(LISTS, WEIGHTS, strict=True))
        ]
        hub_parquet(root / f"data/{name}.parquet", rows, features)
    return root


def test_a_list_of_class_labels_and_a_float_column_are_read(tmp_path):
    assert label_sets(write_hub_set(tmp_path)) == SETS * 3
    assert targets(tmp_path) == WEIGHTS * 3
    dataset = read_dataset("numbers", tmp_path)
    assert [(split.name, len(split.samples)) for split in dataset.splits] == [("train", 8), ("test", 4)]
    assert dataset.groups_of(dataset.train).count == 4
    assert (sample_rgb(next(dataset.decodable(dataset.eval.samples))) == noise(8)).all()
    assert not audit(dataset).unused


def test_a_dataset_of_the_hub_is_read(tmp_path, monkeypatch):
    with serving(tmp_path / "home", monkeypatch) as server:
        server.push("org/set", write_hub_set(tmp_path / "set"))
        assert label_sets("hf:org/set") == SETS * 3
        assert targets("hf:org/set") == WEIGHTS * 3


def test_a_missing_shard_is_refused(tmp_path):
    (write_hub_set(tmp_path) / "data/train-00001-of-00002.parquet").unlink()
    with pytest.raises(DataError, match="are incomplete"):
        targets(tmp_path)
    assert "incomplete" in read_dataset("numbers", tmp_path, {"allow_incomplete": True}).cautions[0]


def test_flags_and_a_column_of_splits_are_read(tmp_path):
    parquet(tmp_path / "a.parquet", cat=[True, False, True, False], dog=[1, 1, 0, 0], split=["train", "val"] * 2)
    assert label_sets(tmp_path) == [["cat", "dog"], ["cat"], ["dog"], []]


def test_withheld_targets_are_passed_over_and_others_that_are_no_number_are_named(tmp_path):
    parquet(tmp_path / "train.parquet", weight=WEIGHTS)
    parquet(tmp_path / "test.parquet", first=4, weight=[None] * 4)
    assert targets(tmp_path) == WEIGHTS
    parquet(tmp_path / "test.parquet", first=4, weight=[1.0, float("nan"), 2.0, 3.0])
    with pytest.raises(DataError, match=r"Line 2 of .*test.parquet has the target 'nan'"):
        targets(tmp_path)


def test_tars_are_refused_with_the_layouts_that_are_read(tmp_path):
    tar(tmp_path / "train.tar")
    with pytest.raises(DataError, match=r"(?s)in no layout that this task reads.*Parquet shards"):
        targets(tmp_path)


@pytest.mark.parametrize("parent", ["", "data/"])
def test_an_imagefolder_is_read(tmp_path, parent):
    for split in ("train", "test"):
        save_distinct(tmp_path, *(f"{parent}{split}/{n}.png" for n in range(4)))
        rows = ({"file_name": f"{n}.png", "tags": SETS[n], "weight": WEIGHTS[n]} for n in range(4))
        write(tmp_path / f"{parent}{split}/metadata.jsonl", "\n".join(map(json.dumps, rows)))
    assert label_sets(tmp_path) == SETS * 2
    assert targets(tmp_path) == WEIGHTS * 2
    assert read_dataset("numbers", tmp_path).eval.samples[0]["img_path"] == str(tmp_path / f"{parent}test/0.png")


def test_joined_splits_are_read_and_must_be_whole(tmp_path):
    for number, name in enumerate(["train", "val-00000-of-00002", "test"]):
        parquet(tmp_path / f"{name}.parquet", first=4 * number, weight=WEIGHTS)
    with pytest.raises(DataError, match="are incomplete"):
        targets(tmp_path, {"eval_split": "val+test"})
    assert targets(tmp_path, {"eval_split": "val+test", "allow_incomplete": True}) == WEIGHTS * 3
