"""Placeholders: a recipe says `"$width"` or `"$num_classes"` where only the encoder or the data can know the value."""

import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

from ge2ae.utils.errors import ConfigError

#: Where a resolved config lists the keys that were filled in, and their placeholders.
FILLED = "filled_placeholders"
PLACEHOLDER = re.compile(r"\$[a-z][a-z0-9_]*")


def leaves(value: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value under its dotted key, as `--cfg-options` would name it."""
    if isinstance(value, dict) and value:
        children: Any = value.items()
    elif isinstance(value, list | tuple) and any(isinstance(item, dict | list | tuple) for item in value):
        children = enumerate(value)
    else:
        yield path, list(value) if isinstance(value, tuple) else value
        return
    for key, child in children:
        yield from leaves(child, f"{path}.{key}" if path else str(key))


def find(recipe: dict[str, Any]) -> dict[str, str]:
    """Return the recipe's placeholders by their dotted keys."""
    return {key: value for key, value in leaves(recipe) if isinstance(value, str) and PLACEHOLDER.fullmatch(value)}


def values_for(placeholders: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return each placeholder's value by its dotted key. `values` has them by name, without the `$`."""
    for key, placeholder in placeholders.items():
        if placeholder[1:] not in values:
            known = ", ".join(f"${name}" for name in sorted(values))
            raise ConfigError(f"{key} is {placeholder}, which has no value in this run. These have: {known}.")
    return {key: values[placeholder[1:]] for key, placeholder in placeholders.items()}


def fill(config: dict[str, Any], values: Mapping[str, Any]) -> None:
    """Replace each placeholder by its value, in place."""
    assign(config, values_for(find(config), values))


def assign(config: MutableMapping[str, Any], values: Mapping[str, Any]) -> None:
    """Set dotted keys. Unlike mmengine's merge, this replaces a dict whole."""
    for key, value in values.items():
        node, last = _parent_and_key(config, key)
        node[last] = value


def select(config: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Return the values of those dotted keys that the config has."""
    found = {}
    for key in keys:
        with suppress(LookupError, TypeError, ValueError):
            node, last = _parent_and_key(config, key)
            found[key] = node[last]
    return found


def remove(config: dict[str, Any], keys: Iterable[str]) -> None:
    """Delete dotted keys, in place."""
    for key in keys:
        node, last = _parent_and_key(config, key)
        node.pop(last, None)


def _parent_and_key(config: Mapping[str, Any], key: str) -> tuple[Any, int | str]:
    *parents, last = key.split(".")
    node: Any = config
    for parent in parents:
        node = node[int(parent) if isinstance(node, list | tuple) else parent]
    return node, int(last) if isinstance(node, list) else last
