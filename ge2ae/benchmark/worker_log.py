"""How a worker's messages and progress reach the benchmark that started it.

A job's log holds everything. The worker marks its notes and warnings there, and the benchmark relays those. Progress
changes too often for a log, so it goes into a small file, which exists only while a benchmark draws bars from it.
"""

import logging
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ge2ae.records.job import JobFolder
from ge2ae.utils.logging import is_first_rank, logger
from ge2ae.utils.screens import Bar, LiveScreen, printable

WARNING_MARK = "[warning] "
NOTE_MARK = "[note] "
#: The environment variable that asks a worker for mmengine's whole log.
VERBOSE_VARIABLE = "GE2AE_JOB_VERBOSE"


def progress_file(folder: JobFolder) -> Path:
    """Return the file in which a running job keeps its bars."""
    return folder.path / ".progress"


def read_bars(folder: JobFolder) -> list[Bar] | None:
    """Return the bars of a running job, or `None` if it has not begun or is just writing them."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(progress_file(folder).read_bytes(), type=list[Bar])
    return None


class JobScreen(LiveScreen):
    """The screen of a worker during one job."""

    def __init__(self, folder: JobFolder) -> None:
        super().__init__()
        self.path = progress_file(folder)
        self.has_bars = self.path.exists()
        if is_first_rank():
            self.draw([])  # It tells that the job has begun.

    def show(self, text: str, level: int) -> None:
        if level >= logging.INFO:
            text = textwrap.indent(text, WARNING_MARK if level >= logging.WARNING else NOTE_MARK)
        super().show(text, level)

    def draw(self, bars: Sequence[Bar]) -> None:
        content = msgspec.json.encode([bar._replace(label=printable(bar.label)) for bar in bars])
        with suppress(OSError), self.path.open("r+b") as file:  # This mode makes no file that has been removed.
            file.write(content)
            file.truncate()


def split_mark(line: str) -> tuple[int, str]:
    """Return the level of a line of a job's log, and its text. Another writer may have left its own line unended."""
    for mark, level in ((WARNING_MARK, logging.WARNING), (NOTE_MARK, logging.INFO)):
        if mark in line:
            return level, line.partition(mark)[2]
    return logging.DEBUG, line


def relay(prefix: str, line: str) -> None:
    """Log a line of a job's log after `prefix`, at the level that it had there. A note of several jobs shows once."""
    level, text = split_mark(line)
    logger.log(level, f"{prefix}{text}", extra={"gist": text})
