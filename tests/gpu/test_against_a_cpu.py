"""A GPU gives the answers of a CPU. Without one, these tests compare two CPUs, which proves only that they run."""

import csv
import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from ge2ae.data import synthetic
from ge2ae.engine.devices import device_name, processor_name
from ge2ae.runs import latency
from ge2ae.tasks import find_task
from tests.helpers.support import ROOT, ge2ae, record, save_image, tool

pytestmark = [pytest.mark.gpu(rehearsed=True), pytest.mark.slow]

SCORED_IMAGES = 96
#: In fp32 the features differ by rounding, which may still turn a near tie, and so one or two of the images.
POINTS = 2.5


@pytest.fixture(scope="module")
def more_shapes(tmp_path_factory):
    return synthetic.generate(tmp_path_factory.mktemp("more-shapes"), {"train": 96, "val": SCORED_IMAGES})


def on_a_cpu(cache, *arguments):
    """With a cache of its own, so that nothing is taken over from the GPU."""
    command = [sys.executable, "-m", "ge2ae", *map(str, arguments)]
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GE2AE_CACHE": str(cache)}
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def headline_rows(board):
    rows = {}
    for row in json.loads((board / "leaderboard.json").read_text())["rows"]:
        rows.setdefault((row["encoder"], row["task"]), row)
    return rows


def compare_benchmarks(folder, *arguments):
    """Run a benchmark here and on a CPU, and return the rows of the first."""
    command = ["benchmark", *arguments, "--precision=fp32", "--jobs=1"]
    assert ge2ae(*command, "--out", folder / "here") == 0
    on_a_cpu(folder / "cache", *command, "--out", folder / "cpu")
    found, expected = headline_rows(folder / "here"), headline_rows(folder / "cpu")
    assert found.keys() == expected.keys()
    for key, row in found.items():
        tolerance = POINTS if row["unit"] == "%" else POINTS / 100
        assert (row["device"], row["mean"]) == (device_name(), pytest.approx(expected[key]["mean"], abs=tolerance)), key
    return found


def test_the_tasks_on_embeddings_score_as_on_a_cpu(more_shapes, encoder_file, tmp_path):
    labels = {"retrieval": "classes", "clustering": "classes", "multi-label": "multi-label", "regression": "numbers"}
    inputs = ["--encoder", encoder_file, *(f"--task={kind}:{more_shapes[name]}" for kind, name in labels.items())]
    rows = compare_benchmarks(tmp_path, *inputs)
    assert {task for _, task in rows} == set(labels)
    assert ge2ae("benchmark", *inputs, "--jobs=1", "--out", tmp_path / "default-precision") == 0
    assert headline_rows(tmp_path / "default-precision").keys() == rows.keys()


def test_each_layer_scores_as_on_a_cpu(more_shapes, encoder_file, tmp_path):
    inputs = ["--encoder", f"{encoder_file}?layer=1,3,best", f"--task=linear:{more_shapes['classes']}"]
    assert len(compare_benchmarks(tmp_path, *inputs)) == 3


def test_errors_finds_the_label_that_was_changed(encoder_file, tmp_path):
    generator = np.random.default_rng(0)
    colours = {"red": (200, 40, 40), "blue": (40, 40, 200)}
    paths = {f"{name}/{generator.bytes(6).hex()}.png": name for name in colours for _ in range(20)}
    for path, name in {**paths, "red/wrong.png": "blue"}.items():
        save_image(tmp_path / "data" / path, colours[name] + generator.integers(-40, 40, (32, 32, 3)))
    inputs = ["--encoder", encoder_file, "--data-root", tmp_path / "data", "--data-option=group_by=none"]
    assert ge2ae("train", find_task("linear").preset("quick"), *inputs, "--work-dir", tmp_path / "run") == 0
    assert ge2ae("errors", tmp_path / "run", "--out", tmp_path / "errors.csv") == 0
    rows = csv.DictReader((tmp_path / "errors.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [(row["path"], row["predicted"]) for row in rows] == [("red/wrong.png", "blue")]


def smoke_run(kind, data, encoder_file, folder):
    inputs = ["--encoder", encoder_file, "--data-root", data, "--work-dir", folder, "--precision=fp32"]
    return find_task(kind).preset("smoke"), inputs


def assert_scores_again(run, data, folder):
    assert ge2ae("test", run, "--data-root", data, "--work-dir", folder) == 0
    found = record(folder)
    assert found["hardware"]["device"] == device_name()
    shared = found["metrics"].keys() & record(run)["metrics"].keys()
    assert shared
    for metric in shared:
        assert found["metrics"][metric] == pytest.approx(record(run)["metrics"][metric], abs=0.5, rel=0.01), metric


@pytest.mark.parametrize("kind", ["linear", "finetune", "upernet", "mask-rcnn"])
def test_a_finished_run_is_tested_to_its_own_scores(kind, shapes, encoder_file, tmp_path):
    data = shapes[find_task(kind).labels]
    config, inputs = smoke_run(kind, data, encoder_file, tmp_path / "run")
    assert ge2ae("train", config, *inputs) == 0
    assert_scores_again(tmp_path / "run", data, tmp_path / "tested")


@pytest.mark.parametrize("kind", ["linear", "upernet"])
def test_two_gpus_score_as_one(kind, shapes, encoder_file, tmp_path):
    if torch.cuda.device_count() == 1:
        pytest.skip("needs CUDA on two GPUs, and this machine has one")
    data = shapes[find_task(kind).labels]
    config, inputs = smoke_run(kind, data, encoder_file, tmp_path / "run")
    tool("dist_train.sh", config, 2, *inputs)
    hardware = record(tmp_path / "run")["hardware"]
    assert (hardware["devices"], hardware["device"]) == (2, device_name())
    assert_scores_again(tmp_path / "run", data, tmp_path / "tested")


class Sleeper(torch.nn.Module):
    """Keeps its device busy for 20 ms or more. A GPU's host goes on at once, and its clock is under 5 GHz."""

    def forward(self, image):
        if image.is_cuda:
            torch.cuda._sleep(100_000_000)
        else:
            time.sleep(0.04)


def test_the_latency_waits_for_the_device_and_is_recorded(shapes, encoder_file, tmp_path):
    milliseconds, _ = latency.measure(Sleeper(), 8, "sleeper")
    assert 20 <= milliseconds < 5000
    config, inputs = smoke_run("knn", shapes["classes"], encoder_file, tmp_path)
    assert ge2ae("train", config, *inputs) == 0
    assert record(tmp_path)["latency_ms"] > 0
    assert processor_name() in record(tmp_path)["timing"].values()
