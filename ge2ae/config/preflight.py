"""Refuses the mistakes in a config that need no model, before the slow import of torch and OpenMMLab.

Planning makes the same checks again, for those who call it themselves.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config.files import read_config
from ge2ae.config.paths import find_file
from ge2ae.config.placeholders import leaves
from ge2ae.config.protocol import INPUTS, OPERATIONAL_SECTIONS
from ge2ae.data.options import check_data
from ge2ae.encoders.spec import check_exists
from ge2ae.engine.options import CacheLimits, OnlineEvalOptions, check_operational
from ge2ae.utils.errors import ConfigError, UserError, format_list

#: The arguments of mmengine's runner that are no operational section. A test holds them to its signature.
RUNNER_KEYS = (
    "train_dataloader",
    "train_cfg",
    "val_dataloader",
    "val_cfg",
    "test_dataloader",
    "test_cfg",
    "model",
    "auto_scale_lr",
    "optim_wrapper",
    "param_scheduler",
    "val_evaluator",
    "test_evaluator",
    "custom_hooks",
    "data_preprocessor",
    "load_from",
    "default_scope",
    "experiment_name",
    "cfg",
)
#: The top-level keys that we or mmengine's runner read, whether a recipe has them or not.
OPTIONAL_KEYS = (
    *INPUTS,
    *OPERATIONAL_SECTIONS,
    *RUNNER_KEYS,
    "find_unused_parameters",
    "model_wrapper_cfg",
    "sync_bn",
    "compile",
    "activation_checkpointing",
    "efficient_conv_bn_eval",
    "effective_batch_size",
    "eval_crop_ratio",
    "min_batch_norm_images",
    "protocol_name",
    "keep_classifier",
    "keep_empty",
    "full_decoding",
    "by_size",
    "vit",
)


def check_run(config: str | Path, overrides: Mapping[str, Any]) -> None:
    """Check one run's overrides, data and encoder. `overrides` include the config keys that flags stand for."""
    check_overrides([config], overrides)
    if overrides.get("data_root"):
        check_data(str(overrides["data_root"]), overrides.get("data_options") or {})
    if overrides.get("encoder"):
        check_exists(str(overrides["encoder"]))


def check_overrides(configs: Sequence[str | Path], overrides: Mapping[str, Any]) -> None:
    """Refuse an override that none of the configs reads, or that gives an operational section a bad value."""
    recipes = [_without_imports(name) for name in dict.fromkeys(configs)]
    if all(recipe and "task" in recipe for recipe in recipes):  # A stock config's keys are for its own code to judge.
        for key in overrides:
            check_override(key, list(filter(None, recipes)))
    sections = ("log_to", OnlineEvalOptions.key, CacheLimits.key)
    operational = Config()
    with suppress(KeyError, TypeError):  # Planning names a key that does not fit.
        operational.merge_from_dict({key: value for key, value in overrides.items() if key.split(".")[0] in sections})
    check_operational(operational)


def _without_imports(name: str | Path) -> Config | None:
    """Read a config without its `custom_imports`, or return `None` if it may need what they bring."""
    try:
        return read_config(name, with_imports=False)
    except UserError:
        if find_file(name) is None:
            raise
        return None


def check_override(key: str, recipes: Sequence[Config]) -> None:
    """Refuse an override such as `epochs=3`, whose top-level key nothing reads and no recipe has."""
    if key.partition(".")[0] not in {*OPTIONAL_KEYS, *(name for recipe in recipes for name in recipe)}:
        paths = dict.fromkeys(path for recipe in recipes for path, _ in leaves(recipe.to_dict()))
        cure = suggest_key(key, paths) or "docs/reference/configs.md lists the usual ones."
        raise ConfigError(f"Nothing reads the config key {key!r}. {cure}")


def suggest_key(key: str, known: Collection[str], prefix: str = "") -> str:
    """Return a sentence with the known keys that may have been meant, or nothing."""
    alike = [name for name in known if name.endswith((f".{key}", f"_{key}"))]
    alike = alike or get_close_matches(key, known, n=1 if prefix else 3)
    return f"Did you mean {format_list((prefix + name for name in alike), 3)}?" if alike else ""
