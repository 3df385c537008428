"""`make gpu-report` keeps to its time, goes on after a failure, and claims nothing that it has not seen."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from ge2ae.benchmark.suite import read_suite
from ge2ae.data import synthetic
from ge2ae.utils.errors import DataError
from tests.helpers.processes import wait_until
from tests.helpers.support import ROOT, ge2ae, noise, record, save_image
from tools.gpu_report import processes
from tools.gpu_report.environment import command_variables
from tools.gpu_report.results import StageResult, Step
from tools.gpu_report.scripts import study_plan
from tools.gpu_report.stage import Stage
from tools.gpu_report.stages import checks, recipes, study

#: It ignores the request to stop, and so does its child, which has a session of its own as torchrun's ranks have.
STUBBORN = """
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), subprocess.Popen(["sleep", "100"], start_new_session=True).pid, flush=True)
time.sleep(100)
"""
TOY_TESTS = """
import os, pytest
def test_first(): pass
def test_wrong(): assert 1 == 2
def test_second(): pass
def test_skipped(): pytest.skip("needs two")
def test_third(): pass
def test_crash(): os.kill(os.getpid(), 9)
"""


@pytest.fixture
def stage(tmp_path):
    variables = {**command_variables(tmp_path, tmp_path), "PYTHONPYCACHEPREFIX": "", "PYTHONDONTWRITEBYTECODE": "1"}
    return Stage(tmp_path, StageResult("checks", "today", ""), time.monotonic() + 300, variables, is_small=True)


def make(*settings):
    command = ["make", "--no-print-directory", "gpu-report", f"PYTHON={sys.executable}", *settings]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def lives(number):
    try:
        return Path(f"/proc/{number}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_the_time_limit_ends_a_commands_processes_and_no_others(tmp_path):
    with subprocess.Popen(["sleep", "100"]) as other:
        deadline = time.monotonic() + 4
        ending = processes.run_until(deadline, [sys.executable, "-c", STUBBORN], os.environ, tmp_path / "log")
        late = time.monotonic() - deadline
        survived = other.poll() is None
        other.kill()
    assert (ending.status, ending.cause, survived, late < 2) == (None, "It met the time limit.", True, True)
    parent, child = ending.log.read_text().split()
    wait_until(lambda: not lives(parent) and not lives(child))
    assert time.monotonic() < deadline + 20


def test_the_tests_are_counted_over_all_shards_even_if_one_is_killed(stage, tmp_path):
    (tmp_path / "test_toy.py").write_text(TOY_TESTS)
    stage.cores, stage.gpu_memory = 4, (80 * 10**9,)
    checks.run_tests(stage, [tmp_path / "test_toy.py", "--rootdir", tmp_path, "-c", os.devnull])
    assert len(list(tmp_path.glob("logs/*"))) == 2
    whole, wrong, skipped = stage.result.steps
    assert (whole.status, wrong.status, skipped.status) == ("failed", "failed", "skipped")
    assert "SIGKILL" in whole.text and whole.text.endswith("3 of 6 passed. 1 failed, and 1 did not end.")
    assert (wrong.name, wrong.text, skipped.text) == ("`test_wrong`", "assert 1 == 2.", "The reason: needs two.")


@pytest.mark.slow
def test_a_recipe_runs_after_one_that_has_failed(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "TITLES", {"unknown": "No recipe", "upernet": "UperNet"})
    recipes.run(stage)
    assert [step.status for step in stage.result.steps] == ["failed", "passed"]
    found = json.loads((tmp_path / "figures/checks-upernet.json").read_text())
    assert (found["steps"], found["images_per_second"] > 0, found["peak_gb"] > 0.1) == (6, True, True)
    assert "**Failed: checks." in (tmp_path / "summary.md").read_text()


def test_a_stage_keeps_the_others_results_and_one_out_of_time_is_no_success(tmp_path):
    folder = tmp_path / "the user's $report"
    assert make(f"REPORT={folder}", "STAGES=study").returncode == 0
    StageResult("speed", "then", "Commit 1.", "An H100.", [], [Step("Eager", "passed", "<b>")], 60).write(folder)
    done = make(f"REPORT={folder}", "STAGES=recipes,study", "MINUTES=0.001")
    assert done.returncode and "Error 3" in done.stderr
    summary = (folder / "summary.md").read_text()
    assert "**Unfinished: recipes. Passed: speed. Skipped: study. Not run: checks.**" in summary
    assert "An H100. Commit 1.\n\n- Eager: \\<b>" in summary
    assert "STAGES=study DATA=DIR" in summary

    StageResult("study", "then", "", steps=[Step("The verdict", "passed", "mae leads.")], seconds=1).write(folder)
    assert make(f"REPORT={folder}", "STAGES=study").returncode == 0
    assert "mae leads." in (folder / "summary.md").read_text()


def test_a_folder_of_the_users_is_refused(tmp_path):
    (tmp_path / "summary.md").write_text("mine")
    assert "not a report's" in make(f"REPORT={tmp_path}", "STAGES=study").stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return synthetic.generate(tmp_path_factory.mktemp("labelled"), {"train": 130, "val": 8})["classes"]


@pytest.mark.slow
def test_the_study_is_ours_for_ten_times_as_long(labelled, tmp_path):
    plan = study_plan.plan_study(labelled, tmp_path, study_plan.FULL)
    ours = record(next(ROOT.glob("results/losses/pretrain_cifar10_mae_*")))
    assert (plan["steps"], plan["images"], plan["synthetic"]) == (10 * ours["trained_steps"], 130, True)
    assert {Image.open(path).size for path in tmp_path.glob("*/images/*")} == {(48, 48)}
    short, long = read_suite("study-losses"), read_suite(plan["suite"])
    assert [(task.kind, task.config) for task in long.tasks] == [(task.kind, task.config) for task in short.tasks]
    arms = {step.name: step for step in short.pretrain}
    for step in long.pretrain:
        arm = arms[step.name]
        longer = {**arm.overrides(), "train_cfg.max_epochs": 7050, "watch.every": 0}
        assert (step.config, step.seeds, step.overrides()) == (arm.config, arm.seeds, longer)
    assert ge2ae("benchmark", plan["suite"], "--out", plan["board"], "--dry-run") == 0
    assert study_plan.plan_study(labelled, tmp_path, study_plan.FULL) == plan
    assert study_plan.plan_study(labelled, tmp_path, study_plan.SMALL)["board"] != plan["board"]


def test_the_study_refuses_less_than_a_batch(tmp_path):
    for index in range(12):
        save_image(tmp_path / f"data/{'train' if index < 8 else 'val'}/class{index % 2}/{index}.png", noise(index))
    with pytest.raises(DataError, match="has 8 readable training images"):
        study_plan.plan_study(tmp_path / "data", tmp_path / "studies", study_plan.SMALL)


@pytest.mark.slow
def test_a_study_that_meets_its_limit_gives_no_verdict(stage, labelled):
    stage.data, stage.is_small, stage.deadline = labelled, False, time.monotonic() + 8
    study.run(stage)
    (step,) = stage.result.steps
    assert (step.status, "There is no verdict yet" in step.text) == ("unfinished", True)


def test_the_studys_lines_are_the_leaderboards(stage, tmp_path):
    page = tmp_path / "board.json"
    assert ge2ae("leaderboard", ROOT / "results/losses", "--baseline=mae", "--format=json", "--out", page) == 0
    board = json.loads(page.read_text())
    study.add_scores(stage, board)
    texts = {step.name: step.text for step in stage.result.steps}
    assert texts["The task `knn`"] == (
        "By top1, Ge²-AE has 37.6 and MAE has 39.1. The gain is -1.6, with a 95% interval of -2.0 to -1.2."
    )
    assert texts["The verdict"] == board["verdict"]
