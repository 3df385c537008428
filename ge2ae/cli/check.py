"""Read a whole dataset and report what is wrong with it. The status is 2 if a run would stop on it."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from ge2ae.cli.arguments import DATA_HELP, add_data_option, data_options
from ge2ae.data.options import check_data, dataset_name
from ge2ae.tasks import all_tasks, find_task
from ge2ae.utils.errors import DataError


class _Kinds:
    """The choices of `--task`. They are looked up only for this command, since `ge2ae --help` imports no plug-in."""

    def __iter__(self) -> Iterator[str]:
        return iter(all_tasks())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA_DIR", help=DATA_HELP)
    parser.add_argument(
        "--task", required=True, choices=_Kinds(), metavar="KIND", help="the task that it is for: %(choices)s"
    )
    parser.add_argument("--out", type=Path, help="a PNG file for the samples (default: work_dirs/check/DATASET.png)")
    add_data_option(parser)


def run(args: argparse.Namespace) -> None:
    options = data_options(args, args.data)
    check_data(args.data, options)
    from ge2ae.config.files import read_config
    from ge2ae.config.task_options import default_folds
    from ge2ae.data.factory import read_dataset
    from ge2ae.diagnostics.contact_sheet import check_may_write, draw_contact_sheet
    from ge2ae.diagnostics.dataset import check_dataset

    sheet = args.out or Path("work_dirs", "check", f"{dataset_name(args.data)}.png")
    check_may_write(sheet)
    task = find_task(args.task)
    recipe = read_config(task.presets["quick"], with_imports=False) if "quick" in task.presets else {}
    folds = default_folds(recipe)
    if not folds:
        options.pop("folds", None)
    dataset = read_dataset(task.labels, args.data, options, folds, bool(recipe.get("keep_empty")))
    report = check_dataset(dataset, task.labels)
    print("\n".join(report.lines()), flush=True)
    draw_contact_sheet(report.dataset, sheet)
    print(f"Look at the {'labels' if task.label_kind.annotates else 'images'} in {sheet}.", flush=True)
    report.audit.check()
    obstacles = [fault.value.lower() for fault in report.obstacles()]
    if obstacles:
        raise DataError(f"A run would stop on the {' and the '.join(obstacles)} above. Mend or remove them.")
    can_run = dataset.train.samples or dataset.fits_nothing
    print(f"It is usable for {args.task}." if can_run else "It is usable for `ge2ae test` only.")
