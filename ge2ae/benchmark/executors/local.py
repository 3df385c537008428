"""Runs jobs on this machine, as many side by side as its GPUs allow."""

import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ge2ae.benchmark.executors.process import ONE_NODE, Attempt, core_variables, log_end, run_together
from ge2ae.benchmark.executors.standby import Standby
from ge2ae.benchmark.progress import RunsProgress
from ge2ae.benchmark.worker_log import relay
from ge2ae.records.job import Job, JobFolder, State, group_by_process
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import ConfigError, Stopped
from ge2ae.utils.exits import handle_stop_signals
from ge2ae.utils.launcher import SHARED_GPU_VARIABLE
from ge2ae.utils.locks import lock
from ge2ae.utils.logging import log, log_unless_bars
from ge2ae.utils.threads import ThreadPool

#: The seconds before a job that another runner holds is tried again.
RETRY_INTERVAL = 2


class Devices:
    """Hands out the least busy GPUs. Without any, it only counts the runs."""

    def __init__(self, gpus: Sequence[str], jobs: Sequence[Job], at_once: int | None) -> None:
        sizes = [job.devices for job in jobs]
        if gpus and max(sizes) > len(gpus):
            raise ConfigError(
                f"A run wants {max(sizes)} GPUs, and there are {len(gpus)}. Lower --devices, or use --slurm."
            )
        self.load = Counter(dict.fromkeys(gpus, 0))
        self.at_once = at_once or max(len(gpus), 1)
        self.runs_per_gpu = math.ceil(at_once * min(sizes) / len(gpus)) if gpus and at_once else 1
        self.running = 0

    def take(self, count: int) -> list[str] | None:
        """Reserve `count` GPUs for a run, or return `None` if it does not fit now."""
        free = sorted((gpu for gpu, runs in self.load.items() if runs < self.runs_per_gpu), key=self.load.__getitem__)
        if self.running == self.at_once or (self.load and len(free) < count):
            return None
        self.running += 1
        self.load.update(free[:count])
        return free[:count]

    def cores_for(self, count: int, runs: int) -> int:
        """Return the cores of a run on `count` GPUs, among `runs` that are running or ready and may not all fit."""
        fitting = len(self.load) * self.runs_per_gpu // count if self.load else runs
        return max(usable_cores() // max(min(self.at_once, runs, fitting), 1), 1)

    def give_back(self, gpus: list[str]) -> None:
        self.running -= 1
        self.load.subtract(gpus)


class LocalRunner:
    """Starts each job once those that it waits for have finished and its devices are free."""

    def __init__(self, jobs: Sequence[Job], out: Path, devices: Devices, standby: Standby | None = None) -> None:
        self.jobs = {job.name: job for job in jobs}
        self.out = out
        self.devices = devices
        if standby and (devices.at_once > 1 or len(devices.load) > 1):
            standby.dismiss()
            standby = None
        self.standby = standby
        self.tags = {job.name: f"[{number}/{len(jobs)}]" for number, job in enumerate(jobs, 1)}
        self.ended: dict[str, State] = {}
        self.running: dict[Future[dict[str, State]], tuple[list[Job], list[str]]] = {}
        #: When to look again at each job that another runner has.
        self.elsewhere: dict[str, float] = {}
        self.stop = threading.Event()
        self.stopped_by = 0
        self.progress = RunsProgress(len(jobs))

    def run(self) -> dict[str, State]:
        """Run all jobs, and return how each ended. A failed job fails only those that wait for it."""
        with self.progress, handle_stop_signals(self._stop), ThreadPool(self.devices.at_once) as pool:
            while self.running or not (self.stop.is_set() or len(self.ended) == len(self.jobs)):
                if not self.stop.is_set():  # What waits for a stopped run has not failed.
                    self._start_what_fits(pool)
                self._collect()
        if self.stopped_by:
            raise Stopped(self.stopped_by)
        return self.ended

    def _stop(self, number: int, frame: object) -> None:
        self.stopped_by = number
        self.stop.set()
        log("Stopping, once the runs have saved. The same command resumes them.")

    def _start_what_fits(self, pool: ThreadPool) -> None:
        groups = group_by_process(self._ready_jobs())
        runs = len(self.running) + len(groups)
        for group in groups:
            gpus = self.devices.take(group[0].devices)
            if gpus is not None:
                cores = self.devices.cores_for(group[0].devices, runs)
                future = pool.submit(self._attempt, group, gpus, cores)
                self.running[future] = (group, gpus)

    def _ready_jobs(self) -> list[Job]:
        """Return the jobs that can start, and fail those that wait for one that did not finish."""
        busy = {job.name for group, _ in self.running.values() for job in group}
        ready = []
        for job in self.jobs.values():
            if job.name in self.ended or job.name in busy:
                continue
            awaited = {name: self.ended.get(name) for name in job.after if name in self.jobs}
            lost = [name for name, state in awaited.items() if state and state.status != "finished"]
            if lost:
                self._end(job, State("failed", f"It waits for {self.jobs[lost[0]].title}, which did not finish."))
                JobFolder(self.out, job.name).write(self.ended[job.name])
            elif all(awaited.values()) and self.elsewhere.get(job.name, 0) <= time.monotonic():
                ready.append(job)
        return ready

    def _collect(self) -> None:
        """Wait a moment for a process to end, and note how its jobs did."""
        if not self.running:
            self.stop.wait(0.2)
        for future in wait(self.running, timeout=1, return_when=FIRST_COMPLETED).done:
            group, gpus = self.running.pop(future)
            states = future.result()
            self.devices.give_back(gpus)
            for job in group:
                if job.name in states:
                    self._end(job, states[job.name])
                    continue
                if job.name not in self.elsewhere:
                    log(f"{self.tags[job.name]} Another runner has {job.title}.")
                self.elsewhere[job.name] = time.monotonic() + RETRY_INTERVAL

    def _attempt(self, group: list[Job], gpus: list[str], cores: int) -> dict[str, State]:
        """Run the jobs of one process, and return how each ended, except those that another runner has."""
        devices = group[0].devices
        standby = self.standby if devices == 1 else None
        variables = core_variables(cores, devices)
        if gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        if self.devices.runs_per_gpu > 1:
            variables[SHARED_GPU_VARIABLE] = "1"
        torchrun = [*ONE_NODE, "--nproc-per-node", str(devices)] if devices > 1 else []
        states: dict[str, State] = {}
        attempts: list[Attempt] = []
        with ExitStack() as locks:
            for job in group:
                folder = JobFolder(self.out, job.name)
                tag = self.tags[job.name]
                if not locks.enter_context(lock(folder.path / "lock", wait=False)):
                    continue
                state = folder.state()
                if state and state.status == "finished":
                    states[job.name] = state
                    continue
                log_unless_bars(f"{tag} {job.title}" + (", in the same process" if attempts else ""))
                echo = partial(relay, f"{job.title}: " if self.progress.has_bar else f"{tag}   ")
                attempts.append(Attempt(folder, torchrun, variables, echo=echo, stop=self.stop, standby=standby))
            with self.progress.following([(each.folder, self.jobs[each.folder.name].title) for each in attempts]):
                for attempt, ended in zip(attempts, run_together(attempts), strict=True):
                    states[attempt.folder.name] = ended
        return states

    def _end(self, job: Job, state: State) -> None:
        self.ended[job.name] = state
        log_end(self.tags[job.name], job, state)
        self.progress.update(len(self.ended))
