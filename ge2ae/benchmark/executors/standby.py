"""The benchmark's side of a worker that imports OpenMMLab once for all jobs. Nothing here imports torch.

`ge2ae.benchmark.forking` is the other side. Over a socket, it gets an `Order` and answers with an exit status.
"""

import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from ge2ae.benchmark.forking import Order
from ge2ae.utils.cores import usable_cores

#: More than the digits of any exit status.
STATUS_BYTES = 16


class Standby:
    """Starts workers from a process that has imported already.

    Importing fixes its threads and GPUs, so it serves only one process at a time, which has the machine to itself.

    Args:
        command: What starts that process.
        variables: Its environment.
    """

    def __init__(self, command: list[str], variables: Mapping[str, str]) -> None:
        self.command = command
        self.variables = variables
        self._waiting: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def prepare(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        """Start the process unless one is there, and return it with its socket."""
        if self._waiting and self._waiting[0].poll() is None:
            return self._waiting
        self.dismiss()
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                self.command,
                env=self.variables,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self._waiting = (process, ours)
        return self._waiting

    def start(self, order: Order) -> "OrderedWorker":
        """Start the worker of an order, without waiting for the imports."""
        process, channel = self.prepare()
        channel.settimeout(None)
        with suppress(ConnectionError):  # It has just ended, and its status will tell why.
            channel.sendall(order.encode())
        self._waiting = None
        return OrderedWorker(self, process, channel)

    def take_back(self, process: subprocess.Popen[bytes], channel: socket.socket) -> None:
        """Keep a process whose worker has ended for the next order."""
        self._waiting = (process, channel)

    def dismiss(self) -> None:
        """End the process that waits for an order. One that is at work ends with its worker."""
        if self._waiting:
            process, channel = self._waiting
            self._waiting = None
            channel.close()
            process.kill()
            process.wait()


class OrderedWorker:
    """A worker that `Standby` has started, with what a benchmark uses of `subprocess.Popen`."""

    def __init__(self, standby: Standby, process: subprocess.Popen[bytes], channel: socket.socket) -> None:
        self.returncode: int | None = None
        self._standby = standby
        self._process = process
        self._channel: socket.socket | None = channel

    def terminate(self) -> None:
        """Ask the worker to save and end."""
        self._process.terminate()

    def wait(self, timeout: float) -> None:
        """Wait for the worker's end, and set `returncode` if it has come."""
        if self._channel is None:
            self.returncode = self._process.wait(timeout)
            return
        self._channel.settimeout(timeout)
        try:
            answer = self._channel.recv(STATUS_BYTES)
        except TimeoutError:
            return
        except ConnectionError:
            answer = b""
        if answer:
            self.returncode = int(answer)
            self._standby.take_back(self._process, self._channel)
            return
        # It has ended, or cannot fork and runs the jobs itself. Its successor imports meanwhile.
        self._channel.close()
        self._channel = None
        self._standby.prepare()


@contextmanager
def standing_by(standby: Standby | None) -> Iterator[Standby | None]:
    """Keep a standby for the block. With a second core, it imports OpenMMLab while this process does."""
    if standby and usable_cores() > 1 and "ge2ae.plugin" not in sys.modules:
        standby.prepare()
    try:
        yield standby
    finally:
        if standby:
            standby.dismiss()
