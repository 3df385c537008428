"""Fetching from a local server that behaves as the Hub does."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub.utils import _http

from ge2ae.data.factory import read_dataset
from ge2ae.data.sources import hub_cache
from ge2ae.data.sources.hub import HubDataset
from ge2ae.utils.errors import DataError
from tests.helpers.hub import MEMBER, serving
from tests.helpers.sharding import as_parquet, parquet
from tests.helpers.support import ROOT

TRAIN = "data/train-00000-of-00001.parquet"
TEST = "data/test-00000-of-00001.parquet"
UNLABELLED = "data/unlabeled-00000-of-00001.parquet"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_cache, "time", SimpleNamespace(sleep=lambda seconds: None))
    with serving(tmp_path / "home", monkeypatch) as server:
        yield server


@pytest.fixture
def files(tmp_path, server):
    """The files of `org/pets`, which the server has."""
    for number, path in enumerate((TRAIN, TEST, UNLABELLED)):
        parquet(tmp_path / "pets" / path, first=10 * number, label=["cat", "dog"] * 2)
    (tmp_path / "pets/README.md").write_text("# Pets")
    (tmp_path / "pets/prepare.py").write_text("raise SystemExit")
    return server.commits[server.push("org/pets", tmp_path / "pets")]


def fetch(text="org/pets", **options):
    return HubDataset(text).fetch(options)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.parquet")}


def needed(files):
    return {path: files[path] for path in (TRAIN, TEST)}


def go_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_only_the_needed_files_of_a_paged_listing_are_fetched_and_then_never_again(server, files, capsys):
    server.page_size = 2
    assert HubDataset("org/pets").missing_bytes({}) == len(files[TRAIN]) + len(files[TEST])
    assert server.storage.requests == []

    fetched = fetch()
    assert contents(fetched.folder) == needed(files)
    assert (fetched.folder.name, fetched.source) == ("pets", f"hf:org/pets@{server.refs['org/pets']['main']}")
    assert {file for *_, file in server.requests} == {"", "README.md", TRAIN, TEST}
    assert "kB of org/pets" in capsys.readouterr().err

    server.requests.clear()
    pinned = HubDataset(fetched.source.removeprefix("hf:"))
    assert (pinned.missing_bytes({}), pinned.fetch({})) == (0, fetched)
    assert server.requests == []


def test_the_cache_is_shared_with_huggingface_hub_and_its_other_files_change_nothing(server, files, tmp_path):
    for path in (TRAIN, UNLABELLED):
        hf_hub_download("org/pets", path, repo_type="dataset")
    server.storage.requests.clear()
    dataset = read_dataset("classes", "hf:org/pets")
    hf_hub_download("org/pets", TEST, repo_type="dataset")
    assert [name for name, *_ in server.storage.requests] == [TEST]
    assert contents(dataset.root) == needed(files)
    assert dataset.fingerprint == read_dataset("classes", tmp_path / "pets").fingerprint
    assert not scan_cache_dir(constants.HF_HUB_CACHE).warnings


def test_a_gated_set_needs_a_token_which_follows_a_renaming_and_never_reaches_the_storage(server, files, monkeypatch):
    server.gated.add("org/pets")
    server.renamed["old/pets"] = "org/pets"
    for token in ("", "hf_stranger"):
        monkeypatch.setenv("HF_TOKEN", token)
        with pytest.raises(DataError, match=r"is gated. Accept its terms at .*/datasets/old/pets.*HF_TOKEN"):
            fetch("old/pets")
    monkeypatch.setenv("HF_TOKEN", MEMBER)
    assert contents(fetch("old/pets").folder) == needed(files)
    assert [token for *_, token in server.storage.requests] == [None, None]


def test_a_429_is_waited_out_as_its_headers_say(server, files, monkeypatch):
    waits = []
    monkeypatch.setattr(_http.time, "sleep", waits.append)
    server.limited["revision"] = [
        {"RateLimit": '"api";r=0;t=55', "RateLimit-Policy": '"fixed window";"api";q=500;w=300'}
    ]
    server.limited["tree"] = [{"Retry-After": 20}]
    server.limited["resolve"] = [{"RateLimit": '"resolvers";r=0;t=7'}]
    assert contents(fetch().folder) == needed(files)
    assert waits == [56, 21, 8]


@pytest.mark.parametrize(
    ("text", "failures", "message"),
    [
        ("pets", {}, "Write hf:ORG/NAME"),
        ("org/../pets", {}, "Write hf:ORG/NAME"),
        ("org/pest", {}, "has no dataset org/pest"),
        ("org/pets@v2", {}, "has no revision 'v2'"),
        (f"org/pets@{'0' * 40}", {}, "has no revision '000"),
        ("org/pets", {"*": 429}, r"too many requests \(429\)"),
        ("org/pets", {TEST: 503}, r"did not send org/pets \(503"),
    ],
)
def test_each_failure_names_its_cause(text, failures, message, server, files):
    server.failures = failures
    with pytest.raises(DataError, match=message):
        fetch(text)


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_download_resumes_within_a_run_and_in_the_next(honours_ranges, server, files, monkeypatch):
    server.storage.honours_ranges = honours_ranges
    monkeypatch.setattr(hub_cache, "THREADS", 1)
    server.storage.cuts[TEST] = [100, 0, 0, 0]
    with pytest.raises(DataError, match="cannot be reached"):
        fetch()
    assert HubDataset("org/pets").missing_bytes({}) == len(files[TRAIN]) + len(files[TEST]) - 100

    with monkeypatch.context() as patch:
        go_offline(patch)
        with pytest.raises(DataError, match="HF_HUB_OFFLINE is set, and the cache lacks"):
            fetch(f"org/pets@{server.refs['org/pets']['main']}")

    server.storage.requests.clear()
    server.storage.cuts[TEST] = [200]
    assert contents(fetch().folder) == needed(files)
    assert [start for name, start, _ in server.storage.requests if name == TEST] == (
        [100, 300] if honours_ranges else [0, 0]
    )


@pytest.mark.parametrize("change", [bytes.swapcase, lambda content: content + b"more", lambda content: content[:-1]])
def test_bytes_that_the_listing_does_not_describe_are_thrown_away(change, server, files):
    server.storage.swapped[TEST] = change(files[TEST])
    with pytest.raises(DataError, match=f"other bytes for {TEST}"):
        fetch()
    server.storage.swapped.clear()
    assert contents(fetch().folder) == needed(files)


@pytest.mark.parametrize(
    "object_id",
    [lambda path, _: "../7", lambda path, _: "ab" * 20, lambda path, _: hashlib.sha256(path.encode()).hexdigest()],
)
def test_a_mirror_that_makes_up_its_ids_is_held_to_its_sizes(object_id, server, files, monkeypatch, capsys):
    server.object_id = object_id
    server.storage.swapped[TEST] = files[TEST][:-1]
    with pytest.raises(DataError, match=f"other bytes for {TEST}"):
        fetch()
    server.storage.swapped.clear()
    server.storage.cuts[TEST] = [100]
    fetched = fetch()
    assert contents(fetched.folder) == needed(files)
    assert "only sizes are checked" in capsys.readouterr().err
    assert [name for name, *_ in server.storage.requests if name != TEST] == [TRAIN]
    go_offline(monkeypatch)
    assert contents(fetch(eval_split="train").folder) == {TRAIN: files[TRAIN]}


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256"])
@pytest.mark.parametrize("witness", ["README.md", ".gitattributes"])
def test_a_mirror_whose_ids_are_hashes_is_held_to_them(algorithm, witness, server, files, capsys):
    server.push("org/pets", needed(files) | {witness: b"#"})
    server.object_id = lambda _, content: hashlib.new(algorithm, content).hexdigest()
    server.storage.swapped = {path: content.swapcase() for path, content in needed(files).items()}
    with pytest.raises(DataError, match="other bytes"):
        fetch()
    server.storage.swapped.clear()
    assert contents(fetch().folder) == needed(files)
    assert "only sizes" not in capsys.readouterr().err


def test_what_snapshot_download_has_fetched_serves_offline_if_it_is_whole_and_right(server, files, monkeypatch):
    folder = Path(snapshot_download("org/pets", repo_type="dataset", ignore_patterns=[UNLABELLED]))
    go_offline(monkeypatch)
    with pytest.raises(DataError, match="the cache lacks"):
        fetch(train_split="unlabeled")
    (folder / TEST).write_bytes(files[TEST].swapcase())
    with pytest.raises(DataError, match="the cache lacks"):
        fetch()
    (folder / TEST).write_bytes(files[TEST])
    assert HubDataset(f"org/pets@{folder.name}").is_cached({})
    fetched = fetch()
    assert (contents(fetched.folder), fetched.source) == (needed(files), f"hf:org/pets@{folder.name}")


def test_a_wrong_or_removed_file_in_the_cache_is_fetched_again(server, files, tmp_path):
    for path in (TRAIN, "README.md"):
        with open(hf_hub_download("org/pets", path, repo_type="dataset"), "r+b") as file:  # noqa: PTH123
            file.write(b"---\n[")
    folder = fetch().folder
    assert contents(folder) == needed(files)
    (folder / TEST).resolve().unlink()
    assert HubDataset("org/pets").missing_bytes({}) == len(files[TEST])
    assert contents(fetch().folder) == needed(files)


def test_a_new_commit_changes_neither_a_planned_run_nor_what_serves_offline(server, files, monkeypatch):
    planned = HubDataset("org/pets")
    planned.missing_bytes({})
    server.push("org/pets", files | {TEST: files[UNLABELLED]})
    old = planned.fetch({})
    assert contents(old.folder) == needed(files)
    assert fetch(old.source.removeprefix("hf:")) == old

    assert HubDataset("org/pets").missing_bytes({}) == len(files[UNLABELLED])
    with monkeypatch.context() as patch:
        go_offline(patch)
        assert fetch() == old
    server.storage.requests.clear()
    assert contents(fetch().folder)[TEST] == files[UNLABELLED]
    assert len(server.storage.requests) == 1


def test_without_a_network_the_cache_serves_what_it_has_and_no_more(server, files, capsys):
    fetched = fetch()
    server.shutdown()
    server.server_close()
    assert fetch() == fetched
    assert "the commit that was last fetched" in capsys.readouterr().err
    assert HubDataset("org/other").missing_bytes({}) is None
    with pytest.raises(DataError, match="cannot be reached"):
        fetch(train_split="unlabeled")


def test_a_read_only_cache_serves_other_splits_and_names_too(server, files, tmp_path, monkeypatch):
    fetched = fetch()
    (tmp_path / "home").rename(tmp_path / "moved")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "moved/hub"))
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Root, as whom CI runs, may write anywhere.
    before = {path: path.lstat().st_mtime_ns for path in (tmp_path / "moved").rglob("*")}
    assert contents(fetch().folder) == needed(files)
    assert contents(HubDataset("org/pets", name="mine").fetch({"eval_split": "train"}).folder) == {TRAIN: files[TRAIN]}
    assert fetch().source == fetched.source
    assert before == {path: path.lstat().st_mtime_ns for path in (tmp_path / "moved").rglob("*")}


def test_a_disk_without_room_is_refused_before_the_download(server, files, monkeypatch):
    monkeypatch.setattr(hub_cache.shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    with pytest.raises(DataError, match="set HF_HOME to a folder with room"):
        fetch()
    assert server.storage.requests == []


@pytest.mark.parametrize("path", ["../../train.parquet", "data/../../train.parquet", "/train.parquet"])
def test_a_listed_name_cannot_leave_the_folder(path, server, files, tmp_path):
    server.push("org/pets", {path: files[TRAIN]})
    with pytest.raises(DataError, match="would lie outside its folder"):
        fetch()
    assert server.storage.requests == []


@pytest.mark.slow
def test_several_processes_fetch_once_and_import_no_torch(server, files):
    program = (
        "import sys; from ge2ae.data.sources.hub import HubDataset; "
        "print(HubDataset('org/pets').fetch({}).folder); assert 'torch' not in sys.modules"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=ROOT) for _ in range(2)]
    folders = {process.communicate()[0].decode().strip() for process in processes}
    assert [process.returncode for process in processes] == [0, 0]
    assert folders == {str(fetch().folder)}
    assert sorted(name for name, *_ in server.storage.requests) == [TEST, TRAIN]


@pytest.mark.slow
def test_the_command_line_scores_from_a_filled_cache_with_hf_hub_offline(server, shapes, encoder_file, tmp_path):
    commit = server.push("org/shapes", as_parquet(shapes["classes"], tmp_path / "shapes"))
    expected = read_dataset("classes", tmp_path / "shapes")
    fetch("org/shapes")
    server.requests.clear()
    command = [sys.executable, "-m", "ge2ae", "train", "classification/knn_quick.py", "--data-root", "hf:org/shapes"]
    command += ["--encoder", encoder_file, "--work-dir", tmp_path / "run"]
    subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, cwd=ROOT, check=True)
    dataset = json.loads((tmp_path / "run/result.json").read_text())["dataset"]
    assert (dataset["name"], dataset["source"]) == ("shapes", f"hf:org/shapes@{commit}")
    assert dataset["fingerprint"] == expected.fingerprint
    assert server.requests == []
