"""Run encoders on tasks and write the leaderboard. The same command again does only what is missing."""

import argparse
import os
from pathlib import Path

from ge2ae.benchmark.tasks import all_tasks
from ge2ae.cli.arguments import ENCODER_HELP, add_run_arguments, cfg_options, positive
from ge2ae.data.options import check_dataset_names, options_for
from ge2ae.errors import UserError, some_of
from ge2ae.jobs.suite import Suite, Transfer, read_suite

KINDS = [kind for kind, task in all_tasks().items() if task.presets]


def task_on_data(text: str) -> Transfer:
    kind, _, root = text.partition(":")
    if kind not in KINDS or not root:
        raise argparse.ArgumentTypeError(f"{text!r} is not KIND:DATA_DIR, with KIND one of {', '.join(KINDS)}")
    return Transfer(kind=kind, data=root)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to run")
    what.add_argument("suite", nargs="?", help="a TOML file, or a shipped suite's name; flags add to it")
    what.add_argument("--encoder", action="append", default=[], help=f"{ENCODER_HELP} (repeatable)")
    what.add_argument(
        "--task",
        action="append",
        default=[],
        type=task_on_data,
        metavar="KIND:DATA_DIR",
        help=f"KIND is one of {', '.join(KINDS)} (repeatable)",
    )
    what.add_argument("--data", action="append", default=[], metavar="NAME=DIR", help="where a suite's data set is")
    what.add_argument("--seeds", type=positive, help="runs of each task that trains (default: 1)")
    what.add_argument(
        "--preset",
        choices=("smoke", "quick", "paper"),
        help="a few steps to prove the fit, a recipe for one machine (default), or the published one",
    )
    what.add_argument(
        "--sweep",
        type=positive,
        metavar="N",
        help="first try N rates for each encoder on held-out data, and more while the best is at an edge",
    )
    what.add_argument("--baseline", metavar="NAME", help="show each encoder's gain over this one")
    what.add_argument("--out", type=Path, required=True, help="gets the runs and leaderboard.{md,html,json}")

    how = parser.add_argument_group("how to run it")
    how.add_argument("--dry-run", action="store_true", help="check everything, and list what is done and what is not")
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


def run(args: argparse.Namespace) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("benchmark starts its own processes. Run it once, with --devices N for each run.")
    if (args.slurm_option or args.no_wait) and not args.slurm:
        raise UserError("--slurm-option and --no-wait need --slurm.")
    suite = _suite(args)

    from ge2ae.encoders.sources import RANDOM, assign_options, split_name
    from ge2ae.jobs.benchmark import Launch, run_benchmark
    from ge2ae.jobs.slurm import Cluster

    twins = [e for e in suite.encoders if split_name(e)[1] in {RANDOM + step.name for step in suite.pretrain}]
    assigned = iter(assign_options([e for e in suite.encoders if e not in twins], args.encoder_option))
    suite.encoders = [encoder if encoder in twins else next(assigned) for encoder in suite.encoders]
    cluster = Cluster.parse(args.slurm_option) if args.slurm else None
    launch = Launch(args.devices or 1, args.jobs, cluster, not args.no_wait, args.dry_run, cfg_options(args))
    run_benchmark(suite, args.out, launch)


def _suite(args: argparse.Namespace) -> Suite:
    suite = read_suite(args.suite) if args.suite else Suite()
    for name, _, folder in (text.partition("=") for text in args.data):
        if name not in suite.data or not folder:
            raise UserError(f"--data takes NAME=DIR, and the suite's names are: {some_of(suite.data, 20) or 'none'}.")
        suite.data[name] = folder
    suite.encoders += args.encoder
    suite.tasks += args.task
    for key in ("seeds", "preset", "sweep", "baseline"):
        setattr(suite, key, getattr(args, key) or getattr(suite, key))
    if suite.sweep == 1:
        raise UserError("--sweep 1 leaves nothing to choose. Give 3 or more.")
    steps = [*suite.pretrain, *suite.tasks]
    check_dataset_names(map(suite.root, steps), args.data_option)
    for step in steps:
        step.data_options = step.data_options | options_for(suite.root(step), args.data_option)
        step.devices = args.devices or step.devices
    for task in suite.tasks:
        task.seeds = args.seeds or task.seeds
    suite.check()
    return suite
