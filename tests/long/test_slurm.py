"""On a real Slurm, without GPUs. `tools/check_slurm.sh` starts one and runs these."""

import json
import os
import subprocess

import pytest

from tests.processes import last_saved, wait_until
from tests.support import ge2ae, record, tool

PARTITION = os.environ.get("GE2AE_TEST_PARTITION")
ODD_NAME = "$(touch injected) <b>|50%_& 模型"

pytestmark = [pytest.mark.long, pytest.mark.skipif(not PARTITION, reason="run by tools/check_slurm.sh")]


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
    command += ["--out", out := tmp_path / "the out", "--slurm", f"--slurm-option=partition={PARTITION}"]
    command += ["--slurm-option=gpus_per_node=0", "--slurm-option=cpus_per_device=1"]
    assert ge2ae(*command, "--no-wait") == 0
    wait_until(lambda: any(map(last_saved, out.glob("runs/*"))))
    (job,) = out.glob("jobs/pretrain_*")
    subprocess.run(["scancel", "--signal=USR2", (job / "slurm_id").read_text()], check=True)  # As before pre-emption.

    assert ge2ae(*command) == 0
    assert capsys.readouterr().err.count("In the queue already") == 3
    log = (job / "log.txt").read_text()
    (saved,) = (line.removeprefix("Saved ") for line in log.splitlines() if line.startswith("Saved "))
    assert f"Resuming from {saved}" in log
    assert [record(folder)["trained_steps"] for folder in out.glob("runs/pretrain_*")] == [400]
    rows = json.loads((out / "leaderboard.json").read_text())["rows"]
    assert [(row["encoder"], row["task"]) for row in rows] == [(ODD_NAME, "knn"), (ODD_NAME, "finetune")]
    scripts = [path.read_text() for path in out.glob("jobs/*/slurm/*_submission.sh")]
    assert (len(scripts), any("$(touch" in script for script in scripts)) == (3, False)
    assert not (tmp_path / "injected").exists()


def test_the_srun_scripts_train_and_test(shapes, encoder_file, tmp_path, monkeypatch):
    for name, value in {"GPUS": "2", "GPUS_PER_NODE": "0", "CPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(name, value)
    inputs = ["--encoder", encoder_file, "--data-root", shapes["classes"]]
    tool("slurm_train.sh", PARTITION, "train", "classification/finetune_smoke.py", tmp_path, *inputs)
    tool("slurm_test.sh", PARTITION, "test", tmp_path / "config.py", tmp_path)
    assert record(tmp_path)["hardware"]["devices"] == 2
    assert record(tmp_path / "test")["metrics"] == record(tmp_path)["metrics"]
