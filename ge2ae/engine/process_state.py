"""mmengine's runner sets up the whole process for itself. This gives it back to a program that called us."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
from mmengine.registry import DefaultScope

from ge2ae.utils.randomness import caller_random_state_kept


@contextmanager
def process_state_kept() -> Iterator[None]:
    start_method, opencv_threads = multiprocessing.get_start_method(allow_none=True), cv2.getNumThreads()
    try:
        with caller_random_state_kept(), DefaultScope.overwrite_default_scope("mmengine"):
            yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        cv2.setNumThreads(opencv_threads)
