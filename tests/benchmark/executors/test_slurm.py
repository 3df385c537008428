"""What a benchmark asks of Slurm, with a stand-in for `sbatch`."""

import os
import signal
import subprocess

import pytest
from submitit.helpers import DelayedSubmission

import ge2ae
from ge2ae.benchmark.executors import process, slurm
from ge2ae.benchmark.options import SlurmOptions
from ge2ae.records.job import Job, JobFolder, State
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice

SBATCH = """#!/bin/sh
if grep -q -e "$REFUSED" "$1"; then echo 'sbatch: error: Memory specification can not be satisfied' >&2; exit 1; fi
{ cat "$1"; env; } > "$(dirname "$0")/accepted"
echo 'Submitted batch job 7'
"""


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    """An `sbatch` that accepts a job and runs nothing, and an empty queue."""
    for name, script in {"sbatch": SBATCH, "squeue": "#!/bin/sh\n", "srun": "#!/bin/sh\n"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("REFUSED", "nothing is refused")


@pytest.fixture
def submitted(tmp_path):
    """The script and the environment that `sbatch` accepts for a run on 16 GPUs."""

    def submit(options=()):
        job = Job("job0", "a run", "{}", ".", 0, devices=16)
        JobFolder(tmp_path, "job0").path.mkdir(parents=True, exist_ok=True)
        assert slurm.submit([job], tmp_path, SlurmOptions.parse(options), None) == {"job0": "7"}
        return (tmp_path / "accepted").read_text()

    return submit


def test_the_users_account_and_partition_reach_sbatch_and_a_size_does_not(submitted, monkeypatch):
    for name, value in {"ACCOUNT": "vision", "PARTITION": "short", "GRES": "gpu:1", "MEM_PER_CPU": "2G"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    assert {"#SBATCH --account=vision", "#SBATCH --partition=short"} <= set(submitted().splitlines())
    accepted = submitted(["partition=long", "mem=100G"])
    assert "--partition=long" in accepted
    assert "--mem=100G" in accepted
    assert "SBATCH_" not in accepted
    assert "gpu:1" not in accepted
    assert "mem-per-cpu" not in accepted


def test_true_is_a_flag_without_a_value_and_false_is_no_flag(submitted):
    accepted = submitted({"exclusive": True, "contiguous": False, "exclude": ["node1", "node2"]})
    assert "#SBATCH --exclusive" in accepted.splitlines()
    assert "#SBATCH --exclude=node1,node2" in accepted.splitlines()
    assert "--contiguous" not in accepted


def test_memory_is_requested_where_the_cluster_grants_it(submitted, monkeypatch, capsys):
    assert "#SBATCH --mem=256G" in submitted()
    monkeypatch.setenv("REFUSED", "--mem=")
    assert "#SBATCH --mem" not in submitted()
    Advice("so the job takes its default").in_text(capsys.readouterr().err)
    with pytest.raises(UserError, match="Memory specification") as refused:
        submitted("mem=1T")
    Advice("Check --slurm-option").in_text(str(refused.value))
    monkeypatch.setenv("REFUSED", "--mem=[12]")
    assert "#SBATCH --mem=64G" in submitted("mem=64G")


def test_submitting_needs_sbatch_and_a_path_without_patterns(submitted, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("PATH", "")
        Advice("--slurm needs sbatch").refusing(slurm.check, [], tmp_path, SlurmOptions())
    Advice("in a path as patterns").refusing(slurm.check, [], tmp_path / "100%", SlurmOptions())
    slurm.check([], tmp_path, SlurmOptions())
    assert "#SBATCH" in submitted()


@pytest.mark.slow
def test_a_job_that_slurm_lost_fails_and_one_that_it_runs_publishes(shapes, encoder_file, tmp_path, monkeypatch):
    out = tmp_path / "out"
    tasks = [("knn", shapes["classes"]), ("linear", shapes["classes"])]
    with pytest.raises(ge2ae.RunsFailed, match="Slurm ended it") as raised:
        ge2ae.evaluate(encoder_file, tasks, out=out, slurm={"gpus_per_node": 0}, cfg_options={"image_size": 32})
    assert len(raised.value.failures) == 2

    (submission,) = out.glob("jobs/*/slurm/*_submitted.pkl")  # The two probes share a process.
    for name, value in {"JOB_ID": "7", "JOB_NUM_NODES": "1", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    DelayedSubmission.load(submission).result()
    assert {row["task"] for row in ge2ae.load_results(out).rows} == {"knn", "linear"}
    assert (out / "leaderboard.md").is_file()


@pytest.fixture
def second_node(tmp_path, monkeypatch):
    """Return a job's folder, and a function that runs its second node with a shell script in place of the launcher."""
    folder = JobFolder(tmp_path, "job0")
    folder.write(Job("job0", "a run", "{}", ".", 0, devices=16))
    for name, value in {"JOB_ID": "7", "JOB_NUM_NODES": "2", "NODEID": "1", "JOB_NODELIST": "node[1-2]"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")

    def exit_status(script):
        monkeypatch.setattr(process, "start_worker", lambda *_: subprocess.Popen(["sh", "-c", script], cwd=folder.path))
        try:
            slurm.SlurmTask([folder], None, None, shipped=False)()
        except SystemExit as end:
            return end.code
        return 0

    return folder, exit_status


@pytest.mark.parametrize(
    ("status", "cause"),
    [(1, "status 1"), (2, "status 2"), (134, "SIGABRT"), (137, "SIGKILL"), (139, "SIGSEGV")],
)
def test_a_failure_on_a_further_node_ends_the_job_and_is_noted(status, cause, second_node):
    folder, exit_status = second_node
    assert exit_status(f"exit {status}") == 1
    assert folder.state().status == "failed"
    assert cause in folder.state().cause


def test_a_further_node_notes_the_error_of_its_rank_and_keeps_what_the_first_has_noted(second_node):
    folder, exit_status = second_node
    assert exit_status(f"echo 'ge2ae: error: No memory.' >> {folder.log.name}; exit 2") == 1
    assert exit_status("exit 1") == 1
    assert folder.state() == State("failed", "No memory.")
    folder.write(State("finished"))
    assert exit_status("exit 134") == 0  # The jobs that wait for this one may start.
    assert folder.state() == State("finished")


@pytest.mark.parametrize("script", ["exit 0", "exit 143", "exit 140", "kill -TERM $$"])
def test_a_further_node_that_stops_leaves_the_first_its_time_to_requeue(script, second_node):
    folder, exit_status = second_node
    assert exit_status(script) == 0
    assert folder.state() is None


def test_after_slurms_warning_ranks_that_lose_the_first_nodes_have_not_failed(second_node):
    folder, exit_status = second_node
    submitits = signal.signal(signal.SIGUSR2, lambda number, frame: None)  # It does nothing on a further node.
    try:
        assert exit_status("kill -USR2 $PPID; sleep 0.3; exit 1") == 0
    finally:
        signal.signal(signal.SIGUSR2, submitits)
    assert folder.state() is None
