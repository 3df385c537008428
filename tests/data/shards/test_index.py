import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.data_folders import edited_in_place
from tests.helpers.sharding import labels, parquet, png, tar, write_tar


@pytest.mark.parametrize(
    ("train", "scored", "name"),
    [
        ("plain_text/train-00000-of-00001-4fa2c1d09b7e3a65", "plain_text/test-00000-of-00001-9b7e3a654fa2c1d0", "test"),
        ("default/train/0000", "default/validation/0000", "validation"),
        ("cifar-10-train-0000", "cifar-10-val-0000", "val"),
        ("imagenet1k-train-0000", "imagenet1k-validation-00", "validation"),
        ("train2017_000", "val2017_000", "val"),
        ("train/part-00000-0a1b2c3d-aaaa-4bbb-8ccc-0123456789ab-c000.snappy", "valid/a", "valid"),
    ],
)
def test_the_split_is_in_the_name_or_the_folder(train, scored, name, tmp_path):
    parquet(tmp_path / f"{train}.parquet", count=6)
    parquet(tmp_path / f"{scored}.parquet", 10)
    assert read_dataset("classes", tmp_path).summary == f"6 images (train) and 4 images ({name}), 2 classes"
    assert read_dataset("none", tmp_path).summary == "6 images (train)"


def test_two_configs_are_not_merged(tmp_path):
    for number, name in enumerate(["big/train-0-of-1", "big/test-0-of-1", "small/train-0-of-1", "small/test-0-of-1"]):
        parquet(tmp_path / f"{name}.parquet", 10 * number)
    options = {}
    for _ in ("eval_split", "train_split"):
        options |= Advice("with + between them, as with").refusing(read_dataset, "classes", tmp_path, options)
    assert options == {"train_split": "big/train", "eval_split": "big/test"}
    assert audit(read_dataset("classes", tmp_path, options)).unused == {"small/": 2}


def test_a_number_in_the_name_of_a_hub_split_sets_it_apart(tmp_path):
    for number, name in enumerate(["train", "train800", "test", "test_2", "gaussian_noise"], 1):
        parquet(tmp_path / f"data/{name}-00000-of-00001.parquet", 20 * number, 2 * number)

    def sizes(**options):
        return [len(split.samples) for split in read_dataset("classes", tmp_path, options).splits]

    assert sizes() == [2, 6]
    assert sizes(train_split="train800", eval_split="gaussian_noise") == [4, 10]
    assert sizes(train_split="train+train800", eval_split="test_2") == [6, 8]
    parquet(tmp_path / "data/test-00001-of-00002.parquet")
    with pytest.raises(UserError, match="two versions of one split: test-00000-of-00001"):
        sizes()
    (tmp_path / "data/test-00000-of-00001.parquet").unlink()
    parquet(tmp_path / "data/test-00000-of-00002.parquet", 200)
    assert sizes() == [2, 8]


def test_tars_with_joined_names_and_dots_in_their_keys(tmp_path):
    for first, name in ((0, "cifar10train/0"), (10, "testset/0")):
        members = {}
        for number in range(4):
            members |= {f"{number}.rf.a.png": png(first + number), f"{number}.rf.a.cls": b"%d" % (number % 2)}
        write_tar(tmp_path / f"{name}.tar", members)
    assert labels(read_dataset("classes", tmp_path)) == [["0", "1", "0", "1"]] * 2


def test_copies_across_splits_are_refused_and_an_edited_shard_is_read_again(tmp_path, settled_files):
    tar(tmp_path / "train-0.tar")
    tar(tmp_path / "val-0.tar")
    with pytest.raises(UserError, match=r"4 of the 4 scored images are duplicates.*val-0\.tar/0\.png"):
        audit(read_dataset("classes", tmp_path)).check()
    with edited_in_place(tmp_path / "val-0.tar"):
        tar(tmp_path / "val-0.tar", 10)
    assert audit(read_dataset("classes", tmp_path)).duplicates == []
