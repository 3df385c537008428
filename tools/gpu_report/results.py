"""What a stage has found, as it is stored in the report's folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

Status = Literal["failed", "unfinished", "passed", "skipped"]
#: A stage has the first of these that any of its steps has.
WORST_FIRST: tuple[Status, ...] = ("failed", "unfinished", "passed", "skipped")


@dataclass(frozen=True)
class Step:
    """One line of the summary. `log` is a path within the report's folder."""

    name: str
    status: Status
    text: str
    log: str = ""


@dataclass
class StageResult:
    """One run of a stage. Stages may run on different days, so each says what it ran on.

    Attributes:
        name: The stage.
        started: The date and the time.
        commit: The checkout's commit.
        machine: The devices and the versions in words, or nothing if the environment could not tell them.
        cautions: Sentences on why its figures may say little about a GPU or about real images.
        steps: What it did.
        seconds: How long it took, or `None` until it has ended.
    """

    name: str
    started: str
    commit: str
    machine: str = ""
    cautions: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    seconds: float | None = None

    @property
    def status(self) -> Status:
        found = {step.status for step in self.steps}
        if self.seconds is None:
            found.add("unfinished")
        return next((status for status in WORST_FIRST if status in found), "skipped")

    def write(self, folder: Path) -> None:
        replace_file(folder / f"{self.name}.json", json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path, name: str) -> Self | None:
        """Return the stage's last result, or `None` if the folder has none that can be read."""
        try:
            content = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
            return cls(**{**content, "steps": [Step(**step) for step in content["steps"]]})
        except (OSError, ValueError, TypeError, KeyError):
            return None


def replace_file(path: Path, text: str) -> None:
    """Write a file, so that a kill leaves either the old text or the new."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8", errors="backslashreplace")
    partial.replace(path)
