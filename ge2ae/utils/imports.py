"""The import of the OpenMMLab stack, which is most of a command's start."""

import gc
import importlib
import random


def import_openmmlab() -> None:
    """The garbage collector would take a third of its time, and some of its modules draw Python's random numbers."""
    state, was_collecting = random.getstate(), gc.isenabled()
    gc.disable()
    try:
        importlib.import_module("ge2ae.plugin")
    finally:
        random.setstate(state)
        if was_collecting:
            gc.enable()
