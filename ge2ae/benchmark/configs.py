"""Finding, reading and writing configs."""

import inspect
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import compress
from pathlib import Path
from typing import Any

import ge2ae.plugin  # noqa: F401

from mmengine import Config
from mmengine.runner import Runner

from ge2ae.benchmark import placeholders
from ge2ae.benchmark.keywords import takes
from ge2ae.benchmark.protocol import ADJUSTED, INPUTS, OPERATIONAL_SECTIONS
from ge2ae.benchmark.tasks import PRETRAIN
from ge2ae.console import say
from ge2ae.errors import UserError, some_of
from ge2ae.shipped import find_file, shipped_configs
from ge2ae.storage import write_text

HEADER = f"""\
# The resolved config of this run. `tools/dist_train.sh config.py N --work-dir NEW` repeats it on N devices.
# The keys in `{placeholders.FILLED}` and `{ADJUSTED}` are worked out again then; to change one, take it off its list.
"""
#: The top-level keys that we or mmengine's runner read, whether a recipe has them or not.
OPTIONAL_KEYS = (
    *INPUTS,
    *OPERATIONAL_SECTIONS,
    *inspect.signature(Runner.__init__).parameters,
    *("find_unused_parameters", "model_wrapper_cfg", "sync_bn", "compile", "activation_checkpointing"),
    *("efficient_conv_bn_eval", "effective_batch_size", "eval_crop_ratio", "min_batch_norm_images"),
    *("protocol_name", "keep_classifier", "by_size"),
)


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a file, or a shipped config by its path in `mm_configs/`. A resolved one is a recipe again."""
    if (path := find_file(name)) is None:
        raise UserError(f"The config {name} does not exist. Those that ship are in {shipped_configs()}.")
    try:
        content = Config.fromfile(path).to_dict()
        placeholders.assign(content, content.pop(placeholders.FILLED, {}))
        placeholders.remove(content, content.pop(ADJUSTED, []))
    except Exception as error:  # A config is the user's Python, and may raise anything.
        raise UserError(f"The config {path} cannot be read: {error!r}.") from error
    if "model" not in content:
        raise UserError(f"The config {path} defines no model. Give a whole config, not a base of one.")
    cfg = Config(content)
    override([cfg], overrides or {})
    return cfg


def override(recipes: Sequence[Config], overrides: Mapping[str, Any]) -> None:
    """Set each key in every recipe that reads it, so that an epoch count passes a kNN task by, and say so."""
    for key, value in overrides.items():
        if all("task" in recipe for recipe in recipes):  # A stock config's keys are for its own code to judge.
            _check_is_read(key, recipes)
        chosen = _readers(key, recipes) if len(recipes) > 1 else [True] * len(recipes)
        for recipe in compress(recipes, chosen):
            try:
                recipe.merge_from_dict({key: value})
            except (KeyError, TypeError, IndexError) as error:
                raise UserError(f"--cfg-options {key} does not fit the config: {error}") from error
        if not all(chosen):
            tasks = [
                dict.fromkeys(r.task for r, c in zip(recipes, chosen, strict=True) if c is on) for on in (True, False)
            ]
            say(f"--cfg-options {key} is set for {', '.join(tasks[0])}, and not for {', '.join(tasks[1])}.")


def _readers(key: str, recipes: Sequence[Config]) -> list[bool]:
    """Where no signature tells, those that state the most of the key. Pre-training always goes by that."""
    stated = [_words_present(recipe, key.split(".")) for recipe in recipes]
    fullest = [count == max(stated) for count in stated]
    verdicts = [
        count > key.count(".") or (None if recipe.task == PRETRAIN else takes(recipe, key))
        for recipe, count in zip(recipes, stated, strict=True)
    ]
    if not any(verdicts):  # The mistake, if it is one, is named where it lands.
        return fullest
    return [most if verdict is None else verdict for verdict, most in zip(verdicts, fullest, strict=True)]


def _check_is_read(key: str, recipes: Sequence[Config]) -> None:
    """mmengine ignores a top-level key that it does not know, so `epochs=3` would train for the whole schedule."""
    top, known = key.partition(".")[0], {*OPTIONAL_KEYS, *(name for recipe in recipes for name in recipe)}
    if top in known:
        return
    paths = dict.fromkeys(path for recipe in recipes for path, _ in placeholders.leaves(recipe.to_dict()))
    alike = [path for path in paths if path.endswith((f".{key}", f"_{key}"))] or get_close_matches(key, paths)
    cure = f"Did you mean {some_of(alike, 3)}?" if alike else "docs/recipes.md lists the usual ones."
    raise UserError(f"Nothing reads the config key {key!r}. {cure}")


def _words_present(node: Any, words: list[str]) -> int:
    children = dict(node.items()) if hasattr(node, "items") else {}
    if isinstance(node, list):
        children = {str(index): child for index, child in enumerate(node)}
    return 1 + _words_present(children[words[0]], words[1:]) if words and words[0] in children else 0


def write_config(cfg: Config, path: Path) -> None:
    write_text(path, HEADER * (placeholders.FILLED in cfg) + cfg.pretty_text)
