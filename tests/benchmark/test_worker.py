"""The probes of one encoder and dataset share a process and a pass."""

import json
from collections import Counter

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.evaluation.shots import mieb_indices
from ge2ae.utils.cores import usable_cores
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, python, record

pytestmark = pytest.mark.slow

#: It notes the process and the size of each batch of real images. The planner's trials and the timed passes are none.
COUNTING = """
import os, pathlib, torch

class Counting(torch.nn.Conv2d):
    def forward(self, images):
        if "OMP_NUM_THREADS" in os.environ and images.shape[2] == 24 and images.any():
            with pathlib.Path(__file__).with_name("passes").open("a") as file:
                print(os.getpid(), len(images), file=file)
        return super().forward(images)

def build():
    return Counting(3, 8, 8, 8)
"""


@pytest.mark.parametrize("devices", [1, 2])
def test_four_tasks_and_their_seeds_embed_each_view_of_an_image_once(devices, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "counting.py").write_text(COUNTING)
    tasks = [f"--task={kind}:{shapes['classes']}" for kind in ("knn", "few-shot", "linear", "attentive")]
    flags = ["--seeds", 2, "--devices", devices, "--precision", "fp32", "--data-option", "shots=2"]
    options = ["--cfg-options", "image_size=24", "eval_crop_ratio=1", "model.head.min_steps=5"]
    out = tmp_path / "out"
    encoder = f"py:{tmp_path / 'counting.py'}:build"
    assert ge2ae("benchmark", "--encoder", encoder, *tasks, "--out", out, *flags, *options) == 0
    passes = [line.split() for line in (tmp_path / "passes").read_text().splitlines()]
    assert len({process for process, _ in passes}) == devices
    labels = [sample["gt_label"] for sample in read_dataset("classes", shapes["classes"]).train.samples]
    first, second = (set(mieb_indices(labels, 2, seed)) for seed in (0, 1))
    whole, cropped = [16, 9], [len(first), len(second - first), 9]  # Few-shot has a crop of its own.
    expected = sum(count + count % devices for count in whole + cropped)  # Ranks even out by a repeat.
    assert sum(int(images) for _, images in passes) == expected
    records = list(map(record, out.glob("runs/*")))
    assert Counter(each["task"] for each in records) == {"knn": 1, "linear": 1, "few-shot": 2, "attentive": 2}
    for job in out.glob("jobs/*"):
        assert (log := (job / "log.txt").read_text()).count("Log: ") == 1
        assert log.count(f"{job.name.partition('_')[0]} on shapes-classes") == 1


@pytest.mark.skipif(usable_cores() < 2, reason="a worker stands by only beside a second core")
def test_a_worker_that_started_before_the_planning_runs_the_first_jobs_and_no_others(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "counting.py").write_text(COUNTING.replace("os.getpid(), len(images)", "os.environ.get('GE2AE_JOB')"))
    tasks = [f"--task=knn:{shapes['classes']}", f"--task=linear-seg:{shapes['masks']}"]
    flags = [f"--encoder=py:{tmp_path / 'counting.py'}:build", f"--out={tmp_path / 'out'}"]
    done = python("-m", "ge2ae", "benchmark", *tasks, *flags, "--cfg-options", "image_size=24")
    assert done.returncode == 0, done.stderr
    knn, segmentation = sorted(tmp_path.glob("out/jobs/*"))
    assert list(dict.fromkeys((tmp_path / "passes").read_text().split())) == ["standby", segmentation.name]
    assert "knn on shapes-classes" in (knn / "log.txt").read_text()


def test_a_failure_in_the_middle_is_that_jobs_alone(shapes, encoder_file, tmp_path):
    steps = {"knn": "", "few-shot": "options.val_cfg.fit_dataloader.dataset.limit = 1", "linear": ""}
    tables = (f'[[tasks]]\nkind = "{kind}"\ndata = "{shapes["classes"]}"\n{line}\n' for kind, line in steps.items())
    (tmp_path / "suite.toml").write_text("".join(tables))
    assert ge2ae("benchmark", tmp_path / "suite.toml", "--encoder", encoder_file, "--out", tmp_path / "out") == 2
    states = {
        path.parent.name.split("_")[0]: json.loads(path.read_text()) for path in tmp_path.glob("out/*/*/state.json")
    }
    assert [states[kind]["status"] for kind in steps] == ["finished", "failed", "finished"]
    assert "all of one class" in states["few-shot"]["cause"]


def test_a_run_in_bf16_does_not_pass_for_one_in_fp32(shapes, encoder_file, tmp_path, capsys):
    command = ["benchmark", "--encoder", encoder_file, f"--task=knn:{shapes['classes']}", "--out"]
    assert ge2ae(*command, tmp_path / "out", "--precision", "bf16") == 0
    assert ge2ae(*command, tmp_path / "out", "--precision", "fp32") == 2
    Advice("and fp32 is asked for").in_text(capsys.readouterr().err)
    assert ge2ae(*command, tmp_path / "out", "--precision", "auto") == 0
    assert "1 runs, of which 1 are finished" in capsys.readouterr().err
    assert ge2ae(*command, tmp_path / "new", "--precision", "fp32") == 0
    assert [record(run)["hardware"]["precision"] for run in sorted(tmp_path.glob("*/runs/*"))] == ["fp32", "bf16"]
