"""Forks a worker for each order of a benchmark, from a process that has imported OpenMMLab and done nothing else.

Each worker is still a process of its own, so its crash, its memory and what its jobs import end with it.
"""

import ctypes
import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from ge2ae.utils.exits import handle_stop_signals
from ge2ae.utils.launcher import has_lost_launcher

#: From `<linux/prctl.h>`.
PR_SET_PDEATHSIG = 1
#: The seconds between two looks at a worker.
POLL_INTERVAL = 0.02


class Order(NamedTuple):
    """What a new process would get from its command line and its parent."""

    out: str
    names: list[str]
    directory: str
    python_path: list[str]
    variables: dict[str, str]

    def encode(self) -> bytes:
        return f"{json.dumps(self)}\n".encode()


def serve(may_fork: bool) -> Order | None:
    """Read orders from standard input, which is a socket, and answer each with its worker's exit status.

    Args:
        may_fork: Whether a fork of this process would work. If not, it becomes the worker of its first order.

    Returns:
        In a worker, its order. In the process that forks, `None` once the benchmark has gone.
    """
    with socket.socket(fileno=os.dup(0)) as channel, channel.makefile("rb") as lines, suppress(ConnectionError):
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        for line in lines:
            order = Order(*json.loads(line))
            worker = _fork() if may_fork else 0
            if not worker:
                os.chdir(order.directory)
                os.environ.update(order.variables)
                sys.path += [folder for folder in order.python_path if folder not in sys.path]
                return order
            channel.sendall(str(_wait_for(worker)).encode())
    return None


def _fork() -> int:
    """Fork a worker that dies with this process, since the benchmark takes the end of either for that of the jobs."""
    parent = os.getpid()
    worker = os.fork()
    if not worker:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            signal.raise_signal(signal.SIGKILL)
    return worker


def _wait_for(worker: int) -> int:
    """Return a worker's status as `subprocess` gives it. It is told to stop if the benchmark asks for that, or dies."""
    requests: list[int] = []
    was_told = False
    with handle_stop_signals(lambda number, _: requests.append(number)):
        while True:
            ended, status = os.waitpid(worker, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            # The other signals come from a terminal or a scheduler, which sends them to the worker too.
            if not was_told and (signal.SIGTERM in requests or has_lost_launcher()):
                os.kill(worker, signal.SIGTERM)
                was_told = True
            time.sleep(POLL_INTERVAL)
