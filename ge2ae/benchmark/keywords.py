"""Finds a misspelt key below the top of a config, which a run would meet only after its wait in a queue."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, LOOPS, MODELS, OPTIMIZERS, PARAM_SCHEDULERS, DefaultScope, Registry
from torch.utils.data import DataLoader

from ge2ae.errors import UserError, some_of
from ge2ae.models.probes import ProbeHead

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


def check_keywords(config: Config) -> None:
    """Only signatures are read. A constructor with `**kwargs`, or an unknown type, is left for the run to judge."""
    for path, node, constructor in _constructors(config):
        _check(path, node, constructor)
        if isinstance(constructor, type) and issubclass(constructor, ProbeHead):  # It checks its values, at no cost.
            with DefaultScope.overwrite_default_scope(config.default_scope):
                constructor(**{key: value for key, value in node.items() if key != "type"})


def takes(config: Config, key: str) -> bool | None:
    """Whether a component of `config` would act on a key that it does not state. `None` if no signature tells."""
    parent, _, name = key.rpartition(".")
    if parent in WRAPPER_SECTIONS:
        return bool(config.get("optim_wrapper"))
    for path, node, constructor in _constructors(config):
        if path == parent and node:
            parameters = inspect.signature(constructor).parameters
            if name in parameters:
                return constructor.heeds(name, node) if hasattr(constructor, "heeds") else True
            is_open = name in BUILDER_KEYS or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
            return None if is_open else False
    return None


def _constructors(config: Config) -> Iterator[tuple[str, Any, Callable[..., Any]]]:
    content = config.to_dict()
    for loader in LOADERS:
        yield loader, content.get(loader) or {}, DataLoader
    for path, registry in REGISTRIES.items():
        section: Any = content
        for word in path.split("."):
            section = (section or {}).get(word)
        yield from _components(path, section, registry, content.get("default_scope", "mmengine"))


def _components(path: str, node: Any, registry: Registry, scope: str) -> Iterator[tuple[str, Any, Callable[..., Any]]]:
    if not isinstance(node, dict) or "_scope_" in node:
        return
    if isinstance(kind := node.get("type"), str) and (
        found := registry.get(kind if "." in kind else f"{scope}.{kind}")
    ):
        yield path, node, found
    for key, child in node.items():
        if not str(key).endswith("_cfg"):  # `norm_cfg` and its like have builders with keys of their own.
            yield from _components(f"{path}.{key}", child, registry, scope)


def _check(path: str, node: Mapping[str, Any], constructor: Callable[..., Any]) -> None:
    parameters = inspect.signature(constructor).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    for key in sorted(node.keys() - parameters.keys() - BUILDER_KEYS):
        alike = [f"{path}.{name}" for name in get_close_matches(key, parameters, n=1)]
        cure = f"Did you mean {alike[0]}?" if alike else f"It takes: {some_of(parameters, 20)}."
        raise UserError(f"The config has {path}.{key}, which {node.get('type', 'DataLoader')} does not take. {cure}")
