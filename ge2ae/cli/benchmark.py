"""Run encoders on tasks and write the leaderboard. The same command again does only what is missing."""

import argparse
import atexit
import gc
from pathlib import Path
from typing import get_args

from ge2ae import api
from ge2ae.benchmark.options import Preset, TaskSpec
from ge2ae.cli.arguments import ENCODER_HELP, add_run_arguments, cfg_options, positive
from ge2ae.tasks import built_in_tasks
from ge2ae.utils.errors import ConfigError, UserError

#: The built-in kinds alone, since `--help` imports no plug-in.
KINDS = [task.kind for task in sorted(built_in_tasks(), key=lambda task: task.rank) if task.presets]


def _task_spec(text: str) -> TaskSpec:
    try:
        return TaskSpec.parse(text)
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to run")
    what.add_argument(
        "suite", nargs="?", help="a TOML file, or a shipped suite such as transfer or mieb@2; flags add to it"
    )
    what.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="A,B",
        help="cut the suite to these datasets, tiers or tasks; names of one sort add up, and sorts intersect",
    )
    what.add_argument("--encoder", action="append", default=[], help=f"{ENCODER_HELP} (repeatable)")
    what.add_argument(
        "--task",
        action="append",
        default=[],
        type=_task_spec,
        metavar="KIND:DATA_DIR",
        help=f"KIND is one of {', '.join(KINDS)}, or a plug-in's (repeatable)",
    )
    what.add_argument(
        "--data",
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="a folder, @NAME or hf:ORG/NAME in place of a suite's dataset (repeatable)",
    )
    what.add_argument("--seeds", type=positive, help="runs of each task that trains or draws (default: 1)")
    what.add_argument(
        "--preset",
        choices=get_args(Preset),
        help="the recipes: a few steps to prove the fit, one for a single machine, or the published one "
        "(default: the suite's, or quick)",
    )
    what.add_argument(
        "--sweep",
        type=positive,
        metavar="N",
        help="first try N learning rates for each encoder on held-out data, and more while the best is at an edge",
    )
    what.add_argument("--baseline", metavar="NAME", help="show each encoder's gain over this one")
    what.add_argument(
        "--metric", metavar="NAME", help="rank by this metric each table that has it (default: its first)"
    )
    what.add_argument("--no-shipped", action="store_true", help="leave the known encoders off the leaderboard")
    what.add_argument(
        "--out",
        type=Path,
        help="the folder for the runs and the leaderboard (default: work_dirs/SUITE, or work_dirs/SUITE-PRESET)",
    )

    how = parser.add_argument_group("how to run it")
    how.add_argument("--dry-run", action="store_true", help="check the inputs, and list what is done and what is not")
    how.add_argument("--devices", type=positive, help="GPUs for each run, or processes without GPUs (default: 1)")
    how.add_argument("--jobs", type=positive, help="runs side by side (default: as many as fill the GPUs, or 1)")
    how.add_argument("--slurm", action="store_true", help="submit each run to Slurm")
    how.add_argument(
        "--slurm-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="gpus_per_node (8), cpus_per_device (8), minutes (1440), or an option of sbatch, such as partition",
    )
    how.add_argument("--no-wait", action="store_true", help="return once Slurm has the jobs")
    add_run_arguments(parser, launcher=False)


def _default_out(suite: str | None, preset: str | None) -> Path:
    """Return a suite's folder. Another preset gets one apart, so that a trial stays off the suite's board."""
    from ge2ae.benchmark.suite import read_suite, split_version

    if suite is None:
        raise ConfigError("A benchmark without a SUITE has no default folder. Add --out DIR.")
    name = Path(split_version(suite)[0]).name.removesuffix(".toml")
    return Path("work_dirs") / (name if preset in (None, read_suite(suite).preset) else f"{name}-{preset}")


def run(args: argparse.Namespace) -> None:
    atexit.register(gc.freeze)  # The last collection would spend two seconds on OpenMMLab's modules.
    if (args.slurm_option or args.no_wait) and not args.slurm:
        raise ConfigError("--slurm-option and --no-wait need --slurm.")
    api.evaluate(
        args.encoder,
        args.task,
        out=args.out or _default_out(args.suite, args.preset),
        seeds=args.seeds,
        preset=args.preset,
        baseline=args.baseline,
        metric=args.metric,
        sweep=args.sweep,
        suite=args.suite,
        only=args.only,
        data=dict(text.partition("=")[::2] for text in args.data),
        data_options=args.data_option,
        encoder_options=args.encoder_option,
        cfg_options=cfg_options(args),
        precision=args.precision,
        compile=args.compile,
        log_to=args.log_to,
        devices=args.devices,
        jobs=args.jobs,
        slurm=args.slurm_option if args.slurm else None,
        wait=not args.no_wait,
        dry_run=args.dry_run,
        print_tables=True,
        shipped=not args.no_shipped,
    )
