"""Every command takes `@NAME` and `hf:ORG/NAME`, fetches it after its checks, and stays with one commit."""

import os
import shutil
import time
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

from ge2ae.compat.distributed import join_process_group

import pytest
from huggingface_hub import constants
from mmengine.registry import DATASETS
from torch import distributed

import ge2ae as api
from ge2ae.benchmark import run as benchmark_run
from ge2ae.benchmark.job import JobRunner
from ge2ae.data.pipeline import fetching
from ge2ae.data.sources.progress import format_size
from ge2ae.leaderboard.load import collect_runs
from ge2ae.records.job import JobFolder
from ge2ae.utils.errors import UserError
from tests.engine.support import at_iteration, terminate
from tests.helpers.file_server import FileServer, Reply, zip_bytes
from tests.helpers.hub import send_to, serving
from tests.helpers.processes import Ranks
from tests.helpers.sharding import as_parquet
from tests.helpers.support import ROOT, ge2ae, record, tool

CATALOGUE = """
[shapes]
labels = "classes"
files = [{{ url = "{url}", size = {size} }}]
options = {{ train_split = "train", eval_split = "val", max_duplicates = 0.5 }}

[by-hand]
files = [{{ name = "secret.zip", manual = "Ask its owner." }}]
"""
CARD = """---
configs:
- {config_name: old, data_files: [{split: train, path: old/data/train-*}, {split: val, path: old/data/val-*}]}
- {config_name: new, data_files: [{split: train, path: new/data/train-*}, {split: val, path: new/data/val-*}]}
---
"""
KNN = "classification/knn_smoke.py"
TINY = ("--arch", "micro", "--image-size", 16, "--patch-size", 8, "--batch-size", 8, "--epochs", 2)


@pytest.fixture(scope="module")
def versions(shapes, tmp_path_factory):
    """A folder with two repositories. `old` scores 9 images, and `new` scores 8."""
    root = tmp_path_factory.mktemp("versions")
    fewer = shutil.copytree(shapes["classes"], tmp_path_factory.mktemp("fewer") / "data")
    min(fewer.glob("val/*/*")).unlink()
    as_parquet(shapes["classes"], root / "old")
    as_parquet(fewer, root / "new")
    (root / "README.md").write_text(CARD)
    return root


@pytest.fixture
def hosts(shapes, versions, tmp_path, monkeypatch):
    """Empty caches, `@shapes` on a file server, and `hf:a/pics` on a hub."""
    archive = zip_bytes(shapes["classes"])
    with FileServer({"shapes.zip": archive}) as files, serving(tmp_path / "hf", monkeypatch) as hub:
        catalogue = tmp_path / "catalogue.toml"
        catalogue.write_text(CATALOGUE.format(url=files.url("shapes.zip"), size=len(archive)))
        monkeypatch.setenv("GE2AE_CATALOGUE", str(catalogue))
        monkeypatch.setenv("GE2AE_DATA", str(tmp_path / "datasets"))
        monkeypatch.setattr(fetching, "_pinned_in_process", {})
        monkeypatch.chdir(tmp_path)
        yield SimpleNamespace(
            files=files,
            hub=hub,
            size=len(archive),
            pinned=f"hf:a/pics@{hub.push('a/pics', versions / 'old')}",
            move=lambda: f"hf:a/pics@{hub.push('a/pics', versions / 'new')}",
            downloads=lambda: [*files.requests, *hub.storage.requests],
            asked=lambda: len(files.requests) + len(hub.requests),
        )


@pytest.fixture
def benchmark(hosts, monkeypatch, capsys):
    """Run a benchmark with its jobs in this process, where they must ask no server. It gives the status and output."""

    class InThisProcess:
        def __init__(self, jobs, out, *others):
            self.folders = [JobFolder(out, job.name) for job in jobs]

        def run(self):
            command.before_jobs()
            before = hosts.asked()
            for folder in self.folders:
                JobRunner(folder.out).run(folder)
            assert hosts.asked() == before
            return {folder.name: folder.state() for folder in self.folders}

    def command(*flags):
        capsys.readouterr()
        arguments = ["--encoder", "random:micro", "--out", "out", "--preset", "smoke", "--jobs", 2]
        status = ge2ae("benchmark", *flags, *arguments)
        return status, "".join(capsys.readouterr())

    command.before_jobs = lambda: None
    monkeypatch.setattr(benchmark_run, "LocalRunner", InThisProcess)
    return command


def datasets(folder):
    return [record(path.parent)["dataset"] for path in sorted(folder.glob("runs/*/result.json"))]


def scored_images():
    """Return the size of each table's scored split, and whether the table is superseded."""
    rows = api.load_results("out").rows
    return {row["scored_images"]: row["superseded"] for row in rows}


def test_a_name_and_a_folder_with_the_same_files_are_one_run(benchmark, hosts, shapes, tmp_path):
    status, output = benchmark("--task", "knn:@shapes")
    assert status == 0
    assert output.index(f"To fetch: {format_size(hosts.size)}.") < output.index("Downloading")
    (dataset,) = datasets(tmp_path / "out")
    assert (dataset["name"], dataset["eval_size"]) == ("shapes", 9)
    assert dataset["source"].startswith("@shapes+")

    status, output = benchmark("--task", f"knn:{shapes['classes']}", "--task", "knn:@shapes", "--dry-run")
    assert "1 done, 0 to run" in output
    assert "fetch" not in output


def test_the_users_options_win_over_an_entrys(benchmark, tmp_path):
    flags = ("--task", "knn:@shapes", "--data-option", "shapes.eval_split=train")
    assert benchmark(*flags, "--data-option", "@shapes.train_split=val")[0] == 0
    (dataset,) = datasets(tmp_path / "out")
    assert (dataset["train_split"], dataset["eval_split"], dataset["eval_size"]) == ("val", "train", 16)


def test_an_entry_may_not_hold_a_tasks_option(benchmark, tmp_path):
    catalogue = tmp_path / "catalogue.toml"
    catalogue.write_text(catalogue.read_text().replace("max_duplicates = 0.5", "shots = 3"))
    status, output = benchmark("--task", "few-shot:@shapes")
    assert status == 2
    assert "The option shots says how a task uses the data" in output


def test_jobs_keep_their_commit_and_a_moved_branch_supersedes_it(benchmark, hosts, tmp_path):
    moved = []
    benchmark.before_jobs = lambda: moved or moved.append(hosts.move())
    assert benchmark("--task", "knn:hf:a/pics")[0] == 0
    assert [(each["source"], each["eval_size"]) for each in datasets(tmp_path / "out")] == [(hosts.pinned, 9)]

    assert benchmark("--task", "knn:hf:a/pics")[0] == 0
    assert {each["source"] for each in datasets(tmp_path / "out")} == {hosts.pinned, *moved}
    assert scored_images() == {9: True, 8: False}


def test_another_revision_repository_or_configuration_supersedes_nothing(benchmark, hosts, versions):
    hosts.hub.push("a/pics", versions / "new", ref="v2")
    hosts.hub.push("b/pics", versions / "new")
    hosts.hub.push("c/pics", versions)
    for other in ("hf:a/pics@v2", "hf:b/pics"):
        assert benchmark("--task", "knn:hf:a/pics")[0] == benchmark("--task", f"knn:{other}")[0] == 0
        assert scored_images() == {9: False, 8: False}
    shutil.rmtree("out")
    for name in ("old", "new"):
        assert benchmark("--task", "knn:hf:c/pics", "--data-option", f"config={name}")[0] == 0
    assert scored_images() == {9: False, 8: False}


def test_the_missing_runs_of_two_repositories_of_one_name_are_both_shown(benchmark, hosts, versions, tmp_path):
    hosts.hub.push("b/pics", versions / "new")
    benchmark.before_jobs = Mock(side_effect=UserError("Stopped."))
    assert benchmark("--task", "knn:hf:a/pics", "--task", "knn:hf:b/pics")[0] == 2
    assert len(collect_runs([tmp_path / "out"]).missing) == 2


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (["--task", "knn:@shape"], "Did you mean @shapes"),
        (["--task", "knn:./@shapes"], "does not exist"),
        (["--task", "knn:hf:a/none"], "has no dataset a/none"),
        (["--task", "knn:@by-hand"], "Ask its owner."),
        (["--task", "upernet:@shapes"], "this task needs masks"),
        (["--data-option", "pics.eval_spilt=val"], "Unknown data option"),
        (["--data-option", "shots=3"], "would change nothing"),
        (["--encoder", "hf:a/none"], "has no model a/none"),
        (["--baseline", "nobody"], "is no encoder here"),
        (["--cfg-options", "model.backbone.frozn=True"], "model.backbone.frozen"),
    ],
)
def test_a_mistake_in_any_step_is_refused_before_the_first_download(benchmark, hosts, mistake, words):
    status, output = benchmark("--task", "knn:@shapes", "--task", "knn:hf:a/pics", *mistake)
    assert status == 2
    assert words in output
    assert not hosts.downloads()


def test_a_dry_run_downloads_nothing_and_lists_the_runs_that_it_lists_once_all_is_there(
    benchmark, hosts, shapes, versions, tmp_path, monkeypatch
):
    (tmp_path / "suite.toml").write_text(f"""
        encoders = ["random:mine"]
        data = {{ pics = "absent" }}
        pretrain = [{{ name = "mine", data = "@shapes" }}]
        tasks = [{{ kind = "finetune", data = "pics" }}, {{ kind = "knn", data = "{shapes["classes"]}" }}]
    """)
    flags = ("suite.toml", "--data", "pics=hf:a/pics", "--seeds", 2, "--sweep", 2, "--dry-run")

    def titles(output, status):
        return [line[8:] for line in output.splitlines() if line.startswith(f"{status:8}")]

    status, before = benchmark(*flags)
    assert status == 0
    assert not hosts.downloads()
    size = sum(path.stat().st_size for path in versions.glob("old/data/*"))
    lines = [f"To fetch: {format_size(hosts.size + size)}.", f"  @shapes: {format_size(hosts.size)}"]
    assert "\n".join([*lines, f"  hf:a/pics: {format_size(size)}"]) in before
    assert len(titles(before, "to run")) == 1

    assert ge2ae("data", "get", "@shapes", "hf:a/pics") == 0
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    asked = hosts.asked()
    status, after = benchmark(*flags)
    assert hosts.asked() == asked
    assert "All encoders and datasets fit" in after
    assert sorted(titles(after, "to run")) == sorted(titles(before, "to run") + titles(before, "fetch"))


def test_a_folder_with_such_a_name_is_that_folder(benchmark, hosts, shapes, tmp_path):
    shutil.copytree(shapes["classes"], tmp_path / "@shapes")
    status, output = benchmark("--task", "knn:@shapes", "--task", "knn:./@shapes", "--dry-run")
    assert status == 0
    assert "knn on @shapes" in output
    assert "0 done, 1 to run" in output
    assert not hosts.asked()


def test_pretraining_resumes_on_its_commit_and_asks_no_server(hosts, tmp_path, capsys):
    watching = ("--watch", "hf:a/pics@main", "--data-option", "pics.max_duplicates=0.5")
    stop = at_iteration(1, terminate)
    assert ge2ae("pretrain", "hf:a/pics", "--out", "run", *TINY, *watching, "--cfg-options", *stop) != 0
    hosts.move()
    before = hosts.asked()
    assert ge2ae("pretrain", "hf:a/pics", "--out", "run", *TINY, *watching) == 0
    assert hosts.asked() == before
    output = capsys.readouterr().err
    assert "Resuming from" in output
    assert output.count("9 images (val") == 2
    assert record(tmp_path / "run")["dataset"]["source"] == hosts.pinned


def test_a_run_is_resumed_and_tested_on_its_commit_after_the_cache_was_cleared(hosts, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(f"ge2ae_base = {KNN!r}\ndata_root = 'hf:a/pics'\nencoder = 'random:micro'")
    assert ge2ae("train", "mine.py", "--work-dir", "run") == 0
    hosts.move()
    shutil.rmtree(tmp_path / "hf")
    assert ge2ae("train", "mine.py", "--work-dir", "run", "--resume") == 0
    shutil.rmtree(tmp_path / "hf")
    assert ge2ae("test", "run/config.py", "--work-dir", "test") == 0
    assert record(tmp_path / "test")["dataset"] == record(tmp_path / "run")["dataset"]
    assert record(tmp_path / "test")["dataset"]["source"] == hosts.pinned


def test_a_single_run_is_checked_before_its_download(hosts):
    train = ("train", KNN, "--data-root", "@shapes")
    assert ge2ae(*train) == 2
    assert ge2ae(*train, "--encoder", "random:micro", "--cfg-options", "model.backbone.frozn=True") == 2
    assert ge2ae("pretrain", "@shapes", "--out", "run", "--watch", "@by-hand") == 2
    assert ge2ae("test", KNN, "absent.pth", "--data-root", "@shapes", "--encoder", "random:micro") == 2
    assert ge2ae("check", "@shapes", "--task", "upernet") == 2
    assert not hosts.downloads()


def test_check_and_analyze_take_a_name(hosts, tmp_path, capsys):
    assert ge2ae("check", "hf:a/pics", "--task", "knn", "--data-option", "pics.max_duplicates=0.5") == 0
    assert (tmp_path / "work_dirs/check/pics.png").is_file()
    assert ge2ae("analyze", "power-law", "@shapes", "--encoder", "random:micro", "--out", "figures") == 2
    assert "16 images are too few" in capsys.readouterr().err


def test_the_splits_of_a_stock_config_are_of_one_commit(hosts):
    import ge2ae.plugin  # noqa: F401

    def size(split):
        return len(
            DATASETS.build(dict(type="Ge2AEDataset", labels="classes", root="hf:a/pics", split=split, pipeline=[]))
        )

    assert size("train") == 16
    hosts.move()
    assert size("eval") == 9


def fetch_impatiently(url, folder, arguments):
    """As a rank on a node with a Hub cache of its own, fetch two datasets in a group that waits for one second."""
    rank = os.environ["RANK"]
    send_to(url, folder / f"hf{rank}", pytest.MonkeyPatch())
    os.environ.update(GE2AE_CATALOGUE=str(folder / "catalogue.toml"), GE2AE_DATA=str(folder / "datasets"))
    join_process_group("pytorch")
    distributed.barrier()
    distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    fetching.fetch_on_all_ranks("@shapes", {})
    (folder / f"pinned{rank}").write_text(fetching.fetch_on_all_ranks("hf:a/pics", {}))


@pytest.mark.slow
def test_ranks_outwait_their_timeout_and_take_the_first_ones_commit(hosts, tmp_path):
    hosts.files.plan("shapes.zip", Reply(stall_after=100))
    with Ranks(2, main=partial(fetch_impatiently, hosts.hub.url, tmp_path)) as ranks:
        ranks.wait_until(hosts.files.stalled.is_set)
        time.sleep(2)
        hosts.files.release.set()
        assert ranks.statuses() == [0, 0]
    assert [(tmp_path / f"pinned{rank}").read_text() for rank in (0, 1)] == [hosts.pinned] * 2
    assert [revision for _, revision, _ in hosts.hub.requests].count("main") == 1
    assert len(list(tmp_path.glob("hf?/hub/*/snapshots/*/data/*"))) == 8


@pytest.mark.slow
def test_dist_train_fetches_once(hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    tool("dist_train.sh", KNN, 2, "--encoder", "random:micro", "--data-root", "@shapes", "--work-dir", "run")
    assert len(hosts.files.requests) == 1
    result = record(tmp_path / "run")
    assert (result["hardware"]["devices"], result["dataset"]["eval_size"]) == (2, 9)
