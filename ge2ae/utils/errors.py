"""The errors that the command line shows without a traceback."""

import shlex
import signal
from collections.abc import Iterable


class UserError(Exception):
    """An error that the user can mend. The message names the file or setting, and the cure."""


class ConfigError(UserError):
    """A config, a suite, an option or an argument is invalid."""


class DataError(UserError):
    """A dataset cannot be read, or does not suit the task."""


class CheckpointError(UserError):
    """A checkpoint, an encoder or a model file cannot be read, or does not fit the model."""


class UnreadableImage(DataError):
    """An image cannot be decoded. Training may skip a few of these."""


class Diverged(UserError):
    """Training has diverged. In a sweep, this is a result: the learning rate was too high."""


class LostRank(Exception):
    """Another rank has failed. Its own error is the run's, so this one has a status and a prefix of its own."""


class Stopped(Exception):
    """A signal ended the run, after it had saved.

    Args:
        number: The signal's number.

    Attributes:
        exit_status: The status that a shell gives a process that this signal kills.
    """

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_status = 128 + number


def format_list(names: Iterable[object], limit: int = 5) -> str:
    """List the first few names, for a message that must stay short."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def format_setting(name: str, value: str) -> str:
    """Write an option with its value, so that it can be pasted into a shell."""
    return f"{name}={shlex.quote(value)}"


def short_message(error: UserError) -> str:
    """Return an error's message without the traceback that PyTorch adds to one from a loader worker."""
    return str(error).rpartition(f"{type(error).__module__}.{type(error).__name__}: ")[2].strip()
