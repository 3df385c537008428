"""torchrun, passing on the signals on which a run saves. A rank's exit status comes back with no second traceback."""

import logging
import os
import signal
import sys
from collections.abc import Collection

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure
from torch.distributed.run import main as torchrun

from ge2ae.utils.exits import STOP_SIGNALS, active_stop_signals
from ge2ae.utils.logging import logger

#: After one rank has ended, torchrun sends the others SIGTERM, and this much later SIGKILL. No option changes it.
SECONDS_TO_SIGKILL = 30


def main(arguments: list[str]) -> int:
    """Run torchrun with these arguments, and return the exit status that stands for all ranks."""
    logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.CRITICAL)
    logging.getLogger("torch.distributed.elastic.agent.server.api").setLevel(logging.ERROR)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # torchrun's own default, without its banner.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", os.environ.get("GRACE_SECONDS", "300"))
    handled = ",".join(number.name for number in (*active_stop_signals(), signal.SIGQUIT))
    try:
        torchrun(["--signals-to-handle", handled, *arguments])
    except SignalException as error:
        return 128 + error.sigval
    except ChildFailedError as error:
        return _status_of_cause(error.failures.values())
    return 0


def _status_of_cause(failures: Collection[ProcessFailure]) -> int:
    """Return the status of the rank that ended the run: a crash before an error, and an error before a stop."""
    statuses = [failure.exitcode for failure in failures if not _is_ended_by_torchrun(failure, failures)]
    killed = [-status for status in statuses if status < 0]
    if killed:
        logger.error(f"ge2ae: a process was ended by {signal.Signals(killed[0]).name}.")
        return 128 + killed[0]
    # A rank that lost its peer shows 1, and one that stopped on torchrun's SIGTERM shows 128 + that.
    errors = [status for status in statuses if status - 128 not in STOP_SIGNALS]
    return 2 if 2 in errors else max(errors or statuses or [1])


def _is_ended_by_torchrun(failure: ProcessFailure, failures: Collection[ProcessFailure]) -> bool:
    """Tell whether a rank died of torchrun's own signals. One that waits behind NCCL cannot handle the first."""
    seconds_late = failure.timestamp - min(each.timestamp for each in failures)
    if failure.exitcode == -signal.SIGKILL:
        return seconds_late >= SECONDS_TO_SIGKILL
    return failure.exitcode == -signal.SIGTERM


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
