"""Runs jobs on a Slurm cluster, through submitit. A job's state comes from its files, since `sacct` may be absent."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec
from submitit import JobEnvironment, SlurmExecutor
from submitit.core.utils import FailedJobError
from submitit.helpers import DelayedSubmission, clean_env

from ge2ae.benchmark.executors.process import ONE_NODE, Attempt, log_end, run_together
from ge2ae.benchmark.options import SlurmOptions
from ge2ae.benchmark.progress import RunsProgress
from ge2ae.leaderboard.leaderboard import write_leaderboards
from ge2ae.records.job import SLURM_ID_NAME, Job, JobFolder, State, group_by_process
from ge2ae.utils.errors import ConfigError, UserError
from ge2ae.utils.exits import handle_stop_signals
from ge2ae.utils.locks import lock
from ge2ae.utils.logging import log, warn
from ge2ae.utils.slurm_port import port_of_job
from ge2ae.utils.storage import write_text

#: The seconds between two looks at the queue.
POLL_INTERVAL = 10
#: How long before the time limit a run is told to save.
WARNING_SECONDS = 300
MAX_REQUEUES = 1000
#: The default memory for each GPU. A rank of ViT-H, its loader and a checkpoint's copy fit into it.
DEFAULT_GB = 32
MEMORY_OPTIONS = {"mem", "mem_per_cpu", "mem_per_gpu"}
#: sbatch's variables that say whose job it is and where it may run. The others could change the sizes that we set.
USERS_VARIABLES = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_WCKEY": "wckey",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_MEM_PER_CPU": "mem_per_cpu",
    "SBATCH_MEM_PER_GPU": "mem_per_gpu",
}


class SlurmTask:
    """What runs on each node of a Slurm job. The first node notes how the job ended, unless another fails first.

    Args:
        folders: The jobs that run in turn in one process.
        baseline: The baseline of the leaderboard, which is updated at the end.
        metric: The metric that ranks its tables.
        shipped: Whether it shows the known encoders.
    """

    def __init__(self, folders: Sequence[JobFolder], baseline: str | None, metric: str | None, shipped: bool) -> None:
        self.folders = folders
        self.baseline = baseline
        self.metric = metric
        self.shipped = shipped

    def __call__(self) -> None:
        slurm = JobEnvironment()
        devices = self.folders[0].job().devices
        rendezvous: Sequence[str] = ONE_NODE
        if slurm.num_nodes > 1:
            rendezvous = ["--nnodes", str(slurm.num_nodes), "--node-rank", str(slurm.node)]
            rendezvous += ["--master-addr", slurm.hostnames[0], "--master-port", port_of_job(slurm.raw_job_id)]
        torchrun = [*rendezvous, "--nproc-per-node", str(devices // slurm.num_nodes)] if devices > 1 else []
        self.attempt = Attempt(self.folders[0], torchrun)
        is_well = self._lead() if slurm.node == 0 else self._assist()
        if not is_well:
            raise SystemExit(1)

    def checkpoint(self) -> DelayedSubmission:
        """Wait for the run to save, and be requeued. submitit calls this on pre-emption and at the time limit."""
        self.attempt.stop.set()
        self.outcome.result()
        return DelayedSubmission(SlurmTask(self.folders, self.baseline, self.metric, self.shipped))

    def _lead(self) -> bool:
        with ThreadPoolExecutor(1) as pool:  # submitit's signal handler, which calls `checkpoint`, takes this thread.
            self.outcome: Future[bool] = pool.submit(self._run)
            return self.outcome.result()

    def _run(self) -> bool:
        attempts = [replace(self.attempt, folder=folder) for folder in self.folders]
        with ExitStack() as locks:
            for attempt in attempts:
                locks.enter_context(lock(attempt.folder.path / "lock", wait=True))
            finished = all(state.status == "finished" for state in run_together(attempts))
        write_leaderboards(self.folders[0].out, self.baseline, self.metric, self.shipped)
        return finished

    def _assist(self) -> bool:
        """Run the ranks of a further node, and tell whether the job may go on. If not, srun ends all its nodes.

        After Slurm's warning they stop on the first node's word, or lose its ranks. Failing then would end the job
        before that node has requeued it.
        """
        warnings: list[int] = []
        with handle_stop_signals(lambda number, frame: warnings.append(number)):
            failure = self.attempt.run_process()
        if failure is None or warnings:
            return True
        noted = self.attempt.folder.state()
        if noted is None:
            with suppress(UserError, OSError):  # A full disk must not hide the failure.
                self.attempt.folder.write(failure)
        return noted is not None and noted.status == "finished"


def submit(
    jobs: Sequence[Job],
    out: Path,
    options: SlurmOptions,
    baseline: str | None,
    metric: str | None = None,
    shipped: bool = True,
) -> dict[str, str]:
    """Submit the jobs, and return the Slurm id of each. One that is in the queue already is not submitted again."""
    ids: dict[str, str] = {}
    options = _with_users_variables(options)
    with lock(out / ".submitting", wait=True), _outside_any_job():
        queue = _queue()
        missing = []
        for job in jobs:
            folder = JobFolder(out.absolute(), job.name)
            id_file = folder.path / SLURM_ID_NAME
            earlier_id = id_file.read_text() if id_file.is_file() else ""
            state = folder.state()
            if earlier_id and queue.get(earlier_id, "") in (job.name, job.shares):
                ids[job.name] = earlier_id
                log(f"In the queue already as {earlier_id}: {job.title}")
            elif state is None or state.status != "finished":
                folder.clear_state()
                # Only the first node would learn which job of a process has failed.
                missing.append(job if options.nodes(job.devices) == 1 else replace(job, shares=None))
        for group in group_by_process(missing):
            folders = [JobFolder(out.absolute(), job.name) for job in group]
            awaited = [ids[name] for name in group[0].after if name in ids]
            slurm_id = _submit(group[0], SlurmTask(folders, baseline, metric, shipped), options, awaited)
            for job, folder in zip(group, folders, strict=True):
                ids[job.name] = slurm_id
                write_text(folder.path / SLURM_ID_NAME, slurm_id)
                log(f"Submitted as {slurm_id}: {job.title}")
    return ids


def follow(jobs: Sequence[Job], out: Path, ids: Mapping[str, str]) -> dict[str, State]:
    """Wait until the queue holds none of the jobs, and return how each ended."""
    log("Waiting for the jobs. Ctrl-C leaves them running, and each one updates the leaderboard.")
    ended: dict[str, State] = {}
    progress = RunsProgress(len(jobs))
    while True:
        try:
            queue = _queue()
        except UserError as error:  # A busy controller is no reason to give up on a week's runs.
            warn(str(error))
            queue = dict.fromkeys(ids.values(), "")
        for job in jobs:
            if job.name not in ended and ids.get(job.name) not in queue:
                ended[job.name] = _final_state(job, JobFolder(out, job.name), ended)
                log_end(f"[{len(ended)}/{len(jobs)}]", job, ended[job.name])
                progress.update(len(ended))
        if len(ended) == len(jobs):
            return ended
        time.sleep(POLL_INTERVAL)


def _final_state(job: Job, folder: JobFolder, ended: Mapping[str, State]) -> State:
    """Return the state of a job that has left the queue. One that left without a state is noted as failed."""
    state = folder.state()
    if state is None:
        if any(ended[name].status != "finished" for name in job.after if name in ended):
            state = State("failed", "It waits for a job that did not finish.")
        else:
            state = State("failed", f"Slurm ended it; see {folder.path}/slurm.")
        folder.write(state)
    return state


def check(jobs: Sequence[Job], out: Path, options: SlurmOptions) -> None:
    """Refuse a benchmark that cannot be submitted from here."""
    if not shutil.which("sbatch"):
        raise UserError("--slurm needs sbatch, which is not on the PATH. Run this on the cluster's login node.")
    if re.search(r"[%\n\\]", str(out.absolute())):
        raise ConfigError(f"Slurm reads % and \\ in a path as patterns. Give another --out than {out.absolute()}.")
    for job in jobs:
        options.nodes(job.devices)


def _with_users_variables(options: SlurmOptions) -> SlurmOptions:
    """Add the options that `SBATCH_*` variables set. A given option wins over a variable, as with sbatch itself."""
    found = {key: os.environ[name] for name, key in USERS_VARIABLES.items() if os.environ.get(name)}
    if MEMORY_OPTIONS & options.sbatch.keys():
        found = {key: value for key, value in found.items() if key not in MEMORY_OPTIONS}
    return msgspec.structs.replace(options, sbatch={**found, **options.sbatch})


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide Slurm's variables, since a job that is submitted from within another would inherit its sizes."""
    # submitit's cleaning also drops the variable that says where Slurm is.
    kept = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
    with clean_env():
        os.environ.update(kept)
        yield


def _submit(job: Job, task: SlurmTask, options: SlurmOptions, awaited: list[str]) -> str:
    """Submit one Slurm job, with our default memory if the user names none and the cluster grants it."""
    if options.gpus_per_node and not MEMORY_OPTIONS & options.sbatch.keys():
        memory = f"{DEFAULT_GB * job.devices // options.nodes(job.devices)}G"
        with_memory = msgspec.structs.replace(options, sbatch={**options.sbatch, "mem": memory})
        try:
            return _sbatch(job, task, with_memory, awaited)
        except UserError as error:  # Some clusters have smaller nodes, and some share out memory by themselves.
            if "mem" not in str(error.__cause__).lower() and "node configuration" not in str(error.__cause__):
                raise
            warn(f"Slurm refuses {memory} of memory a node, so the job takes its default. --slurm-option mem= sets it.")
    return _sbatch(job, task, options, awaited)


def _sbatch(job: Job, task: SlurmTask, options: SlurmOptions, awaited: list[str]) -> str:
    nodes = options.nodes(job.devices)
    per_node = job.devices // nodes
    executor = SlurmExecutor(task.folders[0].path / "slurm", max_num_timeout=MAX_REQUEUES)
    executor.update_parameters(
        job_name=job.shares or job.name,
        nodes=nodes,
        ntasks_per_node=1,
        cpus_per_task=options.cpus_per_device * per_node,
        gpus_per_node=per_node if options.gpus_per_node and "gres" not in options.sbatch else None,
        time=options.minutes,
        signal_delay_s=min(WARNING_SECONDS, 6 * options.minutes),
        dependency=":".join(["afterok", *awaited]) if awaited else None,
        stderr_to_stdout=True,
        # Since Slurm 22.05, srun does not inherit --cpus-per-task from sbatch.
        srun_args=[f"--cpus-per-task={options.cpus_per_device * per_node}", "--kill-on-bad-exit=1"],
        additional_parameters={"requeue": True, "kill_on_invalid_dep": "yes", **options.sbatch},
    )
    try:
        return str(executor.submit(task).job_id)
    except FailedJobError as error:
        raise UserError(f"Slurm refused {job.title}: {str(error).strip()} Check --slurm-option.") from error


def queued_ids(folders: Sequence[JobFolder]) -> list[str]:
    """Return the Slurm ids of those of some submitted jobs that are waiting or running, whoever submitted them."""
    id_files = [folder.path / SLURM_ID_NAME for folder in folders]
    if not shutil.which("squeue"):
        raise UserError(
            f"Slurm may still have the job {folders[0].path}, and squeue is not on the PATH. Run this on the cluster, "
            f"or delete {id_files[0]} if that job has ended."
        )
    queue = _queue(of_all_users=True)
    jobs = zip((path.read_text() for path in id_files), (folder.job() for folder in folders), strict=True)
    return [slurm_id for slurm_id, job in jobs if queue.get(slurm_id, "") in (job.name, job.shares)]


def _queue(of_all_users: bool = False) -> dict[str, str]:
    """Return the name of each job that is waiting or running, by its id. By default, only this user's count."""
    whose = [] if of_all_users else [f"--user={os.getuid()}"]
    command = ["squeue", "--noheader", "--all", *whose, "--format=%i %j"]
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    listed = subprocess.run(command, env=unfiltered, capture_output=True, text=True, errors="replace")
    if listed.returncode:
        raise UserError(f"squeue failed: {listed.stderr.strip()}")
    return dict(line.partition(" ")[::2] for line in listed.stdout.splitlines())
