"""Run encoders on tasks and write the leaderboard. The same command again does only what is missing."""

import argparse
import os
from pathlib import Path

from ge2ae.benchmark.leaderboard import build_rows, find_records
from ge2ae.benchmark.tables import to_markdown, write_leaderboards
from ge2ae.benchmark.tasks import all_tasks
from ge2ae.cli.arguments import ENCODER_HELP, add_run_arguments, cfg_options, positive
from ge2ae.console import say
from ge2ae.data.options import check_dataset_names, options_for
from ge2ae.errors import UserError

TASKS = {kind: task for kind, task in all_tasks().items() if task.presets}


def task_on_data(text: str) -> tuple[str, str]:
    kind, _, root = text.partition(":")
    if kind not in TASKS or not root:
        raise argparse.ArgumentTypeError(f"{text!r} is not KIND:DATA_DIR, with KIND one of {', '.join(TASKS)}")
    return kind, root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder", action="append", required=True, help=f"{ENCODER_HELP} (repeatable)")
    parser.add_argument(
        "--task",
        action="append",
        required=True,
        type=task_on_data,
        metavar="KIND:DATA_DIR",
        help=f"KIND is one of {', '.join(TASKS)} (repeatable)",
    )
    parser.add_argument("--seeds", type=positive, default=1, help="runs of each task that trains (default: 1)")
    parser.add_argument(
        "--preset",
        choices=("smoke", "quick", "paper"),
        default="quick",
        help="a few steps to prove the fit, a recipe for one machine (default), or the published one",
    )
    parser.add_argument("--out", type=Path, required=True, help="gets the runs and leaderboard.{md,html,json}")
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ge2ae.benchmark.configs import load_config, override
    from ge2ae.benchmark.grid import plan_grid, run_grid

    check_dataset_names([Path(root) for _, root in args.task], args.data_option)
    recipes = []
    for kind, root in args.task:
        data = {"data_root": root, "data_options": options_for(Path(root), args.data_option)}
        recipes.append(load_config(TASKS[kind].presets[args.preset], data))
    override(recipes, cfg_options(args))
    outcome = run_grid(plan_grid(args.encoder, recipes, args.seeds), args.out, args.launcher)
    publish(args.out, outcome.failures)


def publish(out: Path, failures: list[str]) -> None:
    """Write and print the leaderboard of all runs in `out`."""
    if os.environ.get("RANK", "0") == "0" and out.is_dir() and (rows := build_rows(find_records([out]))):
        write_leaderboards(rows, out)
        say(f"\nThe leaderboard is {out / 'leaderboard'}.{{md,html,json}}.\n")
        print(to_markdown(rows))
    if failures:
        raise UserError("These runs failed:\n  " + "\n  ".join(failures))
