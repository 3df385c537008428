"""The process of one or more jobs: `python -m ge2ae.benchmark.worker OUT NAME...`, alone or under torchrun.

With no arguments it stands by: it imports OpenMMLab, and then starts a worker for each order on its standard input.
"""

import atexit
import gc
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ge2ae.benchmark.forking import serve
from ge2ae.benchmark.worker_log import VERBOSE_VARIABLE, JobScreen
from ge2ae.records.job import JobFolder
from ge2ae.utils.exits import exit_status
from ge2ae.utils.imports import import_openmmlab, importing
from ge2ae.utils.logging import logger
from ge2ae.utils.plugins import builtin_extensions, plugins
from ge2ae.utils.reporting import reporting
from ge2ae.utils.user_code import is_users

#: What most workers need, and so is imported before they are forked.
SHARED_MODULES = (
    "ge2ae.benchmark.job",
    "ge2ae.tasks.behaviours.classification",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "mmpretrain.engine",
    "mmpretrain.visualization",
    "sklearn.metrics",
    "sklearn.neighbors",
    "torch.utils.cpp_extension",  # mmengine's `collect_env` takes `CUDA_HOME` from it.
)


def run_jobs(folders: Sequence[JobFolder]) -> None:
    """Run the jobs in turn, each with its own log. The process already writes to that of the first."""
    with importing():
        import_openmmlab()
        from ge2ae.benchmark.job import JobRunner

        gc.freeze()  # Each full collection, and the exit, would spend seconds on the modules.
    runner = JobRunner(folders[0].out)
    for folder in folders:
        if folder is not folders[0]:
            _redirect_output(folder.log)
        marker: list[None] = []
        with _reporting_to(folder):
            runner.run(folder)
        if folder is not folders[-1]:
            _collect_since(marker)


@contextmanager
def _reporting_to(folder: JobFolder) -> Iterator[None]:
    """Write all that a job says into its log, with the details."""
    with reporting(VERBOSE_VARIABLE in os.environ, JobScreen(folder)):
        level = logger.level
        logger.setLevel(logging.DEBUG)
        try:
            yield
        finally:
            logger.setLevel(level)


def _collect_since(marker: object) -> None:
    """Collect the run that began after `marker`. A runner lies in cycles, which keep its model on the device."""
    # Only a run that froze its objects to fork needs a full collection. Counting the frozen ones takes nearly as long.
    if any(each is marker for each in gc.get_objects()):
        gc.collect()
    else:
        gc.unfreeze()
        gc.collect()
        gc.freeze()


def _redirect_output(log: Path) -> None:
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())


def _stand_by() -> list[str]:
    """Import what the jobs share, and serve the benchmark's orders. Only a worker gets arguments back."""
    with importing():
        import_openmmlab()
        import torch

        for name in SHARED_MODULES:
            with suppress(Exception):  # This process has no log. A job that needs the module fails in its own.
                importlib.import_module(name)
        builtin_extensions("ge2ae.data.layouts", "LAYOUT")
        gc.freeze()
    # mmengine has asked the driver for its GPUs, after which no fork can use them. Only Linux's libraries bear a fork.
    order = serve(may_fork=sys.platform == "linux" and not torch.accelerator.is_available())
    if order is None:
        return []
    _redirect_output(JobFolder(Path(order.out), order.names[0]).log)
    return [order.out, *order.names]


def _skip_teardown(status: int, shared: set[str]) -> None:
    """Exit without freeing each object, which takes half a second, unless a user's code may count on that.

    Args:
        status: The exit status.
        shared: The modules that were there before the jobs.
    """
    has_users_code = plugins() or any(map(is_users, sys.modules.keys() - shared))
    if has_users_code or any(not each.daemon for each in threading.enumerate() if each is not threading.main_thread()):
        return
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _run(arguments: list[str]) -> int:
    out, *names = arguments
    return exit_status(lambda: run_jobs([JobFolder(Path(out), name) for name in names]))


def main(arguments: list[str]) -> int:
    if arguments:
        return _run(arguments)
    ordered = _stand_by()
    if not ordered:
        return 0
    shared = set(sys.modules)
    status = _run(ordered)
    _skip_teardown(status, shared)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
