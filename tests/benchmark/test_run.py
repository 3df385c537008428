"""`ge2ae benchmark`, with each run in a real process of its own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import psutil
import pytest

from ge2ae.tasks import all_tasks
from ge2ae.utils.grid_search import MAX_WIDENINGS
from tests.evaluation.support import cached_images
from tests.helpers.processes import TIMEOUT_SECONDS, is_running, last_saved, wait_until
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow

ODD_NAME = "$(x) <b>|50%_& 模型"
CLASSIFIERS = ["knn", "few-shot", "linear", "attentive", "finetune"]


def leaderboard(out):
    return json.loads((out / "leaderboard.json").read_text())


def files_of_runs(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*")}


def start(*arguments):
    line = [sys.executable, "-m", "ge2ae", "benchmark", *map(str, arguments)]
    return subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True)


@pytest.fixture(scope="module")
def every_task(shapes, tmp_path_factory):
    """The flags for every task, on data with an odd name in its folders and classes."""
    folder = tmp_path_factory.mktemp("every_task")
    data = {labels: shutil.copytree(root, folder / f"{ODD_NAME} {labels}") for labels, root in shapes.items()}
    for split in ("train", "val"):
        (data["classes"] / split / "disc").rename(data["classes"] / split / ODD_NAME)
    tasks = [f"--task={kind}:{data[task.labels]}" for kind, task in all_tasks().items() if task.presets]
    flags = [*tasks, "--out", folder / "out", "--preset", "smoke", "--cfg-options", "image_size=32"]
    return SimpleNamespace(data=data, out=folder / "out", flags=flags)


@pytest.fixture(scope="module")
def out(every_task, encoder_file):
    """The folder in which every task has run."""
    assert ge2ae("benchmark", "--encoder", f"{ODD_NAME}={encoder_file}", "--jobs", 2, *every_task.flags) == 0
    return every_task.out


@pytest.fixture
def to_run(every_task, capsys):
    """Return a function that gives the tasks which a dry run would start."""

    def tasks(encoder, *flags):
        capsys.readouterr()
        assert ge2ae("benchmark", "--encoder", encoder, "--dry-run", *every_task.flags, *flags) == 0
        return [line.split(", ")[1].split()[0] for line in capsys.readouterr().out.splitlines() if "to run  " in line]

    return tasks


def test_a_dry_run_lists_every_task_and_writes_nothing(to_run, encoder_file, tmp_path):
    assert len(to_run(encoder_file, "--out", tmp_path / "new")) == 15
    assert not (tmp_path / "new").exists()


def test_every_task_gets_its_score(out):
    rows = leaderboard(out)["rows"]
    assert {row["task"]: row["metric"] for row in reversed(rows)} == {
        **dict.fromkeys(CLASSIFIERS, "top1"),
        **dict.fromkeys(["frozen-det", "faster-rcnn", "mask-rcnn"], "box_ap"),
        **{"retrieval": "map_at_r", "clustering": "nmi", "multi-label": "map", "regression": "r2"},
        **dict.fromkeys(["linear-seg", "upernet", "semantic-fpn"], "miou"),
    }
    assert len(cached_images(out / "features")) == 2  # All but few-shot, which crops, share theirs.
    assert len(list(out.glob("runs/*/samples/0.jpg"))) == 15


def test_an_odd_name_is_on_the_board_and_in_no_path(out):
    assert {row["encoder"] for row in leaderboard(out)["rows"]} == {ODD_NAME}
    assert all(re.fullmatch(r"[\w.-]+", path.name, re.ASCII) for path in out.glob("*/*"))


def test_the_same_encoder_does_not_run_again_under_any_name(out, every_task, to_run, encoder_file):
    written = files_of_runs(out)
    assert ge2ae("benchmark", "--encoder", f"{ODD_NAME}={encoder_file}", *every_task.flags) == 0
    assert files_of_runs(out) == written
    assert to_run(f"renamed={encoder_file}") == []


@pytest.mark.usefixtures("out")
def test_another_encoder_recipe_or_seed_runs_what_it_changes(to_run, encoder_file):
    assert len(to_run(f"{ODD_NAME}=random:{encoder_file}")) == 15
    assert to_run(encoder_file, "train_cfg.max_iters=4") == ["upernet", "semantic-fpn"]
    seeded = ["few-shot", "attentive", "finetune", "frozen-det", "faster-rcnn", "mask-rcnn", "upernet", "semantic-fpn"]
    assert to_run(encoder_file, "--seeds", 2) == seeded


@pytest.mark.usefixtures("out")
def test_edited_data_runs_its_tasks_again(every_task, to_run, encoder_file, tmp_path):
    image = every_task.data["classes"] / "val/star/0003.png"
    removed = shutil.move(image, tmp_path)
    try:
        assert to_run(encoder_file) == CLASSIFIERS
    finally:
        shutil.move(removed, image)


def test_a_failed_run_is_shown_with_its_cause_and_the_rest_go_on(shapes, encoder_file, tmp_path, capsys):
    broken = shutil.copytree(shapes["classes"], tmp_path / "broken")
    (broken / "val/disc/0000.png").write_text("no image")
    tasks = ["--task", f"knn:{broken}", "--task", f"knn:{shapes['classes']}"]
    options = ["--out", tmp_path / "out", "--cfg-options", "val_dataloader.num_workers=1"]
    assert ge2ae("benchmark", "--encoder", encoder_file, *tasks, *options) == 2
    printed = capsys.readouterr()
    assert "Traceback" not in printed.err
    assert re.search(r"1 runs did not finish.*\n.*0000.png cannot be read.*\n +Log: ", printed.err)
    assert re.search(r"\| small +\| +failed \| +\d", printed.out)
    assert [gap["status"] for gap in leaderboard(tmp_path / "out")["gaps"]] == ["failed"]


def test_after_a_kill_two_runners_share_a_suite_and_its_sweep(shapes, tmp_path):
    (suite := tmp_path / "suite.toml").write_text(
        """
        sweep = 2
        [data]
        shapes = "named by the flag"
        [[pretrain]]
        name = "mine"
        data = "shapes"
        config = "demo/pretrain.py"
        options = { image_size = 16, effective_batch_size = 4, default_hooks.checkpoint.interval = 1 }
        [[tasks]]
        kind = "finetune"
        data = "shapes"
        options = { effective_batch_size = 4, train_cfg.max_epochs = 1 }
        """
    )
    arguments = [suite, "--data", f"shapes={shapes['classes']}", "--out", out := tmp_path / "out"]
    with start(*arguments) as killed:
        wait_until(lambda: any(map(last_saved, out.glob("runs/*"))) or killed.poll())
        os.killpg(killed.pid, signal.SIGKILL)
    runners = [start(*arguments), start(*arguments)]
    printed = "".join(runner.communicate(timeout=TIMEOUT_SECONDS)[1] for runner in runners)
    assert [runner.returncode for runner in runners] == [0, 0], printed

    records = [record(folder) for folder in sorted(out.glob("runs/*"))]
    final, trials = records[0], [each for each in records if each["mode"] == "trial"]
    assert Counter(each["mode"] for each in records) == {"train": 2, "trial": len(final["tuning"]["candidates"])}
    assert printed.count("Resuming from") == 1
    launches = sum(log.read_text().count("Log: ") for log in out.glob("jobs/*/log.txt"))
    assert launches == len(records) + 1  # The one that was killed.
    assert {(each["dataset"]["train_size"], each["dataset"]["eval_size"]) for each in trials} == {(12, 4)}
    assert final["dataset"]["train_size"] == 16
    assert final["dataset"]["eval_split"] == "val"
    scores = dict(zip(final["tuning"]["candidates"], final["tuning"]["scores"], strict=True))
    assert sorted(scores.values()) == sorted(each["metrics"]["top1"] for each in trials)
    assert scores[final["tuning"]["chosen"]] == max(scores.values())
    rates = final["tuning"]["candidates"]  # Of two rates, the best is always at an edge.
    assert len(rates) > 2
    assert final["tuning"]["chosen"] in rates[1:-1] or len(rates) == 2 + MAX_WIDENINGS
    assert [high / low for low, high in pairwise(rates)] == pytest.approx([3] * (len(rates) - 1), rel=0.01)
    written = files_of_runs(out)
    assert ge2ae("benchmark", *arguments) == 0
    assert files_of_runs(out) == written


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_forked_worker_saves_and_ends_with_its_benchmark(number, shapes, tmp_path):
    (suite := tmp_path / "suite.toml").write_text(
        f"""
        [[pretrain]]
        name = "mine"
        data = "{shapes["classes"]}"
        config = "demo/pretrain.py"
        options = {{ image_size = 16, train_cfg.max_epochs = 10000, default_hooks.checkpoint.interval = 1 }}
        """
    )
    with start(suite, "--out", out := tmp_path / "out") as runner:
        wait_until(lambda: any(map(last_saved, out.glob("runs/*"))) or runner.poll())
        processes = psutil.Process(runner.pid).children(recursive=True)
        runner.send_signal(number)
        runner.communicate(timeout=TIMEOUT_SECONDS)
    wait_until(lambda: not any(is_running(each.pid) for each in processes))
    (log,) = out.glob("jobs/*/log.txt")
    assert "ge2ae: stopped by SIG" in log.read_text()


def test_a_signal_stops_the_runs_and_fails_none_that_wait_for_them(shapes, tmp_path):
    (suite := tmp_path / "suite.toml").write_text(
        """
        tasks = [{ kind = "knn", data = "shapes" }]
        [data]
        shapes = "named by the flag"
        [[pretrain]]
        name = "mine"
        data = "shapes"
        config = "demo/pretrain.py"
        options = { image_size = 16, train_cfg.max_epochs = 10000, default_hooks.checkpoint.interval = 1 }
        seeds = 2
        """
    )
    with start(suite, "--data", f"shapes={shapes['classes']}", "--out", out := tmp_path / "out", "--jobs", 2) as runner:
        wait_until(lambda: len(list(filter(last_saved, out.glob("runs/*")))) == 2 or runner.poll())
        runner.terminate()
        printed = runner.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert runner.returncode == 128 + signal.SIGTERM
    assert printed.count("Stopped: ") == 2
    assert "Failed: " not in printed
