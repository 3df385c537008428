"""The progress bars of a benchmark: one for all runs, and one for the stage of each run that is going."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ge2ae.benchmark.worker_log import progress_file, read_bars
from ge2ae.records.job import JobFolder
from ge2ae.utils.logging import Progress
from ge2ae.utils.screens import Bar, format_seconds

#: The most runs that get a row.
MAX_ROWS = 8


class _Process:
    """The jobs that one worker runs in turn, each with its title."""

    def __init__(self, jobs: Sequence[tuple[JobFolder, str]]) -> None:
        self.jobs = jobs
        self.started = time.monotonic()
        self.current = 0
        self.stage: Bar | None = None

    def bar(self) -> Bar:
        """Return the row of the last job that has begun."""
        while self.current + 1 < len(self.jobs) and read_bars(self.jobs[self.current + 1][0]) is not None:
            self.current += 1
            self.started = time.monotonic()
            self.stage = None
        folder, title = self.jobs[self.current]
        if (bars := read_bars(folder)) is not None:
            self.stage = next(iter(bars), None)
        if self.stage is None:
            return Bar("working", None, "", f"{format_seconds(time.monotonic() - self.started)} spent", heading=title)
        return self.stage._replace(heading=title)


class RunsProgress(Progress):
    """Counts the runs that have ended. It logs no lines, since each run logs its start and its end."""

    def __init__(self, total: int) -> None:
        self.processes: list[_Process] = []
        super().__init__("runs", total)

    def show_line(self, line: str) -> None:
        pass

    @contextmanager
    def following(self, jobs: Sequence[tuple[JobFolder, str]]) -> Iterator[None]:
        """Show the stages of the jobs that one worker runs within the block. Each comes with its title."""
        if not (self.has_bar and jobs):
            yield
            return
        process = _Process(jobs)
        self.processes.append(process)
        try:
            for folder, _ in jobs:
                with suppress(OSError):  # The run itself will name a full disk.
                    progress_file(folder).write_bytes(b"")
            yield
        finally:
            self.processes.remove(process)
            for folder, _ in jobs:
                progress_file(folder).unlink(missing_ok=True)

    def bars(self) -> list[Bar]:
        return [*super().bars(), *(process.bar() for process in self.processes[:MAX_ROWS])]
