"""MIEB's entries give mteb's rows in mteb's order, from tiny repositories that have what trips a careful reader."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.images import sample_image
from ge2ae.data.sources.catalogue import find_entry, own_entries
from ge2ae.utils.errors import DataError
from tests.helpers.catalogue import like_ours, use_entries
from tests.helpers.hub import serving
from tests.helpers.sharding import hub_parquet, write_tar
from tests.helpers.support import ge2ae, noise
from tools.check_catalogue import check

HUB_ENTRIES = [entry for entry in own_entries().values() if entry.mieb_task]
#: One entry for each way in which they are read.
KINDS = sorted({json.dumps(entry.options): entry.name for entry in HUB_ENTRIES}.values())
#: CLIP's names for ImageNet have this one twice.
CLASSES = ["missile", "tench", "missile"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serving(tmp_path / "home", monkeypatch) as server:
        yield server


def image(seed, kind="PNG"):
    """The first is partly transparent, and the second is turned by its EXIF tag."""
    picture = Image.fromarray(noise(seed)[:12])
    exif = Image.Exif()
    exif[0x0112] = 6 if seed == 1 else 1
    if seed == 0 and kind != "JPEG":
        picture.putalpha(Image.fromarray(np.tri(12, 16, dtype=np.uint8) * 255))
    file = io.BytesIO()
    picture.save(file, kind, exif=exif)
    return file.getvalue()


def rows_of(entry):
    """The seed and the label of each row. The scored split lacks a class, as Birdsnap's does."""
    train = [(seed, (2, 0, 1)[seed % 3]) for seed in range(12)]
    scored = [(seed, seed % 2) for seed in range(100, 120)]
    if entry.options.get("single_label"):
        train[-1] = (train[3][0], train[-1][1])
        scored[-1] = scored[-3]
    if entry.name == "fer2013":
        scored[:2] = train[4:6]
    return {"train": train, entry.options["eval_split"]: scored}


def write_parquet(entry, folder):
    """As `push_to_hub` writes it, with a second column of labels and a split that is not needed."""
    import datasets

    images, labels = entry.options["image_column"], entry.options["label_column"]
    features = {"family": datasets.ClassLabel(names=["a", "b"]), images: datasets.Image()}
    features[labels] = datasets.Value("int64") if labels == "cls" else datasets.ClassLabel(names=["oak", "elm", "ash"])
    spare = "test" if entry.options["eval_split"] == "validation" else "validation"
    for split, rows in {**rows_of(entry), spare: [(200, 0), (201, 1)]}.items():
        cells = [
            {"family": seed % 2, images: {"bytes": image(seed), "path": f"{seed}.png"}, labels: label}
            for seed, label in rows
        ]
        hub_parquet(folder / f"data/{split}-00000-of-00001.parquet", cells, features)


def write_tars(entry, folder):
    """As CLIP benchmark writes them. With more than ten, the order of the names is not that of the numbers."""
    ending = entry.options["image_column"]
    for split, rows in rows_of(entry).items():
        size = 1 if split == "train" else 10
        for start in range(0, len(rows), size):
            members = {}
            for row, (seed, label) in enumerate(rows[start : start + size], start):
                members[f"s{row:07}.cls"] = b"%d" % label
                members[f"s{row:07}.{ending}"] = image(seed, {"jpg": "JPEG", "webp": "WEBP"}[ending])
            write_tar(folder / f"{split}/{start // size}.tar", members)
        (folder / split / "nshards.txt").write_text(f"{len(rows) // size}\n")
    (folder / "classnames.txt").write_text("\n".join(CLASSES))


@pytest.fixture
def publish(server, tmp_path, monkeypatch):
    """Serve a tiny repository at an entry's own address, and give the entry its counts."""

    def publish(name, write=write_parquet, **changes):
        entry = own_entries()[name]
        write(entry, tmp_path / "set")
        repository, commit = entry.hub.split("@")
        server.push(repository, tmp_path / "set", commit=commit)
        splits = {split: len(rows) for split, rows in rows_of(entry).items()}
        use_entries(tmp_path, monkeypatch, **{name: like_ours(name, splits=splits, classes=3, **changes)})
        return entry

    return publish


@pytest.mark.parametrize(
    ("name", "write"),
    [
        *((name, write_parquet) for name in KINDS),
        *((name, write_tars) for name in ("fer2013", "imagenet-mieb", "pcam")),
    ],
)
def test_the_rows_are_those_that_mteb_loads(name, write, publish, tmp_path):
    import datasets

    left_out = [5] if own_entries()[name].leave_out else []
    entry = publish(name, write, leave_out={"train": left_out} if left_out else {})
    dataset = read_dataset("classes", f"@{name}")
    audit(dataset).check()
    assert [split.name for split in dataset.splits] == list(entry.splits)

    loaded = datasets.load_dataset(str(tmp_path / "set"), cache_dir=str(tmp_path / "loaded"))
    for split in dataset.splits:
        rows = [row for number, row in enumerate(loaded[split.name]) if split is dataset.eval or number not in left_out]
        for sample, row in zip(dataset.decodable(split.samples), rows, strict=True):
            assert sample["gt_label"] == row[entry.options["label_column"]]
            assert np.array_equal(sample_image(sample), row[entry.options["image_column"]].convert("RGB"))


@pytest.mark.parametrize("name", ["imagenet-10", "imagenet-dog-15", "tiny-imagenet"])
def test_a_clustering_set_is_its_one_split_and_serves_no_classifier(name, server, tmp_path, monkeypatch):
    entry = own_entries()[name]
    (split,) = entry.splits
    write_parquet(entry, tmp_path / "set")
    repository, commit = entry.hub.split("@")
    server.push(repository, tmp_path / "set", commit=commit)
    use_entries(tmp_path, monkeypatch, **{name: like_ours(name, splits={split: 20}, classes=2)})
    dataset = read_dataset("matches", f"@{name}")
    audit(dataset).check()
    assert [sample["gt_label"] for sample in dataset.eval.samples] == [label for _, label in rows_of(entry)[split]]
    assert not dataset.cautions and not audit(dataset).cautions
    assert {path.partition("-")[0] for path, *_ in server.storage.requests} == {f"data/{split}"}
    with pytest.raises(DataError, match="are matches, and this task needs classes"):
        read_dataset("classes", f"@{name}")


def test_get_fetches_the_splits_that_are_asked_for_and_list_asks_no_server(publish, server, capsys):
    def fetched_splits():
        return sorted(name.partition("-")[0].removeprefix("data/") for name, *_ in server.storage.requests)

    entry = publish("mnist")
    assert ge2ae("data", "list") == 0
    assert not server.requests
    assert ge2ae("data", "get", "mnist", "--dry-run") == 0
    assert "@mnist needs a download of " in capsys.readouterr().out
    assert (find_entry("mnist").is_cached(), fetched_splits()) == (False, [])

    assert ge2ae("data", "get", "mnist") == 0
    assert capsys.readouterr().out == f"{read_dataset('classes', '@mnist').root}\n"
    server.requests.clear()
    assert (find_entry("mnist").is_cached(), server.requests, fetched_splits()) == (True, [], ["test", "train"])

    assert ge2ae("data", "get", f"hf:{entry.hub}", "--data-option", "mnist.eval_split=validation") == 0
    assert fetched_splits() == ["test", "train", "validation"]


def test_the_comparison_with_mteb_finds_what_differs(tmp_path, monkeypatch, capsys):
    entry = own_entries()["mnist"]
    monkeypatch.setattr("tools.check_catalogue.own_entries", lambda: {"mnist": entry})
    repository, commit = entry.hub.split("@")
    code = f"""class Digits(AbsTaskClassification):
    input_column_name: str = "image"
    metadata = TaskMetadata(
        name="MNIST", type="ImageClassification", eval_splits=["test"], main_score="accuracy",
        dataset={{"path": "{repository}", "revision": "{commit}"}},
    )
"""
    statistics = {
        split: {"num_samples": n, "image_statistics": {"unique_images": n}, "label_statistics": {"unique_labels": 10}}
        for split, n in entry.splits.items()
    }
    task = tmp_path / "mteb/tasks/classification/eng/digits.py"
    counts = tmp_path / "mteb/descriptive_stats/Image/ImageClassification/MNIST.json"
    for path, text in ((task, code), (counts, json.dumps(statistics))):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    assert check(tmp_path) == 0

    task.write_text(code.replace(commit, "b" * 40) + "    label_column_name = 'cls'\n    def load_data(self): ...\n")
    counts.write_text(json.dumps(statistics).replace("60000", "59999"))
    assert check(tmp_path) == 1
    keys = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("@mnist")]
    assert keys == ["hub", "label_column", "splits", "the"]
