"""The standby's two ways to start a worker, with a program in place of the jobs."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from ge2ae.benchmark.executors.standby import Standby, standing_by
from ge2ae.benchmark.forking import Order
from tests.helpers.processes import wait_until

pytestmark = pytest.mark.slow

SERVER = """
import os, pathlib, signal, sys
from ge2ae.benchmark.forking import serve

started_as = os.getpid()
if order := serve(may_fork=sys.argv[1] == "True"):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    pathlib.Path(order.out).write_text(f"{started_as} {os.environ['WORD']} {sys.path[-1]} {sys.stdin.read()!r}")
    sys.exit(128 + signal.sigwait([signal.SIGTERM]) if order.names == ["waits"] else int(order.names[0]))
"""


def status_of(worker):
    while worker.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(0.05)
    return worker.returncode


@pytest.mark.parametrize("may_fork", [True, False], ids=["on a CPU", "beside a GPU"])
def test_each_order_gets_its_own_setting_its_status_and_the_request_to_stop(may_fork, tmp_path):
    def start(name):
        return standby.start(Order(name, [name], str(tmp_path), ["/more"], {"WORD": f"for-{name}"}))

    with standing_by(Standby([sys.executable, "-c", SERVER, str(may_fork)], os.environ)) as standby:
        assert [status_of(start(name)) for name in ("0", "3")] == [0, 3]
        worker = start("waits")
        wait_until(lambda: (tmp_path / "waits").is_file() and (tmp_path / "waits").read_text())
        worker.terminate()
        assert status_of(worker) in (128 + signal.SIGTERM, -signal.SIGTERM)
        last, _ = standby.prepare()
    assert last.returncode is not None
    seen = [(tmp_path / name).read_text().split() for name in ("0", "3", "waits")]
    assert [each[1:] for each in seen] == [[f"for-{name}", "/more", "''"] for name in ("0", "3", "waits")]
    assert len({each[0] for each in seen}) == (1 if may_fork else 3)
