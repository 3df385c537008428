"""Pre-train on generated images, transfer three ways and print the table, in minutes on a CPU."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("work_dirs/demo"), help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    from ge2ae.jobs.demo import run_demo

    run_demo(args.out)
