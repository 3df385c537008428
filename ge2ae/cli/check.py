"""Read a whole dataset and report what is wrong with it. The status is 2 if a run would stop on it."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ge2ae.cli.arguments import DATA_HELP, add_data_option, data_options
from ge2ae.data.options import check_data, dataset_name, options_of_runs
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
    from ge2ae.data.audit import unused_files
    from ge2ae.data.factory import read_dataset
    from ge2ae.data.listed_splits import check_listed_splits, check_same_training
    from ge2ae.diagnostics.contact_sheet import check_may_write, draw_contact_sheet
    from ge2ae.diagnostics.dataset import check_dataset

    sheet = args.out or Path("work_dirs", "check", f"{dataset_name(args.data)}.png")
    check_may_write(sheet)
    task = find_task(args.task)
    recipe = read_config(task.presets["quick"], with_imports=False) if "quick" in task.presets else {}
    folds = default_folds(recipe)
    if not folds:
        options.pop("folds", None)
    runs = options_of_runs(options)[0]
    datasets = [read_dataset(task.labels, args.data, each, folds, bool(recipe.get("keep_empty"))) for each in runs]
    check_listed_splits(datasets)
    unused = unused_files(*datasets)
    sheets = [sheet, *(sheet.with_stem(f"{sheet.stem}-{number}") for number in range(2, len(runs) + 1))]
    for path in sheets[1:]:
        check_may_write(path)
    reports = [replace(check_dataset(dataset, task.labels), unused=unused) for dataset in datasets]
    for report, path in zip(reports, sheets, strict=True):
        print("\n".join(report.lines()), flush=True)
        draw_contact_sheet(report.dataset, path)
        print(f"Look at the {'labels' if task.label_kind.annotates else 'images'} in {path}.", flush=True)
    for report in reports:
        report.audit.check()
        if obstacles := [fault.value.lower() for fault in report.obstacles()]:
            raise DataError(f"A run would stop on the {' and the '.join(obstacles)} above. Mend or remove them.")
    check_same_training(datasets)
    can_run = datasets[0].train.samples or datasets[0].fits_nothing
    print(f"It is usable for {args.task}." if can_run else "It is usable for `ge2ae test` only.")
