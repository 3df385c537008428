"""The process of one or more jobs: `python -m ge2ae.benchmark.worker OUT NAME...`, alone or under torchrun.

With no arguments it stands by: it imports OpenMMLab, and then reads them from its standard input.
"""

import gc
import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ge2ae.benchmark.worker_log import VERBOSE_VARIABLE, JobScreen
from ge2ae.records.job import JobFolder
from ge2ae.utils.exits import exit_status
from ge2ae.utils.imports import import_openmmlab, importing
from ge2ae.utils.logging import logger
from ge2ae.utils.reporting import reporting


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
    """Import OpenMMLab, and then wait for the arguments that `PrestartedWorker.take` sends."""
    with importing():
        import_openmmlab()
        gc.freeze()
    python_path, out, *names = json.load(sys.stdin)
    sys.path += [folder for folder in python_path if folder not in sys.path]
    _redirect_output(JobFolder(Path(out), names[0]).log)
    return [out, *names]


def main(arguments: list[str]) -> int:
    out, *names = arguments or _stand_by()
    return exit_status(lambda: run_jobs([JobFolder(Path(out), name) for name in names]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
