"""How a command ends: a user's error is one short message and status 2."""

import signal
import sys
from collections.abc import Callable

from ge2ae.console import say
from ge2ae.errors import Stopped, UserError, short_message
from ge2ae.storage import OUT_OF_SPACE

ERROR_PREFIX = "ge2ae: error: "
#: On these a run saves and ends. SIGUSR2 is submitit's warning, and most job scripts ask Slurm for SIGUSR1.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def heeded_signals() -> list[signal.Signals]:
    """Under `nohup`, a hang-up must stay ignored."""
    return [number for number in STOP_SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]


def exit_status(command: Callable[[], int | None]) -> int:
    try:
        return command() or 0
    except UserError as error:
        message = short_message(error)
    except OSError as error:
        if error.errno in OUT_OF_SPACE:
            message = f"{error.strerror}. Free some space, and run this again."
        elif error.filename is None:
            raise
        else:
            message = f"cannot use {error.filename}: {error.strerror}."
    except Stopped as stop:
        say(f"ge2ae: {stop}.")
        return stop.exit_status
    except KeyboardInterrupt:
        say("ge2ae: interrupted.")
        return 130
    print(ERROR_PREFIX + message, file=sys.stderr)
    return 2
