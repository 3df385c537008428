"""Commands in processes that can be killed. They are forked from one that has imported OpenMMLab, to start at once."""

import multiprocessing
import os
import random
import signal
import socket
import sys
import time
from contextlib import suppress

import psutil

from ge2ae.cli import main

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["ge2ae.plugin", "ge2ae.runs.run", "torch._dynamo"])
TIMEOUT_SECONDS = 180


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, pause=0.01):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def _rank(main, arguments, variables):
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under `nohup`, the rank would inherit an ignored hang-up.
    os.environ.update(variables, CUDA_VISIBLE_DEVICES="")
    sys.exit(main(arguments))


class Ranks:
    """One command on CPUs, in `count` processes that meet as they would under torchrun."""

    def __init__(self, count, *arguments, main=main):
        arguments = [*map(str, arguments), *["--launcher", "pytorch"] * (count > 1)]
        shared = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        places = [{**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
        self.processes = [FORKS.Process(target=_rank, args=(main, arguments, place)) for place in places]
        for process in self.processes:
            process.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.signal(signal.SIGKILL)
        self.statuses()

    @property
    def running(self):
        return all(process.is_alive() for process in self.processes)

    def wait_until(self, condition, pause=0.01):
        wait_until(lambda: condition() or not self.running, pause)
        assert self.running

    def signal(self, number):
        """To the loaders' workers too, as a scheduler sends it."""
        for process in filter(lambda process: process.is_alive(), self.processes):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)

    def statuses(self):
        for process in self.processes:
            process.join(TIMEOUT_SECONDS)
        return [process.exitcode for process in self.processes]


def run(count, *arguments):
    with Ranks(count, *arguments) as ranks:
        assert ranks.statuses() == [0] * count


def last_saved(folder):
    with suppress(FileNotFoundError):
        return (folder / "last_checkpoint").read_text()


def kill_soon(ranks, folder, generator: random.Random):
    """At a random moment within about two saves, once this launch has made progress."""
    for _ in range(2):
        before, started = last_saved(folder), time.monotonic()
        ranks.wait_until(lambda before=before: last_saved(folder) != before, 0.002)
    time.sleep(generator.uniform(0, 1.5) * (time.monotonic() - started))
    assert ranks.running
    ranks.signal(signal.SIGKILL)


def kill_while_saving(ranks, folder):
    def caught_in_the_act():
        if last_saved(folder) and list(folder.glob(".*.pth.*.partial")):
            ranks.signal(signal.SIGSTOP)
            time.sleep(0.05)
            if list(folder.glob(".*.pth.*.partial")):
                return True
            ranks.signal(signal.SIGCONT)
        return False

    ranks.wait_until(caught_in_the_act, 0.0005)
    ranks.signal(signal.SIGKILL)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(process)).status() != psutil.STATUS_ZOMBIE
    return False
