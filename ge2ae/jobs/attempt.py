"""One try of a job: start its process, follow its log, and note how it ended. Nothing here imports torch."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ge2ae.records.job_files import JobFolder, State
from ge2ae.utils.exits import ERROR_PREFIX, STOP_SIGNALS

ONE_NODE = ("--standalone", "--local-addr", "127.0.0.1")
SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class Attempt:
    folder: JobFolder
    #: torchrun's arguments, or none for a single process.
    torchrun: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    echo: Callable[[str], None] | None = None
    #: Set it to have the run save and end.
    stop: threading.Event = field(default_factory=threading.Event)

    def run(self) -> State:
        """The caller holds the job's lock."""
        self.folder.clear_state()
        status, lines = self.run_process()
        if (state := self.folder.state()) is None:
            stopped = self.stop.is_set() or _signal_of(status) in STOP_SIGNALS
            state = State("stopped") if stopped else State("failed", cause_of_failure(status, lines))
            with suppress(Exception):  # A full disk must not hide the cause.
                self.folder.write(state)
        return state

    def run_process(self) -> tuple[int, list[str]]:
        """Its exit status and its lines. It writes to the log itself, so it can still save if we are killed."""
        launcher = ["-m", "ge2ae.cli.torchrun", *self.torchrun, "--module", "--"] if self.torchrun else ["-m"]
        command = [sys.executable, *launcher, "ge2ae.jobs.worker", str(self.folder.out.absolute()), self.folder.name]
        # It imports what we import, and nothing that happens to lie in the working directory.
        job = self.folder.job()
        python_path = dict.fromkeys([*map(os.path.abspath, sys.path), *job.python_path])
        imports = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(python_path)}
        variables = {**os.environ, **imports, "PYTHONUNBUFFERED": "1", "GE2AE_JOB": self.folder.name, **self.variables}
        lines: list[str] = []
        with self.folder.log.open("ab") as output, self.folder.log.open(errors="replace") as reader:
            reader.seek(0, os.SEEK_END)
            process = subprocess.Popen(
                command,
                cwd=job.directory,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            told = False
            while process.returncode is None:
                if self.stop.is_set() and not told:
                    process.terminate()
                    told = True
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_BETWEEN_LOOKS)
                for line in filter(str.strip, reader.read().splitlines()):
                    lines.append(line)
                    if self.echo:
                        self.echo(line)
        return process.returncode, lines


def _signal_of(status: int) -> int:
    return -status if status < 0 else status - 128 if 128 < status < 128 + signal.NSIG else 0


def cause_of_failure(status: int, lines: list[str]) -> str:
    if errors := [line for line in lines if line.startswith(ERROR_PREFIX)]:
        return errors[0].removeprefix(ERROR_PREFIX)
    if number := _signal_of(status):
        hint = ", most often for want of memory" if number == signal.SIGKILL else ""
        return f"Killed by {signal.Signals(number).name}{hint}."
    return next((line for line in reversed(lines) if "Error" in line), f"It ended with status {status}.")
