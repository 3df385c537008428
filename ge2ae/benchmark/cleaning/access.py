"""Refuses a folder that is no board, and a board that is in use."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ge2ae.benchmark.cleaning.files import is_plain_file, matching, subfolders
from ge2ae.data.image_cache import IMAGE_CACHE, TAG_MARK, TAG_NAME
from ge2ae.leaderboard.leaderboard import PUBLISHING_LOCK
from ge2ae.records.job import IN_USE_LOCK, JOB_NAME, JOBS, RUNS, SLURM_ID_NAME, JobFolder
from ge2ae.records.result import RECORD_NAME
from ge2ae.utils.errors import ConfigError, UserError
from ge2ae.utils.locks import lock
from ge2ae.utils.ownership import is_ours

#: The marks of a board, as patterns, each with what such a file of ours has near its start.
MARKS = {
    f"{JOBS}/*/{JOB_NAME}": '"format_version"',
    f"{RUNS}/*/{RECORD_NAME}": '"format_version"',
    PUBLISHING_LOCK: "",
    f"{IMAGE_CACHE}/{TAG_NAME}": TAG_MARK,  # It is all that a benchmark leaves if its data is refused.
}


def check_is_board(board: Path) -> None:
    """Refuse a folder that no benchmark has written into."""
    if not board.is_dir():
        raise ConfigError(f"{board} is no folder. Give the folder that a benchmark has written.")
    if not _is_board(board):
        near = [*filter(_is_board, board.absolute().parents[:2]), *filter(_is_board, subfolders(board))]
        cure = f"Give one that a benchmark has written, such as {near[0]}." if near else "Nothing is removed."
        raise ConfigError(f"{board} is no board: it holds neither a benchmark's jobs nor its runs. {cure}")


def _is_board(folder: Path) -> bool:
    return any(is_ours(path, mark) for pattern, mark in MARKS.items() for path in folder.glob(pattern))


@contextmanager
def held_alone(board: Path, is_dry: bool) -> Iterator[None]:
    """Refuse a board that another process or a Slurm job uses, and keep benchmarks out of it for the block."""
    with (
        nullcontext(True) if is_dry and not (board / IN_USE_LOCK).exists() else lock(board / IN_USE_LOCK, False) as held
    ):
        if not held:
            raise _busy(board)
        # A job outlives a benchmark that is killed, and `ge2ae train` and `test` lock only their own folder.
        for path in matching(board.resolve(), rf"{JOBS}/[^/]+/lock|.+/\.lock"):
            with lock(path, wait=False) as is_free:
                if not is_free:
                    raise _busy(path.parent)
        _check_none_is_queued(board)
        yield


def _busy(folder: Path) -> UserError:
    return UserError(f"Another process is working in {folder}, so nothing is removed. Try again when it has ended.")


def _check_none_is_queued(board: Path) -> None:
    folders = (JobFolder(board, path.name) for path in subfolders(board / JOBS) if is_plain_file(path / SLURM_ID_NAME))
    unended = [folder for folder in folders if (state := folder.state()) is None or state.status == "stopped"]
    if not unended:
        return
    from ge2ae.benchmark.executors.slurm import queued_ids

    if queued := queued_ids(unended):
        raise UserError(f"Slurm's job {queued[0]} is to work in {board}, so nothing is removed. Let it end first.")
