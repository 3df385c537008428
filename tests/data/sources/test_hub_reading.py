"""What is read of a repository of the Hub, against what `datasets.load_dataset` gives for the same files."""

import json

import numpy as np
import pytest
import yaml

from ge2ae.data.factory import read_dataset
from ge2ae.data.images import sample_image
from ge2ae.data.sources.hub_card import choose_configuration
from ge2ae.utils.errors import DataError
from tests.helpers.advice import Advice
from tests.helpers.hub import serving
from tests.helpers.sharding import hub_parquet, labels, parquet, png, tar

PETS = ["cat", "dog"] * 2


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serving(tmp_path / "home", monkeypatch) as server:
        yield server


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


@pytest.fixture
def read(server, repository):
    """Publish the repository, and read it from the Hub."""

    def read(kind="classes", **options):
        server.push("org/set", repository)
        return read_dataset(kind, "hf:org/set", options)

    return read


def card(**content):
    return f"---\n{yaml.safe_dump(content)}---\n# A set\n"


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)


def write_shards(root, *paths):
    for number, path in enumerate(paths):
        parquet(root / path, first=10 * number, label=PETS)


def downloaded(server):
    return {name for name, *_ in server.storage.requests}


def assert_rows_as_in_datasets(dataset, root, image="image", label="label", config=None, names=None):
    import datasets

    loaded = datasets.load_dataset(str(root), config, cache_dir=str(root.parent / "arrow"))
    for split in dataset.splits:
        rows = loaded[split.name]
        names = names or getattr(rows.features[label], "names", None)
        assert labels(dataset)[dataset.splits.index(split)] == [names[each] if names else each for each in rows[label]]
        for sample, row in zip(dataset.decodable(split.samples), rows, strict=True):
            assert np.array_equal(sample_image(sample), row[image])


def split_files(**splits):
    return [{"split": split, "path": path} for split, path in splits.items()]


@pytest.mark.parametrize(
    ("configs", "paths"),
    [
        (None, "a.parquet b/c.parquet .hidden/train.parquet __old__/test.parquet"),
        (None, "data/train-00000-of-00001-ab12.parquet data/test_2-00000-of-00001.parquet test/0.parquet"),
        (None, "train/2.parquet train/10.parquet x/my_training/0.parquet dev2/0.parquet test.parquet"),
        (None, "train_1.parquet a-train.parquet x/val.parquet eval-1.parquet test.parquet contest.parquet"),
        ([{"data_files": "b/*.parquet"}], "a.parquet b/c.parquet b/d/e.parquet"),
        ([{"data_files": ["b/**", "a.parquet"]}], "a.parquet b/c.parquet b/d/e.parquet z.parquet"),
        (
            [{"data_files": split_files(fit=["b/*", "a*"], test="**/[xy]?.parquet")}],
            "a.parquet b/c.parquet c/x1.parquet",
        ),
        ([{"data_dir": "v2"}], "v1/train.parquet v2/train.parquet v2/test.parquet"),
        ([{"data_dir": "v2/", "data_files": split_files(test="a*")}], "a.parquet v2/a.parquet"),
        ([{"data_files": ".old/*"}], "a.parquet .old/b.parquet .old/.c.parquet"),
        ([{"data_dir": "a"}, {"data_dir": "b", "default": True}], "a/0.parquet b/0.parquet"),
        ([{"data_dir": "a"}, {"data_dir": "b", "config_name": "default"}], "a/0.parquet b/0.parquet"),
    ],
)
def test_files_are_sorted_into_splits_as_datasets_does(configs, paths, repository):
    import datasets

    files = dict.fromkeys(paths.split(), "")
    if configs:
        files["README.md"] = card(configs=[{"config_name": f"c{n}", **each} for n, each in enumerate(configs)])
    write(repository, files)
    builder = datasets.load_dataset_builder(str(repository), cache_dir=str(repository.parent / "arrow"))
    expected = {
        split: [path.removeprefix(f"{repository}/") for path in each]
        for split, each in builder.config.data_files.items()
    }
    assert choose_configuration("set", files, lambda path: files[path].encode(), None).splits == expected


def test_tars_keep_the_order_of_datasets_and_take_the_names_of_clip_benchmark(read, repository):
    for number in range(11):
        tar(repository / f"train/{number}.tar", first=10 * number)
    for number in range(2):
        tar(repository / f"test/{number}.tar", first=200 + 10 * number)
    write(repository, {"classnames.txt": "lynx\nfox\n", "train/nshards.txt": "11", "test/nshards.txt": "2"})
    assert_rows_as_in_datasets(read(), repository, "png", "cls", names=["lynx", "fox"])


def test_a_configuration_gives_the_files_their_order_the_class_names_and_the_counts(read, repository, server):
    for number, path in enumerate(["b/2.parquet", "a/1.parquet", "held.parquet", "other/train.parquet"]):
        parquet(repository / path, first=10 * number)
    info = {
        "config_name": "full",
        "features": features_with({"1": "no", "0": "007"}),
        "splits": [{"name": "train", "num_examples": 8}, {"name": "test", "num_examples": 4}],
    }
    configs = [
        {"config_name": "full", "data_files": split_files(train=["b/*", "a/*"], test="held.parquet")},
        {"config_name": "small", "data_dir": "other"},
    ]
    write(repository, {"README.md": card(configs=configs, dataset_info=[info])})
    options = Advice("and no single default. Choose one").refusing(read)
    dataset = read(**options)
    assert_rows_as_in_datasets(dataset, repository, config="full")
    assert "other/train.parquet" not in downloaded(server)
    assert read_dataset("classes", repository, options).fingerprint == dataset.fingerprint  # A clone.
    with pytest.raises(DataError, match=r"has no configuration 'ful'\. Set config to one of: full, small"):
        read(config="ful")

    for count in (3, 5):
        info["splits"][1]["num_examples"] = count
        write(repository, {"README.md": card(configs=configs, dataset_info=[info])})
        with pytest.raises(DataError, match=f"the split 'test' has {count} images, and 4 are here"):
            read(**options)


def features_with(names):
    return [{"name": "image", "dtype": "image"}, {"name": "label", "dtype": {"class_label": {"names": names}}}]


OLD_FEATURES = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["z", "a"]}}


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": card(dataset_info={"features": features_with(["z", "a"])})},
        {".huggingface.yaml": yaml.safe_dump({"dataset_info": {"features": features_with({0: "z", 1: "a"})}})},
        {"dataset_infos.json": json.dumps({"org--set": {"features": OLD_FEATURES}})},
        {"classnames.txt": "z\na\n"},
    ],
)
def test_class_names_are_found_wherever_a_repository_keeps_them(files, read, repository):
    parquet(repository / "train.parquet")
    parquet(repository / "test.parquet", first=10)
    write(repository, files)
    assert read().classes == ("z", "a")


@pytest.mark.parametrize(
    ("image", "label", "others"),
    [
        ("img", "fine_label", {"coarse_label": [0, 0, 1] * 2}),
        ("webp", "cls", {"__key__": [f"s{n:07}" for n in range(6)], "__url__": ["train/0.tar"] * 6}),
        ("image", "variant", {"bbox": [[1, 2, 3, 4]] * 6, "family": [0, 0, 1] * 2, "manufacturer": [0, 1, 1] * 2}),
        ("image", "common", {"label": [2, 0, 1] * 2, "scientific": ["Pica pica", "Sitta", "Sula"] * 2}),
    ],
)
def test_columns_like_those_of_miebs_repositories_need_label_column_at_most(image, label, others, read, repository):
    import datasets

    names = ["Cooper's Hawk", "F/A-18", "737-200"]
    kinds = {"cls": datasets.Value("int64"), "common": datasets.Value("string")}
    features = dict(datasets.Dataset.from_dict(others).features)
    features |= {image: datasets.Image(), label: kinds.get(label) or datasets.ClassLabel(names=names)}
    for number, split in enumerate(["train", "test"]):
        rows = [
            {image: {"bytes": png(10 * number + row)}, label: names[row % 3] if label == "common" else row % 3}
            | {name: cells[row] for name, cells in others.items()}
            for row in range(6)
        ]
        hub_parquet(repository / f"data/{split}-00000-of-00001.parquet", rows, features)
    numbers = ["0", "1", "2"] if label == "cls" else None
    assert_rows_as_in_datasets(read(label_column=label), repository, image, label, names=numbers)


@pytest.mark.parametrize(
    ("withheld", "options", "fetched", "used"),
    [
        ("test", {}, "train validation", ["train", "validation"]),
        ("validation", {}, "train validation test", ["train", "test"]),
        ("", {"eval_split": "test"}, "train test", ["train", "test"]),
        ("", {"train_split": "Extra"}, "extra validation", ["extra", "validation"]),
        ("", {"train_split": "train+validation"}, "train validation test", ["train+validation", "test"]),
    ],
)
def test_only_the_splits_that_are_read_are_fetched(withheld, options, fetched, used, read, repository, server):
    for number, split in enumerate(["train", "validation", "test", "extra", "unlabeled"]):
        cells = [-1] * 4 if split in (withheld, "unlabeled") else [0, 1] * 2
        parquet(repository / f"data/{split}-00000-of-00001.parquet", first=10 * number, label=cells)
    assert [split.name for split in read(**options).splits] == used
    assert downloaded(server) == {f"data/{split}-00000-of-00001.parquet" for split in fetched.split()}


def test_an_unknown_split_is_refused_before_any_download(read, repository, server):
    write_shards(repository, "train.parquet", "test.parquet")
    with pytest.raises(DataError, match=r"There is no split 'val'\. Set eval_split to one of: train, test"):
        read(eval_split="val")
    assert not downloaded(server)


def test_a_column_divides_a_repository_of_one_split(read, repository):
    parquet(repository / "all.parquet", label=PETS, split=["train", "train", "test", "test"])
    write(repository, {"README.md": card(dataset_info={"splits": [{"name": "train", "num_examples": 4}]})})
    assert labels(read(eval_split="test")) == [["cat", "dog"]] * 2


def test_a_loading_script_is_refused_and_its_conversion_is_read(read, repository, server, tmp_path):
    tar(repository / "data/train.tar")
    write(repository, {"set.py": "raise SystemExit"})
    write_shards(
        tmp_path / "converted", *(f"{name}/{split}/0000.parquet" for name in "ab" for split in ("train", "test"))
    )
    commit = server.push("org/set", tmp_path / "converted", ref="refs/convert/parquet")
    with pytest.raises(DataError, match=r"runs no code .* take hf:org/set@refs/convert/parquet\."):
        read()
    assert not any(file for *_, file in server.requests)

    dataset = read_dataset("classes", "hf:org/set@refs/convert/parquet", {"config": "b"})
    assert (labels(dataset), dataset.source) == ([PETS, PETS], f"hf:org/set@{commit}")
    assert downloaded(server) == {"b/train/0000.parquet", "b/test/0000.parquet"}
    assert read_dataset("classes", dataset.source, {"config": "b"}).fingerprint == dataset.fingerprint


def test_a_partial_conversion_is_refused_or_cautioned(read, repository):
    write_shards(repository, "default/partial-train/0000.parquet", "default/test/0000.parquet")
    dataset = read(**Advice("has converted only the start").refusing(read))
    assert labels(dataset) == [PETS, PETS]
    assert "only the start of a split" in dataset.cautions[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.zip": "", "figure.png": ""}, "keeps its data in train.zip"),
        ({"train.csv": "", "test.csv": ""}, "has no Parquet files, tar files or images"),
        ({"README.md": card(dataset_info={"features": [{"name": "url", "dtype": "string"}]})}, "holds no images"),
        ({"train_test.parquet": ""}, "'train' and 'test' of org/set both have train_test.parquet"),
        ({"README.md": "---\nconfigs: [\n---"}, "card of org/set cannot be read"),
        ({"README.md": card(configs=[{"config_name": "a", "data_files": "../a.parquet"}])}, "there is no file"),
        ({"README.md": card(configs=[{"config_name": "a", "data_files": {"..": "*"}}])}, "no name for a split"),
        ({"README.md": card(configs=[{"config_name": "a", "filters": [["label", "==", 1]]}])}, "filters the rows"),
    ],
)
def test_what_cannot_be_read_is_refused_before_any_download(files, message, read, repository, server):
    write(repository, files)
    with pytest.raises(DataError, match=message):
        read()
    assert not downloaded(server)


def test_class_folders_keep_the_order_of_datasets(read, repository, server):
    paths = [
        f"data/{split}/{name}/{n}.png" for split in ("train", "test") for name in ("pie", "pie 2") for n in (2, 10)
    ]
    write(repository, {path: png(number) for number, path in enumerate(paths)})
    assert_rows_as_in_datasets(read(), repository)
    assert len(read("none").train.samples) == 4

    with pytest.raises(DataError, match="no shards among which config could choose"):
        read_dataset("classes", repository, {"config": "default"})

    write(repository, {"data/val/0.png": png(20), "data/val/1.png": png(21)})
    write(repository, {"data/train/test tube/0.png": png(22), "data/test/test tube/0.png": png(23)})
    assert labels(read()) == [["pie 2", "pie 2", "pie", "pie", "test tube"]] * 2


def test_metadata_gives_the_order_and_the_card_the_splits_names_and_counts(read, repository):
    for number, folder in enumerate(["fit", "held"]):
        write(repository, {f"{folder}/{n}.png": png(10 * number + n) for n in range(4)})
        write(repository, {f"{folder}/metadata.csv": "file_name,label\n3.png,1\n0.png,0\n2.png,0\n1.png,1\n"})
    features = features_with(["z", "a"])
    configs = [{"config_name": "default", "data_files": split_files(train="fit/*", test="held/*")}]
    write(repository, {"README.md": card(configs=configs, dataset_info={"features": features})})
    assert_rows_as_in_datasets(read(), repository, names=["z", "a"])

    splits = [{"name": "test", "num_examples": 5}]
    write(repository, {"README.md": card(configs=configs, dataset_info={"splits": splits})})
    dataset = read(**Advice("Take another revision, or score these").refusing(read))
    assert "has 5 images, and 4 are here" in dataset.cautions[0]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("a/cat/0.png a/dog/1.png b/cat/2.png b/dog/3.png", "has no label"),
        ("images/0.png images/1.png masks/0.png masks/1.png", "has no label"),
        ("a/0.png a/metadata.csv b/1.png b/metadata.csv", "is not at the top of its split"),
    ],
)
def test_folders_that_are_hardly_classes_give_no_labels(paths, message, read, repository):
    write(repository, {path: png(number) for number, path in enumerate(paths.split())})
    with pytest.raises(DataError, match=message):
        read()
