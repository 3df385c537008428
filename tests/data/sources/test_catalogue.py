"""The catalogue's files, the checks of an entry, and `ge2ae data`."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from ge2ae.cli import main
from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.grouping import discovery
from ge2ae.data.sources.catalogue import all_entries, find_entry, own_entries
from ge2ae.utils import plugins
from ge2ae.utils.errors import ConfigError, DataError
from tests.helpers.catalogue import as_toml, use_entries
from tests.helpers.data_folders import names
from tests.helpers.file_server import FileServer, zip_bytes
from tests.helpers.layouts import class_folders
from tests.helpers.support import ge2ae, python, save_distinct

PINNED = "someone/trees@" + "a" * 40


@pytest.fixture
def trees(tmp_path, monkeypatch):
    """Declares an entry of 8 training and 4 validation images in 2 classes, and gives its server."""
    folder = class_folders(tmp_path / "source")
    save_distinct(folder, "extra/oak/0.png", "extra/elm/0.png")
    with FileServer({"trees.zip": zip_bytes(folder)}) as server:

        def declare(name="trees", **changes):
            entry = {"labels": "classes", "classes": 2, "splits": {"train": 8, "val": 4}, "terms": "Plant one."}
            use_entries(tmp_path, monkeypatch, **{name: entry | {"files": [server.entry("trees.zip")]} | changes})
            return server

        yield declare


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"splits": {"train": 1000, "val": 4}}, "the split 'train' has 8 images and not 1,000"),
        ({"splits": {"train": 8, "val": 3}}, "the split 'val' has 4 images and not 3"),
        ({"splits": {"train": 8, "test": 4}}, "the split 'val' is none of train, test"),
        ({"classes": 3}, "it has 2 classes and not 3"),
    ],
)
def test_other_counts_than_the_entrys_are_refused(trees, changes, fault):
    trees(**changes)
    for options in ({}, {"hold_out": True}):
        with pytest.raises(DataError, match=f"is not @trees as published: {fault}.*own.toml"):
            read_dataset("classes", "@trees", options)


def test_a_cache_that_has_lost_an_image_is_refused_until_it_is_fetched_again(trees):
    trees()
    root = read_dataset("classes", "@trees").root
    (root / "train/oak/0.png").unlink()
    for labels in ("classes", "none"):
        with pytest.raises(DataError, match=r"'train' has 7 images and not 8\. Delete that folder"):
            read_dataset(labels, "@trees")
    assert len(read_dataset("classes", root).train.samples) == 7
    shutil.rmtree(root)
    assert len(read_dataset("classes", "@trees").train.samples) == 8


def test_a_missing_scored_split_is_not_made_up(tmp_path, monkeypatch):
    shutil.rmtree(class_folders(tmp_path / "source") / "val")
    with FileServer({"trees.zip": zip_bytes(tmp_path / "source")}) as server:
        files = [server.entry("trees.zip")]
        whole = {"files": files, "splits": {"train": 8}}
        use_entries(tmp_path, monkeypatch, trees={"files": files, "splits": {"train": 8, "val": 4}}, whole=whole)
        with pytest.raises(DataError, match="it has no split to score"):
            read_dataset("classes", "@trees")
        assert read_dataset("classes", "@whole").eval.derived_by == "hold_out"


def test_the_users_options_win_and_may_name_a_split_that_is_not_counted(trees):
    trees(options={"eval_split": "val", "max_duplicates": 0.5})
    dataset = read_dataset("classes", "@trees", {"eval_split": "extra"})
    assert (len(dataset.eval.samples), dataset.options.max_duplicates) == (2, 0.5)
    assert len(read_dataset("classes", "@trees", {"hold_out": True}).eval.samples) == 2


def test_published_splits_are_never_refused_for_duplicates_and_a_users_own_are(trees, tmp_path):
    server = trees()
    source = tmp_path / "source"
    for split in ("val", "extra"):
        for copy in (source / split).glob("*/*.png"):
            copy.write_bytes(min((source / "train" / copy.parent.name).iterdir()).read_bytes())
    server.files["trees.zip"] = zip_bytes(source)
    trees()
    findings = audit(read_dataset("classes", "@trees"))
    findings.check()
    assert "4 of the 4 scored images are duplicates" in " ".join(findings.notes)
    for root, options in (("@trees", {"eval_split": "extra"}), ("@trees", {"max_duplicates": 0.5}), (source, {})):
        with pytest.raises(DataError, match="over the limit"):
            audit(read_dataset("classes", root, options)).check()


def test_few_shot_searches_only_the_scored_images_of_a_large_entry(trees, encoder_file, tmp_path, monkeypatch):
    trees()
    searched = []

    def find_groups(images, rows):
        searched.append(len(images.samples[rows]))
        return discovery.find_groups(images, rows)

    monkeypatch.setattr("ge2ae.data.grouping.notes.MAX_PUBLISHED_SEARCHED", 7)
    monkeypatch.setattr("ge2ae.data.dataset.find_groups", find_groups)
    arguments = ("--data-root", "@trees", "--encoder", encoder_file, "--work-dir", tmp_path / "run")
    assert ge2ae("train", "classification/few-shot_quick.py", *arguments) == 0
    assert set(searched) == {4}
    assert "too many to search for data leakage" in (tmp_path / "run/result.json").read_text()


def test_rows_to_leave_out_count_and_are_not_read(trees, tmp_path):
    trees(leave_out={"train": [1, 6]})
    everything = read_dataset("classes", tmp_path / "source")
    dataset = read_dataset("classes", "@trees")
    kept = [name for row, name in enumerate(names(everything, everything.train)) if row not in (1, 6)]
    assert names(dataset, dataset.train) == kept
    assert "Of the split 'train', @trees leaves out these rows: 1, 6." in dataset.notes


def test_a_task_that_needs_other_labels_downloads_nothing(trees):
    server = trees()
    with pytest.raises(DataError, match="labels of @trees are classes, and this task needs masks"):
        read_dataset("masks", "@trees")
    assert not server.requests


def test_an_entry_that_replaces_one_of_ours_is_never_recorded_as_ours(trees, monkeypatch):
    trees("cifar10")
    source = read_dataset("classes", "@cifar10").source
    assert source.startswith("@cifar10+")
    assert read_dataset("classes", source).source == source
    trees("cifar10", options={"eval_split": "extra"})
    with pytest.raises(ConfigError, match="here @cifar10 stands for other files"):
        read_dataset("classes", source)
    monkeypatch.delenv("GE2AE_CATALOGUE")
    with pytest.raises(ConfigError, match="name its file in GE2AE_CATALOGUE"):
        read_dataset("classes", source)
    assert not find_entry("cifar10").is_cached()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cifar-100", "Did you mean @cifar100 or"),
        ("COCO", "Did you mean @coco"),
        ("flowers", "Did you mean @flowers102 or @flowers102-mieb"),
        ("../coco/..", "The catalogue has no @../coco/.."),
        ("", "The catalogue has no @. `ge2ae data list`"),
        ("mnist@main", "is pinned, and takes no revision. For another revision, write hf:mteb/mnist@main."),
        ("coco@2014", "@coco is pinned, and takes no revision."),
    ],
)
def test_a_name_that_is_not_in_the_catalogue(name, message):
    with pytest.raises(ConfigError) as caught:
        find_entry(name)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "entry", "fault"),
    [
        ("../trees", {"hub": PINNED}, "lower-case letters"),
        ("a.b", {"hub": PINNED}, "lower-case letters"),
        ("trees", 3, "Expected `object`, got `int`"),
        ("trees", {}, "either files or hub"),
        ("trees", {"hub": PINNED, "files": [{"url": "https://a.example/a.zip"}]}, "either files or hub"),
        ("trees", {"hub": "someone/trees@main"}, "all 40 digits"),
        ("trees", {"hub": PINNED, "origin": ""}, "unknown field `origin`"),
        ("trees", {"hub": PINNED, "classes": "ten"}, "at `$.classes`"),
        ("trees", {"hub": PINNED, "options": {"split": "val"}}, "Unknown data option 'split'"),
        ("trees", {"hub": PINNED, "splits": {"train": 4}, "leave_out": {"trian": [1]}}, "leave_out names 'trian'"),
        ("trees", {"hub": PINNED, "splits": {"train": 4}, "leave_out": {"train": [4]}}, "leave_out names 'train'"),
        ("trees", {"files": [{"url": "https://a.example/a.zip", "into": "../up"}]}, "must be a subfolder"),
    ],
)
def test_a_broken_entry_is_named_with_its_file_and_its_fault(name, entry, fault, tmp_path, monkeypatch):
    path = use_entries(tmp_path, monkeypatch, **{name: entry})
    with pytest.raises(ConfigError) as caught:
        all_entries()
    assert f"{name!r} of the catalogue {path}" in str(caught.value)
    assert fault in str(caught.value)


def test_several_files_are_read_in_order_and_a_bad_one_is_named(tmp_path, monkeypatch):
    first, second = tmp_path / "first.toml", tmp_path / "second.toml"
    monkeypatch.setenv("GE2AE_CATALOGUE", f"{first}{os.pathsep}{second}{os.pathsep}")
    first.write_text(f"[a]\nhub = '{PINNED}'\n[b]\nhub = '{PINNED}'\n", encoding="utf-8-sig")
    with pytest.raises(ConfigError, match=r"second.toml cannot be read: No such file.*GE2AE_CATALOGUE"):
        all_entries()
    second.write_text("[b")
    with pytest.raises(ConfigError, match=r"second.toml cannot be read: .* It must be UTF-8 TOML"):
        all_entries()
    second.write_text(f"[b]\nhub = '{PINNED}'\n")
    assert [find_entry(name).origin for name in "ab"] == [str(first), str(second)]


def test_a_plugin_adds_entries_and_replaces_none(tmp_path, monkeypatch, request, capsys):
    modules = {"adds": "Path(__file__).with_name('sets.toml')", "lost": "'nowhere.toml'", "numbers": "3"}
    (metadata := tmp_path / "others-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: others\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("\n".join(["[ge2ae.plugins]", *(f"{n} = sets_{n}" for n in modules)]))
    for name, value in modules.items():
        (tmp_path / f"sets_{name}.py").write_text(f"from pathlib import Path\nCATALOGUE = {value}")
        request.addfinalizer(lambda name=name: sys.modules.pop(f"sets_{name}", None))
    (tmp_path / "sets.toml").write_text("".join(f"{name} = {as_toml({'hub': PINNED})}\n" for name in ("trees", "coco")))
    monkeypatch.syspath_prepend(tmp_path)
    plugins._installed.cache_clear()
    request.addfinalizer(plugins._installed.cache_clear)

    assert find_entry("trees").source.startswith("@trees+")
    assert find_entry("coco") == own_entries()["coco"]
    with pytest.raises(ConfigError, match=r"no @bushes.*'lost'.*nowhere.toml"):
        find_entry("bushes")
    taken, lost, numbers = capsys.readouterr().err.splitlines()
    assert "its CATALOGUE has names that are taken: coco" in taken
    assert "'lost'" in lost
    assert "'numbers'" in numbers


def test_get_fills_the_cache_that_list_shows(trees, capsys):
    def printed(*arguments):
        assert ge2ae("data", *arguments) == 0
        return capsys.readouterr().out

    def is_listed_as_cached():
        (row,) = (line for line in printed("list").splitlines() if line.startswith("@trees"))
        (plain,) = json.loads(printed("list", "--json", "trees"))
        assert (" yes " in row) == plain["cached"]
        return plain["cached"]

    server = trees()
    size = f"{len(server.files['trees.zip']) / 1000:.1f} kB"
    assert printed("get", "--dry-run", "trees", "@cifar10", "inat2019").splitlines() == [
        f"@trees needs a download of {size}.",
        "@cifar10 needs a download of 170.5 MB.",
        "@inat2019 needs a download of unknown size.",
        "That is at least 170.5 MB in all.",
    ]
    assert not is_listed_as_cached()
    assert not server.requests

    folder = Path(printed("get", "trees", "@trees").removesuffix("\n"))
    assert folder == read_dataset("classes", "@trees").root
    assert is_listed_as_cached()
    assert printed("get", "trees", "--dry-run") == "@trees needs no download.\n"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["treez"], "Did you mean @trees"),
        (["imagenet"], "log in at"),
        (["imagenet", "--dry-run"], "log in at"),
        (["--data-option", "bushes.eval_split=val"], "names no dataset"),
        (["--data-option", "split=val"], "Unknown data option"),
    ],
)
def test_get_finds_a_mistake_before_the_first_download(trees, arguments, message, capsys):
    server = trees()
    assert ge2ae("data", "get", "trees", *arguments) == 2
    assert message in capsys.readouterr().err
    assert not server.requests


def test_list_shows_an_entrys_source_credit_and_terms(capsys):
    assert ge2ae("data", "list", "@inat2018", "birdsnap") == 0
    text = capsys.readouterr().out
    for entry in (find_entry("inat2018"), find_entry("birdsnap")):
        files = [fact for file in entry.files for fact in (file.url, file.md5)] or [entry.hub, "label_column=common"]
        assert all(fact in text for fact in (*files, entry.credit, entry.terms, entry.page, entry.metric))


def test_list_and_help_print_in_an_ascii_locale(trees, monkeypatch):
    trees(title="Bäume")
    output = io.BytesIO()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(output, "ascii", write_through=True))
    assert ge2ae("data", "list") == 0
    with pytest.raises(SystemExit):
        main(["--help"])
    assert {"Bäume", "Ge²-AE,"} <= set(output.getvalue().decode().split())


def test_list_imports_no_torch():
    code = "import sys; from ge2ae.cli import main; main(['data', 'list']); assert 'torch' not in sys.modules"
    done = python("-c", code)
    assert done.returncode == 0, done.stderr
    assert all(f"@{name} " in done.stdout for name in own_entries())
