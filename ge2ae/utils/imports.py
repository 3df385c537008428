"""Imports the OpenMMLab stack, which is most of a command's start."""

# OpenMMLab needs these two, which a caller's thread cannot import once the script's main thread has ended.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import gc
import importlib.util
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pickle import UnpicklingError

from ge2ae.utils.launcher import JOB_VARIABLE
from ge2ae.utils.logging import Progress, log_unless_bars, output

GRAMMAR_TRIES = 50
#: So many new objects take the collector long enough to notice.
MANY_OBJECTS = 100_000


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the garbage collector, which would take a third of the time of imports."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            # This moves all to the oldest generation, which spares it two collections.
            if gc.get_count()[0] > MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector during imports, and keep Python's random state, from which some modules draw."""
    state = random.getstate()
    try:
        with without_collections():
            _wait_for_yapfs_grammar()
            yield
    finally:
        random.setstate(state)


@contextmanager
def loading(library: str = "PyTorch", module: str = "torch") -> Iterator[None]:
    """Import within the block. A command that has yet to import `module` says so, since that takes seconds."""
    is_command = output.said is not None and JOB_VARIABLE not in os.environ
    if is_command and module not in sys.modules:
        log_unless_bars(f"Loading {library}.")
    with importing(), Progress(f"loading {library}", None):
        yield


def import_openmmlab() -> None:
    """Import OpenMMLab with our repairs, and fill its registries."""
    with loading("OpenMMLab", "ge2ae.plugin"):
        importlib.import_module("ge2ae.plugin")


def _wait_for_yapfs_grammar() -> None:
    """Import yapf, which mmengine needs, and try again while another rank is writing its cache.

    yapf's first import publishes that file before it is written.
    """
    for _ in range(GRAMMAR_TRIES):
        with suppress(EOFError, UnpicklingError):
            if importlib.util.find_spec("yapf"):  # The doctor must run without it.
                importlib.import_module("yapf")
            return
        time.sleep(0.1)
