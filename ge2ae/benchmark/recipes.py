"""The config of each step in a suite."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mmengine import Config

from ge2ae.benchmark.suite import PretrainStep, Step, Suite, TransferStep
from ge2ae.config import sweep
from ge2ae.config.loading import load_config, override
from ge2ae.config.task_options import assign_task_options, recipes_of_runs, variant_of
from ge2ae.runs.pretrain import load_method
from ge2ae.tasks import PRETRAIN, find_task
from ge2ae.tasks.methods import DEFAULT_METHOD, Method, find_method
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.values import drop_none

SMOKE_PRETRAINING = {"effective_batch_size": 8, "train_dataloader.dataset.limit": 16, "train_cfg.max_epochs": 1}


class Fit(NamedTuple):
    """One fit of a task: a recipe for each scored split, and the words that tell each from the step's other runs."""

    step: TransferStep
    recipes: list[Config]
    variants: list[list[str]]


def load_recipes(suite: Suite, overrides: Mapping[str, object]) -> tuple[list[Config], list[Config]]:
    """Return the recipes of the pre-training steps, and those of the tasks."""
    if "randomness.seed" in overrides:
        raise ConfigError("A benchmark numbers its seeds from 0. Give their count with --seeds.")
    pretrainings = [_pretraining_recipe(suite, step) for step in suite.pretrain]
    tasks = [_task_recipe(suite, step) for step in suite.tasks]
    override([*pretrainings, *tasks], overrides)
    assign_task_options([*pretrainings, *tasks])
    return [recipes_of_runs(recipe)[0][0] for recipe in pretrainings], tasks


def fits_of(suite: Suite, tasks: Sequence[Config]) -> list[Fit]:
    """Give the recipes of a suite's tasks its sweep, and expand their data options that have several values."""
    fits = []
    for step, recipe in zip(suite.tasks, tasks, strict=True):
        expanded = recipes_of_runs(sweep.with_sweep(recipe, suite.sweep) if suite.sweep else recipe)
        fits += [Fit(step, recipes, [variant_of(each, len(expanded)) for each in recipes]) for recipes in expanded]
    return fits


def method_of(step: PretrainStep) -> Method:
    return find_method(step.method or DEFAULT_METHOD)


def _pretraining_recipe(suite: Suite, step: PretrainStep) -> Config:
    overrides = step.overrides()
    if suite.preset == "smoke":
        overrides |= {**SMOKE_PRETRAINING, "protocol_name": "smoke"}
    name = step.config or str(method_of(step).config)
    recipe = load_config(name, overrides) if step.config else load_method(method_of(step), overrides)
    _check_task(recipe, name, PRETRAIN)
    return _with_data(recipe, suite, step)


def _task_recipe(suite: Suite, step: TransferStep) -> Config:
    task = find_task(step.kind)
    if not task.presets:
        raise ConfigError(f"{step.kind} is no transfer task. Put it in a [[pretrain]] table.")
    overrides = step.overrides()
    name = step.config or task.preset(suite.preset)
    recipe = load_config(name, overrides)  # A smoke run does not use it, but a fault in it should show now.
    if suite.preset == "smoke":
        name = task.preset("smoke")
        recipe = load_config(name, {key: value for key, value in overrides.items() if key == "image_size"})
    _check_task(recipe, name, step.kind)
    return _with_data(recipe, suite, step)


def _check_task(recipe: Config, name: object, kind: str) -> None:
    if recipe.get("task") != kind:
        raise ConfigError(
            f"The config {name} is for the task {recipe.get('task')}, and is used for {kind}. See its key `task`."
        )


def _with_data(recipe: Config, suite: Suite, step: Step) -> Config:
    recipe.data_root = suite.root(step)
    recipe.data_options = drop_none({**recipe.get("data_options", {}), **step.data_options})
    return recipe
