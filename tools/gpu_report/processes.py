"""Runs a command for a limited time, and then ends it together with every process that it has started."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: The seconds that a command has to save its work, once it is told to stop.
GRACE_SECONDS = 20
POLL_SECONDS = 0.1
#: The line of ge2ae's own errors, of pip's, or the last one of a traceback.
ERROR_LINE = re.compile(r"ge2ae: error: (.+)|ERROR: (.+)|([\w.]*(?:Error|Exception)\b.*)")
#: Set once a signal has told the report to stop.
interrupted = threading.Event()


@dataclass(frozen=True)
class Ending:
    """How a command ended.

    Attributes:
        status: Its exit status, or `None` if it was stopped or had no time to start.
        log: The file with its output.
    """

    status: int | None
    log: Path

    @property
    def cause(self) -> str:
        """Why it did not succeed, in a sentence."""
        if self.status is None:
            return "It was interrupted." if interrupted.is_set() else "It met the time limit."
        if self.status < 0:
            hint = ", most often for want of memory" if self.status == -signal.SIGKILL else ""
            return f"It was ended by {signal.Signals(-self.status).name}{hint}."
        for line in reversed(self.log.read_text(errors="replace").splitlines()):
            if found := ERROR_LINE.match(line):
                return next(filter(None, found.groups()))
        return f"It ended with status {self.status}."


def run_until(
    deadline: float, command: Sequence[object], variables: Mapping[str, str], log: Path, output: Path | None = None
) -> Ending:
    """Run a command in the checkout. By the deadline, nothing is left of it.

    Args:
        deadline: A time of `time.monotonic`. The command is told to stop a little before it.
        command: The program and its arguments.
        variables: Its whole environment.
        log: The file for all that it prints.
        output: A file that takes its standard output in place of the log.
    """
    grace = min(GRACE_SECONDS, (deadline - time.monotonic()) / 4)
    log.write_text("")
    if grace <= 0 or interrupted.is_set():
        return Ending(None, log)
    with log.open("ab") as errors, (output or log).open("ab") as printed:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=ROOT,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=errors,
            process_group=0,
        )
    while process.poll() is None and time.monotonic() < deadline - grace and not interrupted.is_set():
        time.sleep(POLL_SECONDS)
    status = process.returncode
    if status is None:
        _stop(process, grace)
    with suppress(ProcessLookupError):  # A crash may leave loader workers behind, which hold the GPU's memory.
        os.killpg(process.pid, signal.SIGKILL)
    return Ending(status, log)


def _stop(process: subprocess.Popen[bytes], grace: float) -> None:
    """Ask a process to save and end, and then kill what is left. torchrun's ranks are not in its process group."""
    family = _with_descendants({each for each in _parents() if each[0] == process.pid})
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(grace)
    for number, _ in _with_descendants(family):
        with suppress(ProcessLookupError):
            os.kill(number, signal.SIGKILL)
    process.kill()
    with suppress(subprocess.TimeoutExpired):  # Not even a kill ends a process that is stuck in a GPU's driver.
        process.wait(1)


def _with_descendants(processes: set[tuple[int, str]]) -> set[tuple[int, str]]:
    """Return those of the processes that are still there, with all that they have started."""
    parents = _parents()
    found = processes & parents.keys()
    newest = found
    while newest:
        numbers = {number for number, _ in newest}
        newest = {each for each, parent in parents.items() if parent in numbers} - found
        found = found | newest
    return found


def _parents() -> dict[tuple[int, str], int]:
    """Return each process's parent. A process goes by its number and its start, since numbers are used again."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            fields = (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()
            parents[int(folder.name), fields[19]] = int(fields[1])
    return parents
