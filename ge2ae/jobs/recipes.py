"""The config of each step in a suite."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

from ge2ae.benchmark.configs import load_config, override
from ge2ae.benchmark.pretraining import CONFIG as DEFAULT_PRETRAINING
from ge2ae.benchmark.tasks import PRETRAIN, find_task
from ge2ae.errors import UserError
from ge2ae.jobs.suite import Step, Suite, Transfer

SMOKE_PRETRAINING = {"effective_batch_size": 8, "train_dataloader.dataset.limit": 16, "train_cfg.max_epochs": 1}


def load_recipes(suite: Suite, overrides: Mapping[str, Any]) -> tuple[list[Config], list[Config]]:
    """Those of the pre-training steps, and those of the tasks."""
    if "randomness.seed" in overrides:
        raise UserError("A benchmark numbers its seeds from 0. Give their count with --seeds.")
    pretrainings, tasks = ([_recipe(suite, step) for step in steps] for steps in (suite.pretrain, suite.tasks))
    override([*pretrainings, *tasks], overrides)
    return pretrainings, tasks


def _recipe(suite: Suite, step: Step) -> Config:
    kind, name, options = PRETRAIN, step.config or DEFAULT_PRETRAINING, step.overrides()
    if isinstance(step, Transfer):
        if not (presets := find_task(kind := step.kind).presets):
            raise UserError(f"{kind} is no transfer task. Put it in a [[pretrain]] table.")
        name = step.config or presets[suite.preset]
        if suite.preset == "smoke":
            load_config(name, options)  # It is not run, but a mistake in it should show now.
            name, options = presets["smoke"], {key: options[key] for key in options.keys() & {"image_size"}}
    elif suite.preset == "smoke":
        options |= {**SMOKE_PRETRAINING, "protocol_name": "smoke"}
    recipe = load_config(name, options)
    if recipe.get("task") != kind:
        raise UserError(f"The config {name} is for the task {recipe.get('task')}, and the suite uses it for {kind}.")
    recipe.data_root = str(suite.root(step))
    recipe.data_options = {**recipe.get("data_options", {}), **step.data_options}
    return recipe
