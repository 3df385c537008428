"""Sets the output up for one command or one call of the API, and leaves the process as it was."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from ge2ae.utils.library_noise import quiet_libraries
from ge2ae.utils.logging import logger, output
from ge2ae.utils.screens import NotebookScreen, Screen, is_notebook, is_terminal

#: The terminals that cannot move their cursor.
DUMB_TERMINALS = ("dumb", "unknown")


class _Shared:
    """A context that the first of several nested or concurrent blocks enters, and that the last one leaves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks = 0
        self._stack = ExitStack()

    @contextmanager
    def within(self, context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
        with self._lock:
            if not self._blocks:
                self._stack.enter_context(context())
            self._blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                if not self._blocks:
                    self._stack.close()


_calls = _Shared()
_verbose_calls = _Shared()


@contextmanager
def reporting(verbose: bool = False, screen: Screen | None = None) -> Iterator[None]:
    """Within the block, show progress as suits the screen, each note once, and no warnings of libraries.

    Args:
        verbose: Whether to show everything. So does the level `DEBUG` of the logger `ge2ae`.
        screen: The screen, in place of the one that standard error leads to.
    """
    with ExitStack() as stack:
        stack.enter_context(_calls.within(lambda: _showing_on(screen or _choose_screen())))
        if verbose or logger.isEnabledFor(logging.DEBUG):
            stack.enter_context(_verbose_calls.within(_showing_everything))
        yield


def _choose_screen() -> Screen:
    if is_notebook():
        return NotebookScreen()
    if is_terminal(sys.stderr) and os.environ.get("TERM", "").lower() not in DUMB_TERMINALS:
        from ge2ae.utils.terminal import TerminalScreen

        return TerminalScreen()
    return Screen()


@contextmanager
def _showing_on(screen: Screen) -> Iterator[None]:
    output.screen = screen
    output.said = set()
    try:
        with quiet_libraries():
            yield
    finally:
        output.screen = Screen()
        output.said = None
        output.run_log = None
        output.backlog.clear()
        screen.close()


@contextmanager
def _showing_everything() -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.DEBUG)
    output.is_verbose = True
    try:
        yield
    finally:
        output.is_verbose = False
        logger.setLevel(level)
