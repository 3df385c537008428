"""Report on this machine and installation, and take a step of each task on each GPU."""

import argparse
import os
from pathlib import Path

from ge2ae.cli.arguments import add_launcher
from ge2ae.utils.errors import UserError
from ge2ae.utils.imports import loading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path(), help="where runs will write (default: here)")
    parser.add_argument("--task", action="append", default=[], metavar="KIND", help="try only this task (default: all)")
    add_launcher(parser)


def run(args: argparse.Namespace) -> None:
    with loading():
        from ge2ae.diagnostics.machine import examine_machine

    rank = os.environ.get("SLURM_PROCID" if args.launcher == "slurm" else "RANK", "0")
    reports_all = args.launcher == "none" or rank == "0"
    problems = []
    for finding in examine_machine(args.work_dir, args.launcher, args.task):
        if reports_all or finding.verdict == "PROBLEM":
            cure = f"\n{'':23}{finding.cure}" if finding.cure else ""
            print(f"{finding.verdict:8}{finding.topic:15}{finding.text}{cure}", flush=True)
        if finding.verdict == "PROBLEM":
            problems.append(finding.topic)
    if problems:
        raise UserError(f"Training will not work until these are mended: {', '.join(dict.fromkeys(problems))}.")
