"""The recipe behind `ge2ae pretrain`, for a folder of any size and an encoder of any size."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from mmengine import Config
from mmengine.dist import get_world_size

from ge2ae.config import placeholders
from ge2ae.config.loading import load_config, override
from ge2ae.config.protocol import DEFAULTED
from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset
from ge2ae.data.label_kinds import UNLABELLED
from ge2ae.encoders.stored import DECODERS, StoredEncoder
from ge2ae.engine.inputs import open_on_all_ranks
from ge2ae.models.architecture import named_architecture
from ge2ae.runs.named_data import Pins, pin_data
from ge2ae.runs.plan import Plan
from ge2ae.runs.planning import plan_run
from ge2ae.tasks import PRETRAIN
from ge2ae.tasks.builtin import METHOD
from ge2ae.tasks.methods import Method
from ge2ae.utils.errors import ConfigError

SIZE_KEYS = ("model.backbone.arch", "model.backbone.patch_size")
RATE = "optim_wrapper.optimizer.lr"
BASE_BATCH = "auto_scale_lr.base_batch_size"

PAPER_PEAK = 2.4e-3
PAPER_BATCH = 4096
PAPER_WIDTH = 768


def peak_rate(batch_size: int, width: int) -> float:
    """Return the paper's peak rate, lowered by the square root for a smaller batch and raised for a narrower encoder.

    Linear scaling down from 4,096 leaves a small model on a small batch almost untrained.
    """
    return PAPER_PEAK * min(math.sqrt(batch_size / PAPER_BATCH) * max(PAPER_WIDTH / width, 1), 1)


def plan_pretraining(
    flags: Mapping[str, object], cfg_options: Mapping[str, object], method: Method = METHOD, pins: Pins | None = None
) -> Plan:
    """Plan the run of `ge2ae pretrain`.

    Args:
        flags: The config keys that the command's own flags set.
        cfg_options: Further overrides, which win over `flags`.
        method: The pre-training method.
        pins: The sources to which a run that is resumed had pinned its datasets.
    """
    given = {**flags, **cfg_options}
    recipe = load_method(method, given)
    encoder = open_on_all_ranks(recipe.encoder) if recipe.get("encoder") else None
    pin_data(recipe, pins or {})
    dataset = read_dataset(UNLABELLED.name, recipe.data_root, recipe.data_options)
    fit_defaults(recipe, given, dataset, encoder, get_world_size(), method)
    return plan_run(recipe, encoder, dataset)


def load_method(method: Method, overrides: Mapping[str, object]) -> Config:
    """Load a method's config. One that builds a ViT of its own takes our keys for its size in the section `vit`."""
    recipe = load_config(method.config)
    if recipe.get("task") != PRETRAIN:
        raise ConfigError(f"The config {method.config} of the method {method.name} needs task = {PRETRAIN!r}.")
    moved = {key: key.replace("model.backbone.", "vit.") for key in SIZE_KEYS} if "vit" in recipe else {}
    override([recipe], {moved.get(key, key): value for key, value in overrides.items()})
    return recipe


def fit_defaults(
    recipe: Config,
    given: Collection[str],
    dataset: Dataset,
    encoder: StoredEncoder | None,
    devices: int,
    method: Method = METHOD,
) -> None:
    """Fit the batch, the rate and the decoders to the data and the encoder. The keys in `given` stay as they are."""
    if encoder and set(SIZE_KEYS) & set(given):
        raise ConfigError("--init brings its own architecture. Leave out --arch and --patch-size.")
    batch = recipe.effective_batch_size
    if "effective_batch_size" not in given:
        per_device = max(min(batch, len(dataset.train.samples)) // devices, 1)
        batch = per_device * devices
    if type(batch) is not int or batch < 1:
        raise ConfigError(f"effective_batch_size is {batch!r}. Give a positive whole number.")

    defaults: dict[str, object] = {"effective_batch_size": batch}
    if method.fits_learning_rate:
        defaults[BASE_BATCH] = batch
        defaults[RATE] = peak_rate(batch, _width(recipe, encoder))
    if encoder:
        defaults |= _decoder_settings(recipe, encoder)
    defaults = {key: value for key, value in defaults.items() if key not in given}
    recipe.merge_from_dict(defaults)
    recipe[DEFAULTED] = list(defaults)


def defaulted_keys(stored: dict[str, Any], encoder: StoredEncoder | None) -> list[str]:
    """Return the keys of a stored pre-training config that `fit_defaults` set, and not the user.

    A config without a list of them had a default rate if that is the one for its base batch. The first release fitted
    it before the overrides, and so perhaps to the paper's width.
    """
    if DEFAULTED in stored:
        return stored[DEFAULTED]
    found = placeholders.select(stored, [RATE, BASE_BATCH, "model.backbone.arch"])
    has_width = encoder or "vit" in stored or isinstance(found.get("model.backbone.arch"), str)
    if not (RATE in found and BASE_BATCH in found and has_width):
        return []
    rates = [peak_rate(found[BASE_BATCH], width) for width in (_width(stored, encoder), PAPER_WIDTH)]
    return [RATE, BASE_BATCH] if found[RATE] in rates else []


def _width(recipe: Mapping[str, Any], encoder: StoredEncoder | None) -> int:
    if encoder:
        return encoder.architecture.width
    sized = recipe.get("vit") or recipe["model"]["backbone"]
    return named_architecture(sized["arch"]).width


def _decoder_settings(recipe: Config, encoder: StoredEncoder) -> dict[str, object]:
    """Return the config keys of the encoder's own decoders, which continue only with their own size and target."""
    settings = {}
    for name, part in encoder.parts.items():
        if name in DECODERS and name in recipe.model:
            for key, value in part.settings.items():
                settings["model.norm_pix" if key == "norm_pix" else f"model.{name}.{key}"] = value
    return settings
