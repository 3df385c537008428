"""The three files that a benchmark keeps up to date in its folder."""

from pathlib import Path

from ge2ae.console import say
from ge2ae.errors import UserError
from ge2ae.leaderboard.board import Board, build_board
from ge2ae.leaderboard.collecting import collect
from ge2ae.leaderboard.formats import FORMATS
from ge2ae.leaderboard.formats.plain_data import FIRST_COLUMNS
from ge2ae.leaderboard.sheets import SIGNATURE
from ge2ae.locks import lock
from ge2ae.storage import write_text

PUBLISHED = ("md", "html", "json")
CSV_HEADER = ",".join(FIRST_COLUMNS).encode()


def check_may_overwrite(path: Path) -> None:
    """Every format but CSV carries a signature near its start, and CSV has its header."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give a file for the leaderboard.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(400)
        if start and SIGNATURE.encode() not in start and CSV_HEADER not in start:
            raise UserError(f"{path} exists, and is no leaderboard that ge2ae wrote. Move it, or give another --out.")


def check_can_publish(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give a folder as --out.")
    for suffix in PUBLISHED:
        check_may_overwrite(out / f"leaderboard.{suffix}")


def write_leaderboards(out: Path, baseline: str | None) -> Board | None:
    """Under a lock, so that of two writers the one who has seen more runs writes last."""
    with lock(out / ".publishing", wait=True):
        board = build_board(*collect([out]), baseline)
        if baseline and board.tables and baseline not in board.encoders:
            say(f"Several encoders are named {baseline!r}. For gains, choose one by `ge2ae leaderboard --baseline`.")
        for suffix in PUBLISHED if board.tables else ():
            write_text(out / f"leaderboard.{suffix}", FORMATS[suffix](board))
    return board if board.tables else None
