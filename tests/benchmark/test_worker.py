"""The probes of one encoder and dataset share a process and a pass."""

import importlib
import json
import os
from collections import Counter

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.evaluation.shots import mieb_indices
from ge2ae.utils.cores import usable_cores
from tests.helpers.advice import Advice
from tests.helpers.processes import is_running, wait_until
from tests.helpers.support import ge2ae, record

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


#: It notes each process that gets real images, and can end its process there as a crash or a lack of memory does.
WATCHED = """
import os, pathlib, sys, torch

class Watched(torch.nn.Conv2d):
    def forward(self, images):
        if images.shape[2] == 24 and images.any():
            torch.ones(512, 512).exp().matmul(torch.ones(512, 512))  # It needs the pool of threads.
            with pathlib.Path(__file__).with_name("passes").open("a") as file:
                print(os.environ["GE2AE_JOB"], os.getpid(), os.getppid(), torch.get_num_threads(), file=file)
            if self.out_channels == 8:
                os.kill(os.getpid(), 9)
            if self.out_channels == 10:
                os.kill(os.getppid(), 9)
                sys.modules["time"].sleep(600)
        return super().forward(images)

def crashing():
    return Watched(3, 8, 8, 8)

def orphaned():
    return Watched(3, 10, 8, 8)

def sound():
    return Watched(3, 12, 8, 8)
"""


def test_workers_are_forked_from_one_import_and_fail_alone(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("ge2ae.benchmark.encoders._check_workers_would_agree", lambda *_: None)  # Three more imports.
    (tmp_path / "watched.py").write_text(WATCHED)
    names = ["crashing", "sound", "orphaned"]
    flags = [f"--encoder=py:{tmp_path / 'watched.py'}:{name}" for name in names]
    flags += [f"--task=knn:{shapes['classes']}", f"--out={tmp_path / 'out'}", "--precision=fp32"]
    assert ge2ae("benchmark", *flags, "--cfg-options", "image_size=24") == 2
    passes = dict.fromkeys(tuple(line.split()) for line in (tmp_path / "passes").read_text().splitlines())
    jobs, workers, parents, threads = zip(*passes, strict=True)
    assert [job.split("_")[2] for job in jobs] == names
    assert len(set(workers)) == 3
    assert len(set(parents)) == 1
    assert int(parents[0]) != os.getpid()
    assert set(threads) == {str(min(usable_cores(), 2))}
    states = [json.loads((tmp_path / "out/jobs" / job / "state.json").read_text()) for job in jobs]
    assert [state["status"] for state in states] == ["failed", "finished", "failed"]
    assert all(state["cause"].startswith("Killed by SIGKILL") for state in states[::2])
    assert "knn on shapes-classes" in (tmp_path / "out/jobs" / jobs[1] / "log.txt").read_text()
    wait_until(lambda: not any(map(is_running, [*workers, *parents])))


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


def test_a_broken_library_is_named_in_the_log_of_a_job_that_needs_it(shapes, encoder_file, tmp_path, monkeypatch):
    (tmp_path / "site/sklearn").mkdir(parents=True)
    (tmp_path / "site/sklearn/__init__.py").write_text("raise ValueError('numpy.dtype size changed')")
    importlib.import_module("sklearn.metrics")  # This process keeps the sound one.
    monkeypatch.syspath_prepend(tmp_path / "site")
    flags = [f"--encoder={encoder_file}", f"--task=clustering:{shapes['classes']}", f"--out={tmp_path / 'out'}"]
    assert ge2ae("benchmark", *flags) == 2
    (job,) = tmp_path.glob("out/jobs/*")
    assert "numpy.dtype size changed" in json.loads((job / "state.json").read_text())["cause"]
    assert "sklearn/__init__.py" in (job / "log.txt").read_text()
