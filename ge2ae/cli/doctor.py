"""Report on this machine and installation, and try a tiny step in two processes."""

import argparse
from pathlib import Path

from ge2ae.utils.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path(), help="where runs will write (default: here)")


def run(args: argparse.Namespace) -> None:
    from ge2ae.checking.machine import examine_machine

    problems = []
    for finding in examine_machine(args.work_dir):
        print(f"{finding.verdict:8}{finding.topic:15}{finding.text}", flush=True)
        if finding.cure:
            print(f"{'':23}{finding.cure}", flush=True)
        if finding.verdict == "PROBLEM":
            problems.append(finding.topic)
    if problems:
        raise UserError(f"Training will not work until these are mended: {', '.join(problems)}.")
