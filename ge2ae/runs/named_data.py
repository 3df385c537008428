"""The datasets that a recipe gives by name. Each is fetched, and pinned in the recipe, before anything reads it."""

from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple

from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.config.keys import check_keys
from ge2ae.config.protocol import DATA_PINS
from ge2ae.data.label_kinds import CLASSES
from ge2ae.data.options import check_data
from ge2ae.data.pipeline.fetching import fetch_on_all_ranks
from ge2ae.data.sources.parse import is_named
from ge2ae.engine.options import OnlineEvalOptions
from ge2ae.tasks import find_task
from ge2ae.utils.values import drop_none

#: The pinned source of each name.
Pins = dict[str, str]


class NamedData(NamedTuple):
    """A dataset that a recipe names under the dotted `key`."""

    key: str
    name: str
    labels: str
    options: dict[str, Any]


def named_data(recipe: Mapping[str, Any]) -> list[NamedData]:
    """List a recipe's datasets that are no folders: its own, and the one that pre-training watches."""
    task = find_task(recipe["task"])
    own_options = drop_none(recipe.get("data_options") or {})
    datasets = [NamedData("data_root", str(recipe.get("data_root")), task.labels, own_options)]
    if task.makes_encoder:
        watch = OnlineEvalOptions.of(recipe)
        datasets.append(NamedData("watch.data", str(watch.data), CLASSES.name, drop_none(watch.data_options)))
    return [each for each in datasets if is_named(each.name)]


def check_before_download(recipe: Mapping[str, Any]) -> None:
    """Refuse the mistakes in a recipe that show without its data."""
    check_keys(Config(dict(recipe)))
    for each in named_data(recipe):
        check_data(each.name, each.options, each.labels)


def pin_data(recipe: MutableMapping[str, Any], pins: Pins) -> None:
    """Fetch a recipe's named datasets, and put their pinned sources into it. Every rank must call this.

    Args:
        recipe: The recipe, which is changed in place.
        pins: The names that have been resolved already. The others are added.
    """
    datasets = named_data(recipe)
    if datasets:
        check_before_download(recipe)
    own_pins = dict(recipe.pop(DATA_PINS, None) or {})
    in_use = set()
    for key, name, _, options in datasets:
        pinned = fetch_on_all_ranks(pins.get(name, name), options)
        placeholders.assign(recipe, {key: pinned})
        in_use.add(pinned)
        if pinned != name:
            own_pins[name] = pinned
            pins[name] = pinned
    if kept := {name: pinned for name, pinned in own_pins.items() if pinned in in_use}:
        recipe[DATA_PINS] = kept


def name_as_given(config: Mapping[str, Any]) -> str:
    """Return a resolved config's `data_root` as it was before it was pinned."""
    root = config["data_root"]
    return next((name for name, pinned in (config.get(DATA_PINS) or {}).items() if pinned == root), root)
