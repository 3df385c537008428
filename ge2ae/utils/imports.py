"""The import of the OpenMMLab stack, which is most of a command's start."""

import gc
import importlib
import random
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """The garbage collector would take a third of the time, and some modules draw Python's random numbers."""
    state, was_collecting = random.getstate(), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        random.setstate(state)
        if was_collecting:
            gc.enable()


def import_openmmlab() -> None:
    with importing():
        importlib.import_module("ge2ae.plugin")
