"""Turn the result records in some folders and packs into tables, or into one pack."""

import argparse
import gc
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import log
from ge2ae.utils.screens import is_terminal

if TYPE_CHECKING:
    from ge2ae.leaderboard.board import Board

SUFFIXES = ("md", "html", "tex", "csv", "json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="*", type=Path, metavar="DIR", help="folders with result records at any depth, and packs"
    )
    parser.add_argument(
        "--format",
        choices=(*SUFFIXES, "tex-table", "zip"),
        help="tex is a whole document, tex-table one table to paste, and zip a pack of the records "
        "(default: by the suffix of --out, or else md, or tables that fit a terminal)",
    )
    parser.add_argument("--out", type=Path, help="a file, in place of standard output")
    parser.add_argument("--baseline", metavar="NAME", help="show each encoder's gain over this one")
    parser.add_argument(
        "--metric", metavar="NAME", help="rank by this metric each table that has it (default: its first)"
    )
    parser.add_argument("--reported", action="store_true", help="add the published tables, which the page always has")
    parser.add_argument(
        "--shipped",
        action=argparse.BooleanOptionalAction,
        help="show all known encoders that ship with ge2ae, or none (default: those on the same tasks and datasets)",
    )
    parser.add_argument("--no-pictures", action="store_true", help="keep the data's images out of the page")
    parser.add_argument("--rows", nargs="+", action="extend", default=[], metavar="NAME", help="only these encoders")
    parser.add_argument(
        "--columns", nargs="+", action="extend", default=[], metavar="TASK[:DATASET[:METRIC]]", help="only these scores"
    )
    parser.add_argument("--caption", help="the caption of a tex-table, as plain text (default: the verdict)")
    parser.add_argument("--label", help="the label of a tex-table (default: tab:transfer)")


def run(args: argparse.Namespace) -> None:
    with ExitStack() as stack:
        if gc.isenabled():  # Records hold no cycles, and searching thousands of them for one is slow.
            gc.disable()
            stack.callback(gc.enable)
        _write_leaderboard(args)


def _write_leaderboard(args: argparse.Namespace) -> None:
    from ge2ae.leaderboard.files import check_may_overwrite, write_leaderboard
    from ge2ae.leaderboard.render import FORMATS, latex
    from ge2ae.leaderboard.render.verdict import verdict

    if (args.caption or args.label) and args.format != "tex-table":
        raise ConfigError("--caption and --label are for one LaTeX table. Add --format tex-table.")
    if not (args.folders or args.shipped or args.reported):
        raise ConfigError("Give a folder of runs or a pack, or --shipped to see the known encoders alone.")
    board = _selected_board(args)
    board.reported = args.reported
    board.pictures = not args.no_pictures
    suffix = args.out.suffix[1:].lower() if args.out else "md"
    if (args.format or suffix) == "zip":
        _write_pack(board, args.out)
        return
    if not (args.out or args.format) and is_terminal(sys.stdout):
        _print_fitted(board)
        return
    if args.out:
        check_may_overwrite(args.out)
    if not args.format and suffix not in FORMATS:
        raise ConfigError(
            f"The name {args.out} shows no format. End it in one of {', '.join(SUFFIXES)}, zip, or add --format."
        )
    if args.format == "tex-table":
        text = latex.render_paper_table(board, args.caption, args.label)
    else:
        text = FORMATS[args.format or suffix](board)
    if args.out or args.format == "csv":
        log(verdict(board))
    if args.out:
        write_leaderboard(args.out, text, args.format or suffix)
    else:
        print(text, end="")


def _print_fitted(board: "Board") -> None:
    from ge2ae.leaderboard.render.terminal import print_board
    from ge2ae.utils.terminal import console_on

    print_board(board, console_on(sys.stdout))


def _write_pack(board: "Board", path: Path | None) -> None:
    from ge2ae.leaderboard.packing import pack_board

    if path is None:
        raise ConfigError("A pack is no text to print. Name its file with --out team.zip.")
    count = pack_board(board, path)
    left_out = f" It lacks {board.unread} that cannot be read." if board.unread else ""
    log(f"{path} holds the records of {count} runs.{left_out}")


def _selected_board(args: argparse.Namespace) -> "Board":
    """Load the board, and keep only the `--rows` and `--columns`."""
    from ge2ae.benchmark.results import check_baseline, load_board
    from ge2ae.leaderboard.board import select_board

    board = load_board(args.folders, args.baseline, args.metric, args.shipped)
    if args.rows and args.baseline and args.baseline not in args.rows:
        raise ConfigError(f"The baseline {args.baseline!r} is not among the --rows. Add it to them.")
    if args.rows or args.columns:
        board = select_board(board, args.rows, args.columns)
        check_baseline(args.baseline, board.encoders)
    return board
