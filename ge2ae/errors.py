"""The error that the command line shows without a traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """Something the user can mend. The message names the file or setting, and the cure."""


def some_of(names: Iterable[object], limit: int = 5) -> str:
    """List the first few names, for a message that must stay short."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def short_message(error: UserError) -> str:
    """Without the traceback that PyTorch writes into an error from a loader worker."""
    return str(error).rpartition(f"{UserError.__module__}.UserError: ")[2].strip()
