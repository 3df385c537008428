"""List the images whose label is most likely wrong, the likeliest first."""

import argparse
import hashlib
from pathlib import Path
from typing import get_args

from ge2ae.config.flags import PrecisionFlag
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.imports import import_openmmlab
from ge2ae.utils.logging import log
from ge2ae.utils.ownership import is_ours
from ge2ae.utils.spreadsheets import as_csv, for_excel
from ge2ae.utils.storage import write_bytes

COLUMNS = ("path", "label", "predicted", "confidence", "label_probability", "encoders_against", "split", "dataset")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("board", type=Path, metavar="BOARD", help="a benchmark's folder, or any with finished runs")
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="a file, in place of standard output")
    parser.add_argument(
        "--precision", choices=get_args(PrecisionFlag), help="the precision of the features (default: as in each run)"
    )


def run(args: argparse.Namespace) -> None:
    from ge2ae.benchmark.results import load_board

    out = args.out
    if out and out.exists() and out.stat().st_size and not is_ours(out, "encoders_against"):
        raise ConfigError(f"{out} is no list of wrong labels, and would be lost. Give another --out.")
    board = load_board([args.board], baseline=None, metric=None, shipped=False)
    import_openmmlab()
    from ge2ae.diagnostics.label_errors import find_label_errors

    rows = find_label_errors(board, args.precision)
    text = as_csv(COLUMNS, rows)
    if out:
        _replace(out, for_excel(text).encode(errors="backslashreplace"))
        advice = " Look at them from the top: further down, more are merely hard." if rows else ""
        log(f"{out} lists {len(rows)} images.{advice}")
    else:
        print(text, end="")


def _replace(path: Path, content: bytes) -> None:
    """Write the list. An earlier one is kept beside it, since its user may have made notes in it."""
    earlier = path.read_bytes() if path.is_file() else b""
    if earlier and earlier != content:
        copy = path.with_name(f"{path.name}.{hashlib.sha256(earlier).hexdigest()[:8]}.bak")
        write_bytes(copy, earlier)
        log(f"The earlier list is kept as {copy.name}.")
    write_bytes(path, content)
