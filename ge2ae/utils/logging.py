"""Sends messages and progress through the logger `ge2ae`, to the screen of the command or call that is under way."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self, TypeVar

from ge2ae.utils.launcher import JOB_VARIABLE
from ge2ae.utils.screens import Bar, Screen, format_seconds

SECONDS_BETWEEN_LINES = 10
#: The pause between two lines of progress grows with the time spent, up to this many times the first.
LONGEST_PAUSE = 6
#: The details that wait for a run's log file.
BACKLOG = 1000

Item = TypeVar("Item")


@dataclass
class Output:
    """Where messages go, and what has been said. `ge2ae.utils.reporting` sets it up for each command or call.

    Attributes:
        screen: What shows the messages and the progress.
        is_verbose: Whether the user has asked for everything.
        said: The messages that are not shown again, or `None` if each is shown however often it comes.
        run_log: The log file of the current run, which gets the details.
        backlog: The details from before the run had its log file.
    """

    screen: Screen = field(default_factory=Screen)
    is_verbose: bool = False
    said: set[str] | None = None
    run_log: logging.Handler | None = None
    backlog: deque[logging.LogRecord] = field(default_factory=lambda: deque(maxlen=BACKLOG))


output = Output()


class _ScreenHandler(logging.Handler):
    """Shows each note and warning once, and each error."""

    def createLock(self) -> None:
        self.lock = None  # The screen has one, and two could deadlock with a fork.

    def emit(self, record: logging.LogRecord) -> None:
        said = output.said
        if said is not None and not output.is_verbose and logging.DEBUG < record.levelno < logging.ERROR:
            gist = getattr(record, "gist", record.getMessage())
            if gist in said:
                return
            said.update([gist, *getattr(record, "covers", ())])
        output.screen.show(self.format(record), record.levelno)


logger = logging.getLogger("ge2ae")
logger.addHandler(_ScreenHandler())
logger.propagate = False  # A handler of the root logger would show each line again.
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def is_first_rank() -> bool:
    """Tell whether this process is rank 0, or the only one."""
    return os.environ.get("RANK", "0") == "0"


def log(message: str, covers: Sequence[str] = ()) -> None:
    """Log a note, on the first rank alone. It is shown once in a command, and stands for the notes that it `covers`."""
    if is_first_rank():
        logger.info(message, extra={"covers": covers})


def warn(message: str) -> None:
    """Log something that may affect a result, on the first rank alone. Use `logger` for what one rank finds."""
    if is_first_rank():
        logger.warning(message)


def detail(message: str) -> None:
    """Log what only `--verbose` shows and the run's log file keeps, on the first rank alone."""
    if not is_first_rank():
        return
    logger.debug(message)
    record = logging.LogRecord(logger.name, logging.INFO, __file__, 0, message, None, None)
    if output.run_log:
        output.run_log.handle(record)
    elif output.said is not None:
        output.backlog.append(record)


def log_about_run(message: str) -> None:
    """Log a fact of one run. It is a note where that run is the whole command, and a detail in a benchmark."""
    if JOB_VARIABLE in os.environ:
        detail(message)
    else:
        log(message)


def log_unless_bars(message: str) -> None:
    """Log a step that the progress bars show, where there are any."""
    if output.screen.has_bars:
        detail(message)
    else:
        log(message)


def keep_details_in(run_log: logging.Handler) -> None:
    """Write the details into a run's log file, from those that have led up to it until the command ends."""
    if output.said is not None:
        output.run_log = run_log
        while output.backlog:
            run_log.handle(output.backlog.popleft())


@contextmanager
def warn_on_error(what: str) -> Iterator[None]:
    """Turn any error in the block into a warning, so that an extra such as a picture never costs a run's result."""
    try:
        yield
    except Exception as error:
        logger.warning(f"Warning: {what} is left out, since making it raised {error!r}.")


class Progress:
    """Reports the time left: as a bar where the screen has them, and otherwise as a line every so often.

    The bar goes when the count reaches the total, when the `with` block ends, or when nothing refers to the object.

    Args:
        label: What is counted.
        total: The count at the end, if it is known.
        done: The count at the start, as after resuming.
        leaves_line: Whether its last line is shown however quick it was, and where there are bars too.
    """

    def __init__(self, label: str, total: int | None, done: int = 0, leaves_line: bool = False) -> None:
        self.label = label
        self.total = total
        self.done = self.done_at_start = done
        self.leaves_line = leaves_line
        self.figures = ""
        self.started = self.updated = self.reported = self.shown = time.monotonic()
        self.screen = output.screen
        self.has_bar = self.screen.has_bars and is_first_rank() and logger.isEnabledFor(logging.INFO)
        if self.has_bar and done != total:
            self.screen.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.screen.remove(self)

    def update(self, done: int, figures: str | Callable[[], str] = "") -> None:
        """Note the count. A function that gives the `figures` is called only every few seconds, and at the end."""
        self.done = done
        self.updated = time.monotonic()
        is_last = done == self.total
        if is_last:
            self.screen.remove(self)
        if done <= self.done_at_start or not (is_last or self.updated - self.reported >= SECONDS_BETWEEN_LINES):
            return
        self.reported = self.updated
        self.figures = figures if isinstance(figures, str) else figures()
        times = f"{format_seconds(self.updated - self.started)} spent"
        if (left := self.seconds_left()) is not None:
            times += f", {format_seconds(left)} left"
        line = f"  {self.label} {self.amount()}  {times}  {self.further_figures()}".rstrip()
        if is_last and self.leaves_line:
            log_about_run(line)
        elif self._is_line_due(is_last):
            self.shown = self.updated
            self.show_line(line)
        else:
            detail(line)

    def _is_line_due(self, is_last: bool) -> bool:
        if self.has_bar:
            return False
        if is_last:
            return self.updated - self.started >= SECONDS_BETWEEN_LINES
        pause = min(self.shown - self.started, LONGEST_PAUSE * SECONDS_BETWEEN_LINES)
        return self.updated - self.shown >= pause - SECONDS_BETWEEN_LINES / 2  # The nearest chance, and not the next.

    def show_line(self, line: str) -> None:
        """Log a line of progress."""
        log(line)

    def amount(self) -> str:
        """Write how much is done, and of how much."""
        return f"{self.done}/{self.total}" if self.total else ""

    def further_figures(self) -> str:
        """Write what follows the times."""
        return self.figures

    def seconds_left(self) -> float | None:
        """Estimate the time that was left at the last update, from the mean speed until then."""
        if not self.total or self.done <= self.done_at_start:
            return None
        return (self.updated - self.started) / (self.done - self.done_at_start) * max(self.total - self.done, 0)

    def bars(self) -> list[Bar]:
        """Return its row on a screen. Once the estimate has run out, that gives the time spent."""
        now = time.monotonic()
        left = (self.seconds_left() or 0) - (now - self.updated)
        times = f"{format_seconds(left)} left" if left > 0 else f"{format_seconds(now - self.started)} spent"
        share = min(self.done / self.total, 1) if self.total else None
        return [Bar(self.label, share, self.amount(), times, self.further_figures())]


def track_progress(items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
    """Yield the items, and show progress only once they have taken a while."""
    with Progress(label, total) as progress:
        for done, item in enumerate(items, 1):
            yield item
            if done < total:
                progress.update(done)
