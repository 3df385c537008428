"""Which component reads each key below the top of a config, and what to say of one that nothing reads.

mmengine would meet such a key only after the run's wait in a queue.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, LOOPS, MODELS, OPTIMIZERS, PARAM_SCHEDULERS, DefaultScope, Registry
from torch.utils.data import DataLoader

from ge2ae.config.preflight import suggest_key
from ge2ae.engine.options import check_operational
from ge2ae.evaluation.heads import FittedHead
from ge2ae.tasks import find_task
from ge2ae.utils.errors import ConfigError, format_list

LOADERS = ("train_dataloader", "val_dataloader")
#: The sections that mmengine hands whole to the constructor which their `type` names.
REGISTRIES = {
    "model": MODELS,
    "train_cfg": LOOPS,
    "optim_wrapper.optimizer": OPTIMIZERS,
    "param_scheduler": PARAM_SCHEDULERS,
    **{f"{loader}.dataset": DATASETS for loader in LOADERS},
}
#: Plain dictionaries that every recipe which trains may have.
WRAPPER_SECTIONS = ("optim_wrapper", "optim_wrapper.paramwise_cfg", "optim_wrapper.clip_grad")
#: What mmengine takes out before it calls the constructor.
BUILDER_KEYS = {"type", "convert_to_iter_based", "num_batch_per_epoch", "disable_subprocess_warning"}
#: What a constructor with `**kwargs` or a registry says. No signature could have told.
REFUSED_KEY = re.compile(
    r".*(__init__.* unexpected keyword argument '\w+'| is not in the \S+ registry|the key \"type\", but got {.*})"
)

#: A part of a config: its dotted path, its keys, and the constructor that gets them.
Component = tuple[str, dict[str, Any], Callable[..., Any]]


def check_keys(config: Config) -> None:
    """Check each component's keys against its signature."""
    check_operational(config)
    for path, node, constructor in _components(config):
        accepted = _accepted_keys(constructor)
        if accepted is not None and not node.keys() <= {*accepted, *BUILDER_KEYS}:
            unread = min(node.keys() - {*accepted, *BUILDER_KEYS})
            cure = suggest_key(unread, accepted, f"{path}.") or f"It takes: {format_list(accepted, 20)}."
            reader = node.get("type", "DataLoader")
            raise ConfigError(f"The config has {path}.{unread}, which {reader} does not take. {cure}")
        if isinstance(constructor, type) and issubclass(constructor, FittedHead):  # It checks its values, at no cost.
            with DefaultScope.overwrite_default_scope(config.default_scope):
                constructor(**{key: value for key, value in node.items() if key != "type"})


@contextmanager
def explain_unknown_keys() -> Iterator[None]:
    """Turn a constructor's refusal of a key into a `ConfigError`, for what `check_keys` cannot judge."""
    try:
        yield
    except (TypeError, KeyError) as error:
        refusal = REFUSED_KEY.match(" ".join(map(str, error.args)))
        if not refusal:
            raise
        raise ConfigError(f"The config does not fit: {refusal[0]}. Check it, and --cfg-options.") from error


def recipes_reading_key(key: str, recipes: Sequence[Config]) -> list[bool]:
    """Tell for each recipe whether an override of this dotted key is for it.

    It is if the recipe states the key, or has a component that takes it. Where no signature tells, and always in
    pre-training, it is for the recipes that state the longest part of its path.
    """
    if key == "precision":  # Every run reads it, though few recipes state it.
        return [True] * len(recipes)
    words = key.split(".")
    stated = [_words_present(recipe, words) for recipe in recipes]
    states_most = [count == max(stated) for count in stated]
    verdicts: list[bool | None] = []
    for recipe, count in zip(recipes, stated, strict=True):
        if count == len(words):
            verdicts.append(True)
        elif find_task(recipe.task).makes_encoder:
            verdicts.append(None)
        else:
            verdicts.append(_takes(recipe, key))
    if not any(verdicts):  # A misspelt key is named where it lands.
        return states_most
    return [most if verdict is None else verdict for verdict, most in zip(verdicts, states_most, strict=True)]


def _takes(config: Config, key: str) -> bool | None:
    """Tell whether a component would act on a key that the config does not state, or `None` if no signature says."""
    parent, _, name = key.rpartition(".")
    if parent in WRAPPER_SECTIONS:
        return bool(config.get("optim_wrapper"))
    for path, node, constructor in _components(config):
        if path == parent and node:
            if name in inspect.signature(constructor).parameters:
                return constructor.heeds(name, node) if hasattr(constructor, "heeds") else True
            return None if name in BUILDER_KEYS or _accepted_keys(constructor) is None else False
    return None


def _components(config: Config) -> Iterator[Component]:
    content = config.to_dict()
    for loader in LOADERS:
        yield loader, content.get(loader) or {}, DataLoader
    for path, registry in REGISTRIES.items():
        section: Any = content
        for word in path.split("."):
            section = (section or {}).get(word)
        yield from _components_in(path, section, registry, content.get("default_scope", "mmengine"))


def _components_in(path: str, node: Any, registry: Registry, scope: str) -> Iterator[Component]:
    if not isinstance(node, dict) or "_scope_" in node:
        return
    name = node.get("type")
    if isinstance(name, str):
        constructor = registry.get(name if "." in name else f"{scope}.{name}")
        if constructor:
            yield path, node, constructor
    for key, child in node.items():
        if not str(key).endswith("_cfg"):  # `norm_cfg` and its like have builders with keys of their own.
            yield from _components_in(f"{path}.{key}", child, registry, scope)


def _accepted_keys(constructor: Callable[..., object]) -> list[str] | None:
    """Return the constructor's parameters, or `None` if it takes any keyword."""
    parameters = inspect.signature(constructor).parameters
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else list(parameters)


def _words_present(node: Any, words: list[str]) -> int:
    """Count how many words of a dotted key lead into `node`."""
    children = dict(node.items()) if hasattr(node, "items") else {}
    if isinstance(node, list):
        children = {str(index): child for index, child in enumerate(node)}
    if not words or words[0] not in children:
        return 0
    return 1 + _words_present(children[words[0]], words[1:])
