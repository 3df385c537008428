"""Starts a job's worker process, follows its log, and notes how it ended. Nothing here imports torch."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TextIO

from ge2ae.benchmark.executors.standby import OrderedWorker, Standby
from ge2ae.benchmark.forking import Order
from ge2ae.benchmark.worker_log import VERBOSE_VARIABLE, split_mark
from ge2ae.records.job import Job, JobFolder, State
from ge2ae.utils.cores import SHARE_VARIABLE, usable_cores
from ge2ae.utils.exits import ERROR_PREFIX, STOP_SIGNALS
from ge2ae.utils.launcher import JOB_VARIABLE
from ge2ae.utils.logging import log_unless_bars, output, warn

WORKER = "ge2ae.benchmark.worker"
#: torchrun's arguments for ranks on this machine alone.
ONE_NODE = ("--standalone", "--local-addr", "127.0.0.1")
#: The seconds between two reads of a worker's log.
POLL_INTERVAL = 0.2

Process = subprocess.Popen[bytes]


def start_worker(folders: Sequence[JobFolder], torchrun: Sequence[str], variables: Mapping[str, str]) -> Process:
    """Start the process of these jobs. It writes to their logs itself, so it can still save if we are killed."""
    first = folders[0]
    job = first.job()
    launcher = ["-m", "ge2ae.cli.torchrun", *torchrun, "--module", "--"] if torchrun else ["-m"]
    command = [sys.executable, *launcher, WORKER, str(first.out.absolute()), *(each.name for each in folders)]
    variables = _environment(first.name, job.python_path) | dict(variables)
    with first.log.open("ab") as file:
        return subprocess.Popen(
            command, cwd=job.directory, env=variables, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )


def core_variables(cores: int, processes: int) -> dict[str, str]:
    """Return the environment variables that share `cores` among a run's processes."""
    threads = os.environ.get("OMP_NUM_THREADS", str(max(cores // processes, 1)))
    return {SHARE_VARIABLE: str(cores), "OMP_NUM_THREADS": threads}


def new_standby() -> Standby:
    """Return a standby for workers that have the machine to themselves. It starts no process yet."""
    return Standby([sys.executable, "-m", WORKER], _environment("standby", []) | core_variables(usable_cores(), 1))


def _order(folders: Sequence[JobFolder], variables: Mapping[str, str]) -> Order:
    first = folders[0]
    job = first.job()
    own = {**variables, JOB_VARIABLE: first.name}
    return Order(str(first.out.absolute()), [each.name for each in folders], job.directory, job.python_path, own)


def _environment(job_name: str, python_path: Sequence[str]) -> dict[str, str]:
    # It imports what we import, and nothing that happens to lie in the working directory.
    folders = dict.fromkeys([*map(os.path.abspath, sys.path), *python_path])
    imports = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(folders)}
    verbosity = {VERBOSE_VARIABLE: "1"} if output.is_verbose else {}
    return {**os.environ, **imports, **verbosity, "PYTHONUNBUFFERED": "1", JOB_VARIABLE: job_name}


@dataclass
class Attempt:
    """One try of a job.

    Attributes:
        folder: The job's folder. The caller holds its lock.
        torchrun: torchrun's arguments, or none for a single process.
        variables: Further environment variables of the process.
        echo: What is called with each new line of the job's log.
        stop: Set it to have the run save and end.
        standby: What starts the worker, in place of a new Python.
    """

    folder: JobFolder
    torchrun: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    echo: Callable[[str], None] | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    standby: Standby | None = None

    def run_process(self) -> State | None:
        """Run the job's process, and return its failure without noting it, or `None` if it finished or stopped."""
        status, (lines,) = _run_process([self])
        if status == 0 or _signal_of(status) in STOP_SIGNALS:
            return None
        return State("failed", cause_of_failure(status, lines))


def run_together(attempts: Sequence[Attempt]) -> list[State]:
    """Run the jobs in one process, which the first sets up, and return how each ended.

    A job that fails ends the process, and the rest get another.
    """
    for attempt in attempts:
        attempt.folder.clear_state()
    states: list[State] = []
    while len(states) < len(attempts):
        states += _run_until_failure(attempts[len(states) :])
    return states


def _run_until_failure(attempts: Sequence[Attempt]) -> list[State]:
    """Run one process, and return the states up to that of the first job that failed in it."""
    status, logs = _run_process(attempts)
    states: list[State] = []
    for attempt in attempts:
        state = attempt.folder.state()
        if state is None:
            break
        states.append(state)
    unfinished = attempts[len(states) :]
    if not unfinished:
        return states
    if attempts[0].stop.is_set() or _signal_of(status) in STOP_SIGNALS:
        state = State("stopped")
    else:
        state = State("failed", cause_of_failure(status, logs[len(states)]))
        unfinished = unfinished[:1]
    for attempt in unfinished:
        states.append(state)
        with suppress(Exception):  # A full disk must not hide the cause.
            attempt.folder.write(state)
    return states


class _LogReader:
    """Reads whole lines from a file that another process is writing."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.unended = ""

    def new_lines(self, is_complete: bool) -> list[str]:
        """Return the further lines that are not blank. One without its end waits, unless the file is complete."""
        *lines, self.unended = (self.unended + self.file.read() + "\n" * is_complete).split("\n")
        return list(filter(str.strip, lines))


def _run_process(attempts: Sequence[Attempt]) -> tuple[int, list[list[str]]]:
    """Run the jobs' process, and return its exit status and the lines of each job's log."""
    first = attempts[0]
    folders = [attempt.folder for attempt in attempts]
    logs: list[list[str]] = [[] for _ in attempts]
    with ExitStack() as stack:
        # Opened for appending, a log is made if it is missing, and is read from its end.
        readers = [_LogReader(stack.enter_context(folder.log.open("a+", errors="replace"))) for folder in folders]
        process: Process | OrderedWorker
        if first.standby:
            process = first.standby.start(_order(folders, first.variables))
        else:
            process = start_worker(folders, first.torchrun, first.variables)
        terminated = False
        while process.returncode is None:
            if first.stop.is_set() and not terminated:
                process.terminate()
                terminated = True
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_INTERVAL)
            for attempt, reader, lines in zip(attempts, readers, logs, strict=True):
                for line in reader.new_lines(is_complete=process.returncode is not None):
                    lines.append(split_mark(line)[1])
                    if attempt.echo:
                        attempt.echo(line)
    return process.returncode, logs


def _signal_of(status: int) -> int:
    """Return the signal that an exit status stands for, or 0."""
    if status < 0:
        return -status
    return status - 128 if 128 < status < 128 + signal.NSIG else 0


def cause_of_failure(status: int, lines: list[str]) -> str:
    """Say in one line why a process failed, from its exit status and its output."""
    for line in lines:
        if line.startswith(ERROR_PREFIX):
            return line.removeprefix(ERROR_PREFIX)
    number = _signal_of(status)
    if number:
        hint = ", most often for want of memory" if number == signal.SIGKILL else ""
        return f"Killed by {signal.Signals(number).name}{hint}."
    return next((line for line in reversed(lines) if "Error" in line), f"It ended with status {status}.")


def log_end(tag: str, job: Job, state: State) -> None:
    """Log how a job ended. A failure is a warning."""
    message = f"{tag} {state.status.capitalize()}: {job.title}. {state.cause}".rstrip()
    if state.status == "failed":
        warn(message)
    else:
        log_unless_bars(message)
