"""`ge2ae benchmark transfer`, from empty caches to a verdict, with each dataset served in its makers' format."""

import json

import pytest

from ge2ae.benchmark.executors import local
from ge2ae.benchmark.suite import read_suite
from tests.helpers.support import ge2ae, record
from tests.helpers.transfer_hosts import hosting, transfer_datasets

pytestmark = pytest.mark.slow

SPLITS = {
    **dict.fromkeys(["cifar10", "cifar100", "cars"], ("train", "test")),
    **dict.fromkeys(["inat2018", "inat2019"], ("train", "val")),
    "flowers102": ("trainval", "test"),
    "ade20k": ("training", "validation"),
    "coco": ("train2017", "val2017"),
}


def test_from_empty_caches_to_a_verdict_and_on_without_the_hosts(pack, encoder_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # One worker takes all jobs of a command, since importing OpenMMLab 13 times would take most of the time.
    monkeypatch.setattr(local, "group_by_process", lambda jobs: list(filter(None, [list(jobs)])))
    out = tmp_path / "work_dirs/transfer-smoke"
    command = ["benchmark", "transfer", "--preset", "smoke", "--encoder", f"mine={encoder_file}"]
    command += ["--cfg-options", "image_size=32"]
    datasets = transfer_datasets(pack, 8)

    def board():
        return json.loads((out / "leaderboard.json").read_text())

    with hosting(datasets, tmp_path, monkeypatch) as (server, hub):
        assert ge2ae(*command, "--only", "frozen,flowers102") == 0
        assert "The suite transfer@1 is cut to 2 of its 17 tasks and changed" in board()["verdict"]
        assert {request.name.rpartition("/")[2] for request in server.requests} == datasets["flowers102"].files.keys()
        assert not hub.requests

        assert ge2ae(*command) == 0
        assert server.bytes_sent == sum(map(len, server.files.values()))
        assert sorted(name for name, *_ in hub.storage.requests) == sorted(datasets["cars"].files)
    assert "The suite transfer@1 is whole and changed (image_size=32, preset=smoke, " in board()["verdict"]
    records = [record(folder) for folder in out.glob("runs/*")]
    tasks = [(task.kind, task.data) for task in read_suite("transfer").tasks]
    assert sorted((each["task"], each["dataset"]["name"]) for each in records) == sorted(tasks)
    for dataset in (each["dataset"] for each in records):
        served = datasets[dataset["name"]]
        assert dataset["classes"] == served.classes
        assert (dataset["train_split"], dataset["eval_split"]) == SPLITS[dataset["name"]]

    capsys.readouterr()
    assert ge2ae(*command) == 0
    assert "17 runs, of which 17 are finished." in capsys.readouterr().err
    assert ge2ae(*command, "--encoder", "other=random:micro", "--only", "frozen,cars") == 0
    assert "over 2 tables by smoke recipes" in board()["verdict"]
    assert "is cut to 2 of its 17 tasks and changed" in board()["verdict"]
