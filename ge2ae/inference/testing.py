"""Scores a trained model on labelled data, and reports each score with the interval that a leaderboard gives it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

from ge2ae.compat.distributed import dist_timeout, join_process_group

from mmengine import Config

from ge2ae.config.task_options import recipes_of_runs
from ge2ae.data.new_data import WHOLE
from ge2ae.data.options import LISTED_SPLITS, as_given, dataset_name, options_of_runs
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.inference.legacy import model_without_file
from ge2ae.leaderboard.board import Board, board_of_tests
from ge2ae.leaderboard.load import Run
from ge2ae.records.result import MODEL_NAME, RECORD_NAME, Record, read_record
from ge2ae.runs import run, series
from ge2ae.runs.folder import RunFolder
from ge2ae.runs.model_file import read_model
from ge2ae.runs.plan import mode_of
from ge2ae.runs.testing.data import Request
from ge2ae.runs.testing.finished import plan_finished
from ge2ae.runs.testing.recipes import plan_checkpoint, plan_classifier
from ge2ae.runs.testing.scoring import Scoring
from ge2ae.tasks import find_task
from ge2ae.utils.errors import CheckpointError, ConfigError
from ge2ae.utils.launcher import Launcher
from ge2ae.utils.storage import fingerprint

#: The folder within a run's that holds its tests.
TESTS = "test"


class Test(NamedTuple):
    """The record of a test, and the folder that holds it."""

    record: Record
    folder: Path


def test_run(
    folder: Path, request: Request, out: Path | None, overrides: Mapping[str, Any], launcher: Launcher = "none"
) -> Iterator[Test]:
    """Score the model of a finished run on each split that is asked for.

    Args:
        folder: The run's folder.
        request: The data.
        out: The folder to write to. By default, each dataset has its own within the run's.
        overrides: The config keys that the user has set.
        launcher: How the ranks were started, as mmengine names it.
    """
    record = finished_record(folder)
    stored = read_model(folder) if (folder / MODEL_NAME).is_file() else model_without_file(folder, record)
    join_process_group(launcher, dist_timeout(stored.config))
    requests = [replace(request, options=options) for options in options_of_runs(request.options)[0]]
    scorings = [plan_finished(folder, record, stored, each, overrides) for each in requests]
    return _test_each(scorings, lambda scoring: out or _default_folder(folder, scoring), launcher)


def test_recipe(
    recipe: Config, checkpoint: Path | None, request: Request, out: Path | None, beside: Path, launcher: Launcher
) -> Iterator[Test]:
    """Score a checkpoint, or else the encoder's own classifier. A probe's recipe is fitted and then scored.

    Args:
        recipe: The recipe, which names the encoder and the data.
        checkpoint: The weights.
        request: What the user has said of that data.
        out: The folder to write to. By default, each dataset has its own within `beside`.
        beside: The checkpoint's folder, or one that is named for the recipe.
        launcher: How the ranks were started, as mmengine names it.
    """
    task = find_task(recipe.task)
    if not task.metrics:
        raise ConfigError(f"{task.kind} has no score. Try its encoder with `ge2ae benchmark`.")
    if mode_of(task, recipe) == "probe":
        folder = _beside_training(out or beside / TESTS)
        return map(Test._make, series.test(series.plan_runs(recipe), folder, checkpoint, launcher))

    scorings = []
    for each in recipes_of_runs(recipe)[0]:
        listed = each.data_options.get(LISTED_SPLITS) and "eval_split" in request.options
        split = {name: each.data_options[name] for name in ("eval_split", LISTED_SPLITS)} if listed else {}
        given = {name: value for name, value in request.options.items() if name in each.data_options}
        asked = replace(request, options=given | split)
        scorings.append(plan_checkpoint(each, checkpoint, asked) if checkpoint else plan_classifier(each, asked))

    def folder_of(scoring: Scoring) -> Path:
        return _default_folder(beside, scoring) if request.root else beside / TESTS

    return _test_each(scorings, lambda scoring: out or folder_of(scoring), launcher)


def finished_record(folder: Path) -> Record:
    """Read the record of a run that has a model to score, and refuse any other folder."""
    if not (folder / RECORD_NAME).is_file():
        raise CheckpointError(f"{folder} has no {RECORD_NAME}. Give the folder of a finished run.")
    record = read_record(folder / RECORD_NAME)
    if not find_task(record.task).metrics:
        raise CheckpointError(f"{folder} is a pre-training run, which has no score. Try it with `ge2ae benchmark`.")
    if record.mode != "train":
        raise CheckpointError(f"{folder} holds a {record.mode}, which keeps no model. Give the folder of a run.")
    return record


def board_of(tests: Iterable[Test]) -> Board:
    """Return the tables of some tests, as a leaderboard has them."""
    return board_of_tests(Run(record, folder) for record, folder in tests)


def describe(test: Test) -> list[str]:
    """Say what was scored, and give a line to each score with its 95% interval."""
    record = test.record
    data = record.dataset
    split = "" if data.eval_split == WHOLE else f" of the split {data.eval_split!r}"
    groups = f" in {data.groups} groups" if data.groups not in (None, data.eval_size) else ""
    seen = sum(astuple(record.tested.left_out)) if record.tested and record.tested.left_out else 0
    left_out = f", and {seen} left out as not new" if seen else ""
    task = record.task + (f" ({record.protocol.shots} of each class)" if record.protocol.shots else "")
    lines = [f"{task} of {record.encoder.name} on {data.name}: {data.eval_size} images{split}{groups}{left_out}"]
    for table in board_of([test]).tables:
        (entry,) = table.scored
        width = max(map(len, table.metrics))
        for metric in table.metrics:
            number = table.number_format(metric)
            interval = table.interval(entry, metric)
            bounds = f"95% interval {interval.low:{number}} to {interval.high:{number}}" if interval else "no interval"
            lines.append(f"{metric:{width}}  {entry.scores[metric].mean:>6{number}}  ({bounds})")
        reasons = [entry.per_image.warning, table.no_interval(table.metrics[0])]
        if data.groups == 1:
            reasons.append("the images are one group, which shows nothing of how groups differ.")
        lines += [f"No interval: {reason}" for reason in dict.fromkeys(reasons) if reason]
    return lines


def _test_each(scorings: list[Scoring], folder_of: Callable[[Scoring], Path], launcher: Launcher) -> Iterator[Test]:
    """Run the tests of a list of splits. Each further one has a folder within that of the first."""
    first = _beside_training(folder_of(scorings[0]))
    for scoring in scorings:
        split = as_given(scoring.plan.dataset.options.eval_split or "")
        folder = first if scoring is scorings[0] else first / series.folder_name([f"split {split}"])
        yield Test(run.test(scoring, folder, launcher), folder)


def _beside_training(folder: Path) -> Path:
    return folder / TESTS if run_on_rank_zero(RunFolder(folder).holds_training) else folder


def _default_folder(beside: Path, scoring: Scoring) -> Path:
    """Return `test/` for the run's own data. Other data has a folder within that, which no other images get."""
    if scoring.is_on_own_data:
        return beside / TESTS
    dataset = scoring.plan.dataset
    name = re.sub(r"[^\w.+-]", "_", dataset_name(dataset.root))[:100]
    options = scoring.plan.config.to_dict()["data_options"]
    return beside / TESTS / f"{name}_{fingerprint([dataset.digest, options])[:8]}"
