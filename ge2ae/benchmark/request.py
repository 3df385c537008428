"""The suite that `evaluate` is asked for: a file's, cut and changed by the arguments. Nothing here imports torch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from ge2ae.benchmark.cut import cut_suite
from ge2ae.benchmark.options import Preset, TaskSpec
from ge2ae.benchmark.suite import Suite, TransferStep, VersionedStep, find_suite, read_suite, split_version
from ge2ae.config.paths import shipped_configs
from ge2ae.config.protocol import protocol_of
from ge2ae.data.options import DataOptionsInput, check_dataset_names, format_value, options_for, typed_values
from ge2ae.data.sources.parse import is_named, parse_source
from ge2ae.records.job import SuitePlace
from ge2ae.tasks import find_task
from ge2ae.utils.errors import ConfigError, format_list
from ge2ae.utils.values import drop_none, to_plain


class SuiteSettings(TypedDict):
    """The arguments that replace a suite's own settings, unless they are `None`."""

    seeds: int | None
    preset: Preset | None
    sweep: int | None
    baseline: str | None
    metric: str | None
    devices: int | None


def build_suite(
    name: str | os.PathLike[str] | None,
    tasks: Sequence[TaskSpec],
    datasets: Mapping[str, str | os.PathLike[str]],
    data_options: DataOptionsInput,
    settings: SuiteSettings,
    only: str | Iterable[str] = (),
    overrides: Mapping[str, object] | None = None,
) -> Suite:
    """Read the suite of this name, or start an empty one, and apply the arguments of `evaluate` to it."""
    suite = read_suite(os.fspath(name)) if name else Suite()
    for key, dataset in datasets.items():
        if key not in suite.data or not dataset:
            known = format_list(suite.data, 30) or "none"
            raise ConfigError(f"--data takes NAME=DIR, and the suite's names are: {known}.")
        suite.data[key] = os.fspath(dataset)
    added = [TransferStep(kind=task.kind, data=task.data) for task in tasks]
    if data_options:  # Before the cut, so that one command line serves for every cut.
        check_dataset_names(map(suite.root, [*suite.steps, *added]), data_options)
    kept = cut_suite(suite, only)
    suite.tasks += added
    for step in suite.steps:
        step.data_options = typed_values(step.data_options | options_for(suite.root(step), data_options))

    preset = suite.preset
    _apply_settings(suite, drop_none(to_plain(settings)))
    override_changes = _override_changes(overrides or {})
    if suite.preset != preset or override_changes:
        for task in suite.tasks:
            task.gpu_hours = None  # It is for the suite's own recipe.
    try:
        msgspec.convert(msgspec.to_builtins(suite), Suite)
    except (msgspec.ValidationError, TypeError) as error:
        raise ConfigError(f"An argument does not fit: {error}.") from error
    if name and suite.version:
        _mark_places(suite, os.fspath(name), kept, override_changes)
    return suite


def _apply_settings(suite: Suite, given: Mapping[str, Any]) -> None:
    if given.get("sweep") == 1:
        raise ConfigError("--sweep 1 leaves nothing to choose. Give 3 or more.")
    if suite.preset == "paper" and given.get("preset") == "quick":
        for task in suite.tasks:
            task.config = None
    for key in given.keys() - {"devices"}:
        setattr(suite, key, given[key])
    for step in suite.steps:
        step.devices = given.get("devices", step.devices)
    for task in suite.tasks:
        task.seeds = given.get("seeds", task.seeds)


def _mark_places(suite: Suite, name: str, kept: Sequence[int], override_changes: Sequence[str]) -> None:
    """Give each of the file's own tasks its place in the suite. `kept` has their indices in the file."""
    written = read_suite(name)
    path = find_suite(split_version(name)[0])
    # A user's edited copy must not pass for the shipped suite.
    title = path.stem if path.resolve().is_relative_to(shipped_configs().resolve()) else path.name
    for position, index in enumerate(kept):
        task = suite.tasks[position]
        changes = [*_task_changes(suite, task, written, written.tasks[index]), *override_changes]
        place = SuitePlace(f"{title}@{suite.version}", index, len(written.tasks), tuple(changes), suite.about)
        suite.tasks[position] = VersionedStep(**msgspec.structs.asdict(task), place=place)


def _task_changes(suite: Suite, task: TransferStep, written: Suite, written_task: TransferStep) -> list[str]:
    """List what the arguments have changed of a task, in ways that can move its score."""
    changes = []
    if _recipe(suite, task) != _recipe(written, written_task):
        changes.append(f"preset={suite.preset}")
    if suite.sweep != written.sweep:
        changes.append(f"sweep={suite.sweep}")
    # A suite that asks for one seed leaves their number open.
    written_seeds = written_task.seeds or written.seeds
    if written_seeds not in (1, task.seeds or suite.seeds):
        changes.append(f"seeds={task.seeds or suite.seeds}")

    for step, written_step in [*zip(suite.pretrain, written.pretrain, strict=True), (task, written_task)]:
        root = suite.root(step)
        if root != written.candidates(written_step)[-1]:
            changes.append(f"{step.data} from {root if is_named(root) else 'a local folder'}")
        elif getattr(parse_source(root), "origin", None):
            changes.append(f"{step.data} from another catalogue")
        own = typed_values(written_step.data_options)
        changes += [f"{key}={format_value(value)}" for key, value in step.data_options.items() if value != own.get(key)]
    return changes


def _recipe(suite: Suite, task: TransferStep) -> str | Path:
    if task.config and suite.preset != "smoke":
        return task.config
    return find_task(task.kind).presets.get(suite.preset, "")


def _override_changes(overrides: Mapping[str, object]) -> list[str]:
    """List the overrides of a protocol's keys, and a reduced precision, which a recipe may rule out."""
    changed = protocol_of(dict(overrides)) if overrides else {}
    if overrides.get("precision", "fp32") != "fp32":
        changed["precision"] = overrides["precision"]
    return [f"{key}={value}" for key, value in changed.items()]
