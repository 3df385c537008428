"""The import of the OpenMMLab stack, which is most of a command's start."""

import gc
import importlib.util
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pickle import UnpicklingError

GRAMMAR_TRIES = 50


@contextmanager
def importing() -> Iterator[None]:
    """The garbage collector would take a third of the time, and some modules draw Python's random numbers."""
    state, was_collecting = random.getstate(), gc.isenabled()
    gc.disable()
    try:
        _wait_for_yapfs_grammar()
        yield
    finally:
        random.setstate(state)
        if was_collecting:
            gc.enable()


def import_openmmlab() -> None:
    with importing():
        importlib.import_module("ge2ae.plugin")


def _wait_for_yapfs_grammar() -> None:
    """mmengine imports yapf, whose first import publishes a cache before it is written. Another rank may read that."""
    for _ in range(GRAMMAR_TRIES):
        with suppress(EOFError, UnpicklingError):
            if importlib.util.find_spec("yapf"):  # The doctor must run without it.
                importlib.import_module("yapf")
            return
        time.sleep(0.1)
