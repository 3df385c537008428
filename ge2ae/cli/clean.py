"""Free what a benchmark's folder no longer needs, or take an encoder off its board."""

import argparse
import sys
from pathlib import Path

from ge2ae.utils.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("board", type=Path, metavar="BOARD", help="the folder that a benchmark has written")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--remove", metavar="NAME", help="remove this encoder's runs, jobs and cached features instead")
    what.add_argument(
        "--models", action="store_true", help="also free the models of frozen runs, and keep their scores"
    )
    parser.add_argument(
        "--keep", action="append", default=[], metavar="NAME", help="with --models, keep this encoder's (repeatable)"
    )
    parser.add_argument("--dry-run", action="store_true", help="only show what would be freed")
    parser.add_argument(
        "--yes", action="store_true", help="do not ask first, and free superseded runs that trained a network too"
    )


def run(args: argparse.Namespace) -> None:
    from ge2ae.benchmark.cleaning import access, spare
    from ge2ae.benchmark.cleaning.contents import Contents
    from ge2ae.benchmark.cleaning.encoder import select_encoder
    from ge2ae.benchmark.cleaning.removal import remove
    from ge2ae.data.sources.progress import format_size

    if args.keep and not args.models:
        raise ConfigError("No model is freed unless you ask for that. Add --models, or leave out --keep.")
    access.check_is_board(args.board)
    # A question that goes into a pipe or a log is seen by nobody.
    can_ask = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    with access.held_alone(args.board, args.dry_run):
        contents = Contents(args.board)
        if args.remove is not None:
            selection = select_encoder(contents, args.remove)
        else:
            selection = spare.select_spare(contents, with_trained=args.yes or can_ask)
            if args.models:
                spare.add_models(selection, args.keep)
            else:
                spare.note_models(selection)

        if not selection.kinds:
            print(f"{args.board} has nothing to free.", *selection.notes, sep="\n")
            return
        print(f"To free in {args.board}:", *selection.lines(), *selection.notes, sep="\n", flush=True)
        if args.dry_run or (can_ask and not args.yes and not _is_confirmed()):
            print("Nothing is removed.")
            return
        size = format_size(selection.size)
        print(*remove(selection), f"Freed {size}.", sep="\n")


def _is_confirmed() -> bool:
    try:
        return input("Remove these? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
