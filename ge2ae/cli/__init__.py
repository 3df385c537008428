"""The `ge2ae` command. A command imports torch only when it runs, so that `--help` is instant."""

import argparse
import io
import sys
from collections.abc import Sequence

from ge2ae.cli import (
    analyze,
    benchmark,
    check,
    clean,
    data,
    demo,
    doctor,
    errors,
    export,
    leaderboard,
    predict,
    pretrain,
    speed,
    test,
    train,
)
from ge2ae.cli.arguments import add_verbose
from ge2ae.utils.exits import exit_status
from ge2ae.utils.reporting import reporting
from ge2ae.utils.version import VERSION

COMMANDS = (
    demo,
    doctor,
    data,
    check,
    pretrain,
    benchmark,
    leaderboard,
    errors,
    train,
    test,
    predict,
    export,
    clean,
    analyze,
    speed,
)
#: `data` has the flag on an action of its own, and `doctor` and `clean` hold nothing back.
WITHOUT_VERBOSE = (data, doctor, clean)


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Each command is a module with `add_arguments` and `run`, and its docstring is its help."""
    parser = argparse.ArgumentParser(prog="ge2ae", description="Pre-train a ViT with Ge²-AE, and see how it transfers.")
    parser.add_argument("--version", action="version", version=f"ge2ae {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        if command not in WITHOUT_VERBOSE:
            add_verbose(subparser)
        subparser.set_defaults(run=command.run, verbose=False)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding == "ascii":
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # As Python does in the plain C locale.
    args = build_parser().parse_args(arguments)
    return exit_status(lambda: _run(args))


def _run(args: argparse.Namespace) -> int | None:
    with reporting(args.verbose):
        return args.run(args)
