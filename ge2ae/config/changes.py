"""How a recipe differs from the shipped one whose name it bears, wherever the change was made."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config.loading import load_config
from ge2ae.config.paths import shipped_configs
from ge2ae.config.protocol import DIVISION, USER_CODE, WEIGHS_AS_FIRST, protocol_of
from ge2ae.config.sweep import with_sweep
from ge2ae.config.task_options import SHOTS
from ge2ae.tasks import Task


def recipe_changes(protocol: dict[str, Any], task: Task) -> list[str]:
    """List the differences from the nearest shipped recipe of that task and name, but for data options and `shots`."""
    not_of_recipe = ("data_options.", DIVISION, USER_CODE, WEIGHS_AS_FIRST)
    own = {key: value for key, value in protocol.items() if not key.startswith(not_of_recipe)}
    grid = own.get("swept_rates") or own.get("model.head.l2")
    nearest: list[str] = []
    for recipe in _shipped_recipes(task, own.get("protocol_name")):
        shipped = protocol_of(recipe.to_dict())
        if isinstance(grid, list) and grid != shipped.get("model.head.l2"):
            shipped = protocol_of(with_sweep(recipe, len(grid)).to_dict())
        changes = [f"{key}={value}" for key, value in own.items() if value != shipped.get(key) and key != SHOTS]
        changes += [f"no {key}" for key in shipped if key not in own and not _is_replaced(key, own)]
        if not changes:
            return []
        if not nearest or len(changes) < len(nearest):
            nearest = changes
    return nearest


def _is_replaced(key: str, own: dict[str, Any]) -> bool:
    """Tell whether a key above or below `key` takes its place, as `model.train_cfg=None` does for its augments."""
    return any(key.startswith(f"{other}.") or other.startswith(f"{key}.") for other in own)


def _shipped_recipes(task: Task, name: object) -> Iterator[Config]:
    """Yield the task's recipes of this protocol name. The preset is first, so an unchanged one reads no other file."""
    root = shipped_configs()
    presets = {key: Path(path) for key, path in task.presets.items()}
    paths = [root / path for key, path in presets.items() if key == name]
    folder = "demo" if name == "demo" else next(iter(presets.values()), Path(task.kind)).parts[0]
    if not Path(folder).is_absolute():  # Only the presets of a plug-in are known.
        paths += sorted((root / folder).rglob("*.py"))
    for recipe in map(_load_once, paths):
        if recipe.get("task") == task.kind and recipe.get("protocol_name") == name:
            yield recipe


@cache
def _load_once(path: Path) -> Config:
    return load_config(path)
