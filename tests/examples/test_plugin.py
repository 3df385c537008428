"""`examples/plugin/`, installed by pip and used through the command line, in processes that know nothing else of it."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ge2ae.encoders.factory import open_encoder
from ge2ae.records.mistakes import read_mistakes
from ge2ae.records.outcomes import read_outcomes
from tests.helpers.support import ROOT, ge2ae, install_example_plugin, record

pytestmark = pytest.mark.slow

SUITE = """
baseline = "twin"
encoders = ["twin=random:mae"]

[[pretrain]]
name = "mae"
method = "mmpretrain-mae"
data = "scenes"
options = { image_size = 32, model.backbone = { arch = "micro", patch_size = 8 }, model.neck.decoder_depth = 1, train_cfg.max_epochs = 3 }

[[tasks]]
kind = "depth"
data = "scenes"
"""  # noqa: E501


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the plug-in in `site/`, and generated scenes."""
    folder = tmp_path_factory.mktemp("project")
    install_example_plugin(folder)
    with_plugin(folder, "-c", "from ge2ae_depth.generate import *; generate(Path('scenes'), 32, 9)")
    (folder / "suite.toml").write_text(SUITE)
    return folder


@pytest.fixture(scope="module")
def printed(project):
    """The leaderboard that the benchmark printed."""
    return with_plugin(project, "-m", "ge2ae", "benchmark", "suite.toml", "--out", "out", "--jobs", "2")


@pytest.fixture(scope="module")
def runs(project, printed):
    """The folder of each encoder's depth run."""
    return {record(folder)["encoder"]["name"]: folder for folder in project.glob("out/runs/depth_*")}


def with_plugin(project, *arguments):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(project / "site"), str(ROOT)])}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=project, env=variables)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr, done.stderr
    return done.stdout


def check_board(board, runs):
    errors = {name: record(folder)["metrics"]["rmse"] for name, folder in runs.items()}
    best, worst = rows = [row for row in board["rows"] if row["metric"] == "rmse"]
    assert best["mean"] < worst["mean"]
    assert {row["encoder"]: row["mean"] for row in rows} == errors
    assert best["unit"] == "m"
    assert best["higher_is_better"] is False
    assert best["synthetic"] is True
    assert [row["gain"] for row in rows if row["encoder"] == "mae"] == [errors["twin"] - errors["mae"]]
    assert board["verdict"].startswith(f"{best['encoder']} has the best score")


def test_its_method_pretrains_on_the_images_alone(project, printed):
    (pretraining,) = project.glob("out/runs/pretrain_*")
    assert open_encoder(pretraining).provenance.method == "mae"
    assert record(pretraining)["dataset"]["train_size"] == 32


def test_the_board_ranks_the_lower_error_first_with_intervals_over_the_images(project, printed, runs):
    assert "rmse (m, lower is better)" in printed
    board = json.loads((project / "out/leaderboard.json").read_text())
    check_board(board, runs)
    assert {row["interval"] for row in board["rows"]} == {"images, one seed"}


def test_the_board_needs_no_plugin(project, runs, capsys):
    assert ge2ae("leaderboard", project / "out", "--format", "json", "--baseline", "twin") == 0
    check_board(json.loads(capsys.readouterr().out), runs)


def test_a_run_keeps_the_plugins_version_its_drawings_and_its_outcomes(runs):
    assert "ge2ae-depth" in record(runs["mae"])["versions"]
    assert len(list(runs["mae"].glob("samples/*.jpg"))) == 4
    assert len(read_outcomes(runs["mae"] / "outcomes.npz")) == 9


def test_its_grading_gives_the_page_a_gallery(project, runs):
    outcomes = read_outcomes(runs["mae"] / "outcomes.npz")
    errors = [np.sqrt(each["squared_error"][0] / each["pixels"][0]) for each in outcomes]
    worst = read_mistakes(runs["mae"]).images[0]
    assert (worst.index, worst.prediction) == (np.argmax(errors), f"off by {max(errors):.2f} m")
    assert worst.prediction in (project / "out/leaderboard.html").read_text()


def test_its_predictions_give_the_recorded_score(project, runs):
    with_plugin(project, "-m", "ge2ae", "predict", runs["mae"], "scenes/val/images", "--out", "predicted")
    predicted = np.stack([np.load(path) for path in sorted(project.glob("predicted/depth/*.npy"))])
    truth = np.stack([Image.open(path) for path in sorted(project.glob("scenes/val/depth/*.png"))]) / 1000
    rmse = np.sqrt(np.mean((predicted - truth) ** 2))
    assert rmse == pytest.approx(record(runs["mae"])["metrics"]["rmse"], abs=1e-4)


def test_its_model_scores_a_bare_copy_of_its_split_as_the_run_did(project, runs):
    shutil.copytree(project / "scenes/val", project / "june")
    lines = with_plugin(project, "-m", "ge2ae", "test", runs["mae"], "--data-root", "june", "--work-dir", "tested")
    assert record(project / "tested")["metrics"] == pytest.approx(record(runs["mae"])["metrics"])
    assert "95% interval" in lines


def test_no_run_is_reused_once_the_plugin_is_edited(project, runs):
    components = project / "site/ge2ae_depth/components.py"
    original = components.read_text()
    components.write_text(original + "DELTA1_FACTOR = 2\n")
    try:
        listed = with_plugin(project, "-m", "ge2ae", "benchmark", "suite.toml", "--out", "out", "--dry-run")
    finally:
        components.write_text(original)
    assert [line.split()[0] for line in listed.splitlines() if "depth on scenes" in line] == ["to", "to"]
