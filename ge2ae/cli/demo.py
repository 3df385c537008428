"""Pre-train on handwritten digits and compare the encoder with its untrained twin, in minutes on a CPU."""

import argparse
from pathlib import Path

from ge2ae.cli.arguments import positive
from ge2ae.utils.imports import loading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("work_dirs/demo"), help="the folder to write to (default: %(default)s)"
    )
    parser.add_argument("--seeds", type=positive, default=1, help="repeat it with this many pre-trainings (default: 1)")


def run(args: argparse.Namespace) -> None:
    with loading():
        from ge2ae.benchmark.demo import run_demo

    run_demo(args.out, args.seeds)
