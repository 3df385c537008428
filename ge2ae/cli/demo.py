"""Pre-train on generated images, transfer three ways and print the table, in minutes on a CPU."""

import argparse
from pathlib import Path

from ge2ae.cli.benchmark import publish


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("work_dirs/demo"), help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    from ge2ae.benchmark.demo import run_demo

    outcome, baselines = run_demo(args.out)
    publish(args.out, outcome.failures)
    print(baselines)
