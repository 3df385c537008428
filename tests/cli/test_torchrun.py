"""Real gloo runs. Nine images are scored, which four ranks do not divide, or seven, which three do not."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from ge2ae.records.outcomes import read_outcomes
from tests.helpers.advice import Advice
from tests.helpers.processes import TIMEOUT_SECONDS, free_port, run
from tests.helpers.support import ROOT, TINY_MULTI_SCALE, ge2ae, record, tool
from tests.simulated.commands import command, small_run

pytestmark = pytest.mark.slow

#: Ranks, and the images that they score.
UNEVEN = [(3, 7), (4, 9)]


def small(name, shapes, images):
    config, options = small_run(name, shapes, ranks=6)  # Its batch of 12 suits every count here.
    return config, options | {"val_dataloader.dataset.limit": images, "precision": "fp32"}


@pytest.mark.parametrize(("ranks", "images"), UNEVEN)
@pytest.mark.parametrize("name", ["finetune", "mask-rcnn", "upernet"])
def test_the_score_of_a_training_is_the_one_that_a_single_rank_gives_it(name, ranks, images, shapes, tmp_path):
    config, options = small(name, shapes, images)
    if name == "mask-rcnn":  # So that an AP near zero still tells one set of images from another.
        options |= {"model.test_cfg.rcnn.score_thr": 0, "model.test_cfg.rpn.max_per_img": 100}
    run(ranks, *command(config, options, tmp_path))
    assert ge2ae("test", tmp_path / "config.py", tmp_path) == 0
    assert record(tmp_path)["hardware"]["devices"] == ranks
    assert next(iter(record(tmp_path)["metrics"].values())) > 0
    assert record(tmp_path)["metrics"] == pytest.approx(record(tmp_path / "test")["metrics"], rel=1e-3)


@pytest.mark.parametrize(("name", "ranks", "images"), [("knn", 3, 7), ("linear", 4, 9), ("linear-seg", 3, 7)])
def test_a_probe_scores_as_on_one_rank(name, ranks, images, shapes, tmp_path):
    run(ranks, *command(*small(name, shapes, images), tmp_path / "several"))
    assert ge2ae(*command(*small(name, shapes, images), tmp_path / "one")) == 0
    assert record(tmp_path / "several")["metrics"] == pytest.approx(record(tmp_path / "one")["metrics"], rel=1e-3)
    several, one = (read_outcomes(tmp_path / folder / "outcomes.npz") for folder in ("several", "one"))
    assert len(several) == images
    np.testing.assert_equal([each["label"] for each in several], [each["label"] for each in one])


def test_two_nodes_of_two_ranks_score_as_one_rank_does(shapes, tmp_path):
    _, config, *arguments = command(*small("upernet", shapes, 9), tmp_path)
    variables = {**os.environ, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    variables |= {"NNODES": "2", "MASTER_ADDR": "127.0.0.1", "PORT": str(free_port())}
    line = [ROOT / "tools/dist_train.sh", config, "2", *arguments]
    nodes = [subprocess.Popen(line, env=variables | {"NODE_RANK": str(rank)}) for rank in (0, 1)]
    assert [node.wait(TIMEOUT_SECONDS) for node in nodes] == [0, 0]
    assert ge2ae("test", tmp_path / "config.py", tmp_path) == 0
    assert record(tmp_path)["hardware"]["devices"] == 4
    assert record(tmp_path)["metrics"] == pytest.approx(record(tmp_path / "test")["metrics"], rel=1e-3)


@pytest.mark.parametrize(
    ("config", "labels", "options"),
    [
        ("detection/mask-rcnn_smoke.py", "instances", ["train_dataloader.batch_size=1"]),
        (
            "segmentation/upernet_multi-scale_160k_ade20k.py",
            "masks",
            [*TINY_MULTI_SCALE, "train_cfg.max_iters=3", "effective_batch_size=8"],
        ),
    ],
)
def test_two_processes_train_and_one_scores_their_checkpoint_alike(
    config, labels, options, shapes, encoder_file, tmp_path
):
    inputs = ["--encoder", encoder_file, "--data-root", shapes[labels], "--work-dir", tmp_path]
    small = ["--cfg-options", "image_size=32", "val_dataloader.dataset.limit=9", *options]
    done = tool("dist_train.sh", config, 2, *inputs, *small)
    assert "× 2 devices × 2 accumulated" in done.stderr
    assert record(tmp_path)["trained_steps"] == 3
    assert record(tmp_path)["dataset"]["eval_size"] == 9
    assert ge2ae("test", tmp_path / "config.py", tmp_path) == 0
    scores = record(tmp_path)["metrics"]
    assert next(iter(scores.values())) > 0  # After three steps they are small, so only a relative bound means anything.
    assert record(tmp_path / "test")["metrics"] == pytest.approx(scores, rel=1e-3)


def test_two_processes_pre_train_and_probe_as_one_does(shapes, tmp_path):
    sizes = ["--arch", "micro", "--image-size", 16, "--patch-size", 4, "--epochs", 2]
    tool("launch.sh", 2, "pretrain", shapes["none"], "--out", tmp_path / "pretrain", *sizes)
    assert record(tmp_path / "pretrain")["hardware"]["devices"] == 2
    probe = ["classification/knn_quick.py", "--encoder", tmp_path / "pretrain", "--data-root", shapes["classes"]]
    tool("dist_train.sh", probe[0], 2, *probe[1:], "--work-dir", tmp_path / "two")
    assert ge2ae("train", *probe, "--work-dir", tmp_path / "one") == 0
    for key in ("metrics", "run_key"):
        assert record(tmp_path / "two")[key] == record(tmp_path / "one")[key]


def test_a_users_error_exits_2_with_no_traceback(tmp_path):
    done = tool("dist_test.sh", tmp_path / "missing.py", "epoch_1.pth", 1, status=2)
    assert "missing.py does not exist" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="the third message is for a machine without GPUs")
def test_a_launcher_without_its_variables_names_the_script_that_sets_them(shapes, tmp_path, capsys):
    line = command(*small("knn", shapes, 9), tmp_path / "two")
    for launcher, advice in (("pytorch", Advice("needs torchrun's variables")), ("mpi", Advice("needs GPUs. Without"))):
        assert ge2ae(*line, "--launcher", launcher) == 2
        advice.in_text(capsys.readouterr().err)
    tool("dist_train.sh", line[1], 2, *line[2:])
    assert ge2ae(*command(*small("knn", shapes, 9), tmp_path / "one")) == 0
    assert record(tmp_path / "two")["metrics"] == pytest.approx(record(tmp_path / "one")["metrics"], rel=1e-3)
