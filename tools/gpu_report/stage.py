"""What a stage works with: its clock, its commands' environment, and the result that it fills."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tools.gpu_report.processes import Ending, run_until
from tools.gpu_report.results import StageResult, Status, Step
from tools.gpu_report.summary import step_line, write_summary

SCRIPTS = "tools.gpu_report.scripts"
WHEELS_ADVICE = "`make offline-wheels` gathers the packages on a machine with a network, and WHEELS=DIR names them."
#: A longer cause would not leave the summary on one page. The log has all of it.
MAX_CAUSE_LENGTH = 300


@dataclass
class Stage:
    """A stage while it runs.

    Attributes:
        folder: The report's folder.
        result: What it has found so far.
        deadline: The time of `time.monotonic` by which it must end.
        variables: The environment of its commands.
        data: The user's folder of labelled images, if one is named.
        is_small: Whether to use tiny models and few steps.
        gpu_memory: The bytes of each GPU that PyTorch sees.
        cores: The processor cores that it may use.
    """

    folder: Path
    result: StageResult
    deadline: float
    variables: dict[str, str]
    data: Path | None = None
    is_small: bool = False
    gpu_memory: tuple[int, ...] = ()
    cores: int = 1

    def python(
        self,
        name: str,
        *arguments: object,
        share: float = 1,
        output: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Ending:
        """Run Python with a log of this name, for at most a share of the time that is left."""
        now = time.monotonic()
        deadline = now + share * (self.deadline - now)
        log = self.folder / "logs" / f"{self.result.name}-{name}.log"
        log.parent.mkdir(exist_ok=True)
        return run_until(deadline, [sys.executable, *arguments], self.variables | dict(variables or {}), log, output)

    def fresh_file(self, name: str) -> Path:
        """Return the path for a step's figures, from which those of an earlier run are removed."""
        path = self.folder / "figures" / f"{self.result.name}-{name}"
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        return path

    def add(self, name: str, status: Status, text: str, log: Path | None = None) -> None:
        """Record a step, and show it."""
        step = Step(name, status, text, log.relative_to(self.folder).as_posix() if log else "")
        self.result.steps.append(step)
        self.save()
        print(step_line(step), flush=True)

    def add_fault(self, name: str, ending: Ending, advice: str = "") -> None:
        """Record a step whose command failed or was stopped."""
        status: Status = "unfinished" if ending.status is None else "failed"
        cure = WHEELS_ADVICE if ending.cause.startswith("ModuleNotFoundError") else ""
        self.add(name, status, " ".join(filter(None, [shortened(ending.cause), advice, cure])), ending.log)

    def save(self) -> None:
        self.result.write(self.folder)
        write_summary(self.folder)


def shortened(text: str) -> str:
    """Return a cause as a sentence that fits the summary."""
    if len(text) > MAX_CAUSE_LENGTH:
        return f"{text[:MAX_CAUSE_LENGTH]}…"
    return text if text.endswith((".", "?", "!")) else f"{text}."
