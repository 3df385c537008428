"""Turn the result records in some folders into tables."""

import argparse
from pathlib import Path

from ge2ae.benchmark.leaderboard import build_rows, find_records
from ge2ae.benchmark.tables import FORMATS
from ge2ae.errors import UserError, some_of
from ge2ae.storage import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="searched at any depth")
    parser.add_argument("--format", choices=FORMATS, help="default: by the suffix of --out, or md")
    parser.add_argument("--out", type=Path, help="a file, in place of standard output")


def run(args: argparse.Namespace) -> None:
    rows = build_rows(find_records(args.folders))
    if not rows:
        raise UserError(f"No scored runs are in {some_of(args.folders)}. Run `ge2ae benchmark` first.")
    suffix = args.out.suffix[1:] if args.out else ""
    text = FORMATS[args.format or (suffix if suffix in FORMATS else "md")](rows)
    if args.out:
        write_text(args.out, text)
    else:
        print(text, end="")
