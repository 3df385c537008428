"""The status of the real launcher, when one rank ends and its sibling does not."""

import signal
import sys

import pytest

from ge2ae.benchmark.executors.process import ONE_NODE
from ge2ae.cli import torchrun
from tests.helpers.processes import FORKS, TIMEOUT_SECONDS

#: The first rank ends once the second is ready. A blocked one waits in C, where no handler runs, as behind NCCL.
RANK = """
import ctypes, os, pathlib, signal, sys, time

ready, status, sibling = pathlib.Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
if os.environ["RANK"] == "0":
    while not ready.exists():
        time.sleep(0.05)
    sys.exit(status) if status > 0 else os.kill(os.getpid(), -status)
signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
mutex = ctypes.create_string_buffer(128)
ctypes.CDLL(None).pthread_mutex_lock(mutex)
ready.touch()
ctypes.CDLL(None).pthread_mutex_lock(mutex) if sibling == "blocked" else time.sleep(600)
"""
#: How the first rank ends, what its sibling does, and the status that stands for both.
CASES = {
    (2, "blocked"): 2,
    (1, "blocked"): 1,
    (128 + signal.SIGUSR1, "blocked"): 128 + signal.SIGUSR1,
    (-signal.SIGKILL, "blocked"): 128 + signal.SIGKILL,
    (-signal.SIGSEGV, "stops"): 128 + signal.SIGSEGV,
    (1, "stops"): 1,
}


def launch(*arguments):
    sys.exit(torchrun.main([*ONE_NODE, "--nproc-per-node", "2", *map(str, arguments)]))


@pytest.mark.slow
def test_the_rank_that_ends_first_gives_the_status(tmp_path):
    (script := tmp_path / "rank.py").write_text(RANK)
    # All at once, since torchrun waits for 30 seconds before it kills a rank.
    launchers = {case: FORKS.Process(target=launch, args=(script, tmp_path / str(case), *case)) for case in CASES}
    for launcher in launchers.values():
        launcher.start()
    for launcher in launchers.values():
        launcher.join(TIMEOUT_SECONDS)
    assert {case: launcher.exitcode for case, launcher in launchers.items()} == CASES
