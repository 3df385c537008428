"""Runs the command line on a pseudo-terminal, whose screen pyte draws as a terminal would."""

import fcntl
import os
import select
import signal
import sys
import termios
import time
from contextlib import suppress

import pyte

from ge2ae.cli import main
from tests.helpers.processes import FORKS, TIMEOUT_SECONDS

#: What tells a program about its terminal, and must not come from the one that runs the tests.
INHERITED = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
#: The rows that are kept, as a terminal's scroll-back would.
KEPT_ROWS = 600


def _on_terminal(main, arguments, device, variables, encoding, piped):
    os.setsid()
    terminal = os.open(device, os.O_RDWR)
    with suppress(PermissionError):  # Only the first rank can have it send Ctrl-C.
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    os.dup2(os.open(piped, os.O_WRONLY | os.O_CREAT) if piped else terminal, 1)
    os.dup2(terminal, 2)
    sys.stdout = os.fdopen(1, "w", 1, encoding=encoding)
    sys.stderr = os.fdopen(2, "w", 1, encoding=encoding, errors="backslashreplace")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in INHERITED:
        os.environ.pop(name, None)
    os.environ.update({"TERM": "xterm-256color", "CUDA_VISIBLE_DEVICES": ""} | variables)
    sys.exit(main(arguments))


class Terminal:
    """One command in a window. `places` has the variables of each process, and `piped` takes its standard output.

    Attributes:
        raw: All that was written to the terminal.
        seen: Each line that the screen has had.
    """

    def __init__(self, *arguments, columns=80, rows=500, places=({},), encoding="utf-8", piped=None, main=main):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (rows, columns))
        self.screen = pyte.Screen(columns, KEPT_ROWS)
        self.stream = pyte.ByteStream(self.screen)
        self.raw = b""
        self.seen = set()
        words, device = list(map(str, arguments)), os.ttyname(self.slave)
        self.processes = [
            FORKS.Process(target=_on_terminal, args=(main, words, device, place, encoding, piped)) for place in places
        ]
        for process in self.processes:
            process.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            if process.is_alive():
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
        os.close(self.master)
        os.close(self.slave)

    @property
    def lines(self):
        """The rows down to the cursor, or to the last one with any text."""
        last = max([self.screen.cursor.y, *(y for y, row in self.screen.buffer.items() if row)])
        rows = ("".join(self.screen.buffer[y][x].data for x in range(self.screen.columns)) for y in range(last + 1))
        return "\n".join(map(str.rstrip, rows)).rstrip().splitlines()

    @property
    def text(self):
        """The screen's words, with one space between each two."""
        return " ".join(" ".join(self.lines).split())

    def _read(self):
        if not select.select([self.master], [], [], 0.05)[0]:
            return False
        data = os.read(self.master, 1 << 16)
        self.raw += data
        self.stream.feed(data)
        self.seen.update(self.lines)
        return True

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines)
            self._read()

    def press_ctrl_c(self):
        os.write(self.master, b"\x03")

    def finish(self):
        """Wait for the end, and return the highest exit status."""
        self.wait_until(lambda: not any(process.is_alive() for process in self.processes))
        while self._read():
            pass
        return max(process.exitcode for process in self.processes)


def shown(*arguments, status=0, **options):
    """Run a command to its end, and return its terminal."""
    with Terminal(*arguments, **options) as terminal:
        assert terminal.finish() == status, "\n".join(terminal.lines)
    return terminal
