"""`ge2ae benchmark mieb`, from an empty cache to a verdict, with a tiny repository at each of mteb's commits."""

import io
import json
from statistics import mean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ge2ae.benchmark.executors import local
from ge2ae.data.sources.catalogue import own_entries
from tests.helpers import hub
from tests.helpers.catalogue import like_ours, use_entries
from tests.helpers.support import ge2ae
from tests.helpers.transfer_hosts import jpeg

pytestmark = pytest.mark.slow


def repository(entry, seed):
    """Two classes, of which one is four times as common, in the entry's splits and columns."""
    files = {}
    for number, split in enumerate(entry.splits):
        images = [{"bytes": jpeg(100 * seed + 10 * number + row), "path": None} for row in range(10)]
        table = pa.table({entry.options["image_column"]: images, entry.options["label_column"]: [0] * 8 + [1] * 2})
        content = io.BytesIO()
        pq.write_table(table, content)
        files[f"data/{split}-00000-of-00001.parquet"] = content.getvalue()
    return files


def test_all_datasets_are_fetched_scored_by_top1_and_averaged(encoder_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # One worker takes all jobs, and so imports OpenMMLab once.
    monkeypatch.setattr(local, "group_by_process", lambda jobs: list(filter(None, [list(jobs)])))
    entries = {name: entry for name, entry in own_entries().items() if entry.hub}
    tiny = {
        name: like_ours(name, classes=2, splits=dict.fromkeys(entry.splits, 10), leave_out={})
        for name, entry in entries.items()
    }
    use_entries(tmp_path, monkeypatch, **tiny)
    with hub.serving(tmp_path / "hf", monkeypatch) as server:
        for seed, entry in enumerate(entries.values()):
            name, commit = entry.hub.split("@")
            server.push(name, repository(entry, seed), commit=commit)
        assert ge2ae("benchmark", "mieb", "--encoder", f"mine={encoder_file}", "--seeds", "1") == 0

    board = json.loads((tmp_path / "work_dirs/mieb/leaderboard.json").read_text())
    assert "The suite mieb@2 is whole and changed (seeds=1" in board["verdict"]
    headlines = {row["dataset"]: row for row in reversed(board["rows"]) if row["task"] == "few-shot"}
    classified = [name for name, entry in entries.items() if entry.mieb_task]
    assert {name: row["metric"] for name, row in headlines.items()} == dict.fromkeys(classified, "top1")
    clustered = {row["dataset"] for row in board["rows"] if row["metric"] == "nmi" and row["scored_images"] == 10}
    assert clustered == {"cifar10-mieb", "cifar100-mieb", "imagenet-10", "imagenet-dog-15", "tiny-imagenet"}
    capsys.readouterr()
    assert ge2ae("leaderboard", "work_dirs/mieb", "--format", "tex-table") == 0
    assert f"{mean(row['mean'] for row in headlines.values()):.1f}" in capsys.readouterr().out
