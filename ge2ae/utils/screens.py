"""The places where messages and progress are shown: a log, a notebook, and the base of a terminal."""

import contextvars
import html
import logging
import os
import re
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple, Protocol, TextIO
from weakref import WeakKeyDictionary

SECONDS_BETWEEN_FRAMES = 0.25
#: Work that ends sooner gets no bar, which would only flicker.
SECONDS_BEFORE_BAR = 0.5
#: The control characters but for tab and line feed, and those that reverse the direction of the text after them.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

#: Held while writing. A fork waits for it, since a child would inherit a stream that another thread has locked.
WRITING = threading.RLock()
os.register_at_fork(
    before=WRITING.acquire,
    after_in_parent=WRITING.release,
    after_in_child=WRITING._at_fork_reinit,  # type: ignore[attr-defined]
)


def printable(text: str, encoding: str | None = None) -> str:
    """Spell out the control characters of a text, which a terminal would obey, and what the encoding lacks."""
    text = CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def wrap(text: str, width: int) -> str:
    """Break lines between words, and indent what runs over. A path stays whole, so that it can be copied."""
    wrapper = textwrap.TextWrapper(width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    lines = []
    for line in text.split("\n"):
        parts = wrapper.wrap(line)
        # With a word that runs over in any case, the terminal's own wrapping leaves fewer stubs.
        lines += parts if parts and max(map(len, parts)) <= width else [line]
    return "\n".join(lines)


def print_fitted(line: str) -> None:
    """Print a result as one line, or on a terminal in as many as keep its words and numbers whole."""
    line = printable(line, sys.stdout.encoding)
    print(wrap(line, shutil.get_terminal_size().columns) if is_terminal(sys.stdout) else line, flush=True)


def format_seconds(seconds: float) -> str:
    """Write a time as `H:MM:SS`."""
    return str(timedelta(seconds=round(seconds)))


def is_terminal(stream: TextIO | None) -> bool:
    """Tell whether a stream is an open terminal."""
    with suppress(AttributeError, ValueError):
        return stream is not None and stream.isatty()
    return False


def is_notebook() -> bool:
    """Tell whether messages go to a Jupyter kernel's cell, and have not been redirected."""
    return type(sys.stderr).__module__.startswith("ipykernel.")


class Bar(NamedTuple):
    """One row of progress, at one moment."""

    label: str
    #: The part that is done, from 0 to 1, if the total is known.
    share: float | None
    amount: str
    #: The time left, or else the time spent.
    time: str
    #: Further figures, with two spaces between them. They are shown where there is room.
    figures: str = ""
    #: What the row belongs to, for a line above it.
    heading: str = ""


class Work(Protocol):
    """Something that takes time, and can say how far it is."""

    def bars(self) -> Sequence[Bar]:
        """Return its rows as they are now."""


class Screen:
    """Writes whole lines to the current `sys.stderr`, as suits a pipe and a cluster's log."""

    has_bars = False

    def show(self, text: str, level: int) -> None:
        """Write a message of one of `logging`'s levels."""
        with WRITING:
            # In one write, so that the lines of several ranks do not run into each other.
            print(f"{printable(text)}\n", end="", file=sys.stderr, flush=True)

    def add(self, work: Work) -> None:
        """Show the progress of some work, until it is removed or nothing else refers to it."""

    def remove(self, work: Work) -> None:
        """Stop showing the progress of some work."""

    def close(self) -> None:
        """Take all bars away."""


class LiveScreen(Screen):
    """Draws the newest work a few times a second, from a thread that lasts until the screen is closed."""

    has_bars = True

    def __init__(self) -> None:
        self._process = os.getpid()
        self._starts: WeakKeyDictionary[Work, float] = WeakKeyDictionary()
        self._drawn: Sequence[Bar] = []
        self._painter: threading.Thread | None = None
        self._closed = threading.Event()

    @property
    def is_forked(self) -> bool:
        """Whether this is a copy in a loader's worker, which must leave the bars to its parent."""
        return os.getpid() != self._process

    def draw(self, bars: Sequence[Bar]) -> None:
        """Replace the rows that were last drawn."""
        raise NotImplementedError

    def add(self, work: Work) -> None:
        with WRITING:
            self._starts[work] = time.monotonic()
            if self._painter is None and not self.is_forked:
                # A kernel finds the cell that a thread writes to in its context.
                self._painter = threading.Thread(target=contextvars.copy_context().run, args=[self._paint], daemon=True)
                self._painter.start()

    def remove(self, work: Work) -> None:
        with WRITING:
            if self._starts.pop(work, None) is not None:
                self.refresh()

    def close(self) -> None:
        with WRITING:
            self._closed.set()
            self._starts.clear()
            self.refresh()

    def refresh(self) -> None:
        """Draw the newest work that has taken a while, if its rows have changed."""
        if self.is_forked:
            return
        with WRITING, suppress(OSError):  # A terminal that has hung up must not cost the run.
            now = time.monotonic()
            slow = [work for work, start in self._starts.items() if now - start >= SECONDS_BEFORE_BAR]
            bars = slow[-1].bars() if slow else []
            if bars != self._drawn:
                self._drawn = bars
                self.draw(bars)

    def _paint(self) -> None:
        while not self._closed.wait(SECONDS_BETWEEN_FRAMES):
            self.refresh()


class NotebookScreen(LiveScreen):
    """Draws into one output of the cell, which needs no widgets. rich's and tqdm's bars need ipywidgets there."""

    def __init__(self) -> None:
        super().__init__()
        self._output: Any = None

    def show(self, text: str, level: int) -> None:
        if level >= logging.WARNING:
            super().show(text, level)
        else:
            print(f"{printable(text)}\n", end="", flush=True)  # A notebook sets standard error on red.

    def draw(self, bars: Sequence[Bar]) -> None:
        from IPython.display import display

        lines = ["  ".join(filter(None, [bar.heading, bar.label, bar.amount, bar.time])) for bar in bars]
        content = {"text/plain": printable("\n".join(lines)), "text/html": "".join(map(_bar_as_html, bars))}
        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)


def _bar_as_html(bar: Bar) -> str:
    value = "" if bar.share is None else f' value="{bar.share:.3f}"'
    texts = [html.escape(printable(text)) for text in (bar.heading, bar.label, bar.amount, bar.time) if text]
    return f"<div><progress{value}></progress> {' &ensp; '.join(texts)}</div>"


def show_in_notebook(result: object) -> None:
    """Display a result in the current cell, and withdraw it if the cell ends by displaying it anyway."""
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    output = display(result, display_id=True)
    shell: Any = get_ipython()

    def withdraw_double(execution: Any) -> None:
        shell.events.unregister("post_run_cell", withdraw_double)
        is_silenced = execution.info.raw_cell.rstrip().endswith(";")
        if execution.result is result and not is_silenced:
            output.update({"text/plain": "", "text/html": ""}, raw=True)

    shell.events.register("post_run_cell", withdraw_double)
