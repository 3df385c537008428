"""Jobs on a real Slurm, without GPUs. Only `tools/check_slurm.sh`, which starts one, runs these."""

import json
import os
import subprocess

import pytest

from tests.helpers.processes import last_saved, wait_until
from tests.helpers.support import ge2ae, install_example_plugin, python, record, tool

PARTITION = os.environ["GE2AE_TEST_PARTITION"]
ODD_NAME = "$(touch injected) <b>|50%_& 模型"

pytestmark = pytest.mark.slow


def test_transfers_wait_for_a_pre_training_that_is_requeued_and_resumes(shapes, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "suite.toml").write_text(
        f"""
        [[pretrain]]
        name = "{ODD_NAME}"
        data = "{shapes["none"]}"
        config = "demo/pretrain.py"
        devices = 2
        options = {{ image_size = 16, effective_batch_size = 4, train_cfg.max_epochs = 100 }}
        """
    )
    command = ["benchmark", "suite.toml", f"--task=knn:{shapes['classes']}", f"--task=finetune:{shapes['classes']}"]
    command += [f"--task=linear:{shapes['classes']}"]
    command += ["--out", out := tmp_path / "the out", "--slurm", f"--slurm-option=partition={PARTITION}"]
    command += ["--slurm-option=gpus_per_node=0", "--slurm-option=cpus_per_device=1"]
    assert ge2ae(*command, "--no-wait") == 0
    wait_until(lambda: any(map(last_saved, out.glob("runs/*"))))
    (job,) = out.glob("jobs/pretrain_*")
    subprocess.run(["scancel", "--signal=USR2", (job / "slurm_id").read_text()], check=True)  # As before pre-emption.

    assert ge2ae(*command) == 0
    assert capsys.readouterr().err.count("In the queue already") == 4
    log = (job / "log.txt").read_text()
    (saved,) = (line.removeprefix("[note] Saved ") for line in log.splitlines() if line.startswith("[note] Saved "))
    assert f"Resuming from {saved}" in log
    assert [record(folder)["trained_steps"] for folder in out.glob("runs/pretrain_*")] == [400]
    rows = json.loads((out / "leaderboard.json").read_text())["rows"]
    assert [(row["encoder"], row["task"]) for row in rows if row["metric"] == "top1"] == [
        (ODD_NAME, k) for k in ("knn", "linear", "finetune")
    ]
    scripts = [path.read_text() for path in out.glob("jobs/*/slurm/*_submission.sh")]
    assert (len(scripts), any("$(touch" in script for script in scripts)) == (3, False)  # The probes share one.
    assert not (tmp_path / "injected").exists()


def test_the_srun_scripts_train_and_test(shapes, encoder_file, tmp_path, monkeypatch):
    for name, value in {"GPUS": "2", "GPUS_PER_NODE": "0", "CPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(name, value)
    inputs = ["--encoder", encoder_file, "--data-root", shapes["classes"]]
    tool("slurm_train.sh", PARTITION, "train", "classification/finetune_smoke.py", tmp_path, *inputs)
    tool("slurm_test.sh", PARTITION, "test", tmp_path / "config.py", tmp_path)
    assert record(tmp_path)["hardware"]["devices"] == 2
    assert record(tmp_path / "test")["metrics"] == record(tmp_path)["metrics"]


def test_a_job_has_the_plug_in_and_the_live_module_of_the_script_that_queued_it(tmp_path):
    script = f"""
import sys
sys.path.append({str(install_example_plugin(tmp_path))!r})
import pathlib, torch, ge2ae, ge2ae_depth.generate

data = ge2ae_depth.generate.generate(pathlib.Path({str(tmp_path / "scenes")!r}), 16, 4)
slurm = dict(partition={PARTITION!r}, gpus_per_node=0, cpus_per_device=1)
encoders = dict(live=torch.nn.Conv2d(3, 8, 16, 16))
board = ge2ae.evaluate(encoders, [f"depth:{{data}}"], out={str(tmp_path / "out")!r}, preset="smoke", slurm=slurm)
print(*[row["metric"] for row in board.rows])
"""
    done = python("-c", script)
    assert done.stdout.split() == ["rmse", "delta1"], done.stderr
