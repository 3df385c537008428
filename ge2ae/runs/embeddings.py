"""Embeds the images of a finished run's dataset with its encoder, through the feature cache."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from ge2ae.config.files import parse_resolved
from ge2ae.config.loading import load_config
from ge2ae.evaluation.probe import SharedFeatures
from ge2ae.records.result import CONFIG_NAME, LayerChoice
from ge2ae.runs.plan import Plan
from ge2ae.runs.planning import plan_run
from ge2ae.runs.run import build_runner
from ge2ae.tasks.builtin import KNN
from ge2ae.utils.errors import UserError

#: The keys of a run's config that say which images its encoder sees, and how.
INPUT_KEYS = ("encoder", "data_root", "data_options", "image_size", "resize", "precision")


def inputs_of_run(folder: Path) -> dict[str, Any]:
    """Read which encoder and data a run had, without running its config."""
    path = folder / CONFIG_NAME
    config = parse_resolved(path.read_text("utf-8", errors="replace")) if path.is_file() else {}
    if not (config.get("encoder") and config.get("data_root")):
        raise UserError(f"{folder} has no {CONFIG_NAME} that names its encoder and its data.")
    return {key: config[key] for key in INPUT_KEYS if key in config}


def plan_embedding(inputs: dict[str, Any]) -> Plan:
    """Open that encoder and read that data as they are now. The quick recipes share this plan's embeddings."""
    return plan_run(load_config(KNN.preset("quick"), inputs))


def embed_dataset(plan: Plan, cache: Path | None, layer: LayerChoice | None) -> tuple[Tensor, Tensor]:
    """Return the embeddings (N, C) of the dataset's `samples`, and whether each of those (N,) could be read.

    Args:
        plan: What `plan_embedding` gave.
        cache: The feature cache of a benchmark, if there is one.
        layer: The run's choice, for an encoder with `layer=best`.
    """
    with TemporaryDirectory() as scratch:
        runner = build_runner(plan.config, Path(scratch), "none", False, True, None, plan.inputs)
        loop = runner.val_loop
        loop.shared = SharedFeatures(cache or Path(scratch))
        loop.model_key = plan.feature_key
        if layer:
            loop.layers.take(layer)
        with runner.running():
            return loop.embed_all()
