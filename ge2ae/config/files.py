"""Finds a config's file and reads it. Nothing here imports torch."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.config.paths import find_file, shipped_configs
from ge2ae.config.protocol import ADJUSTED, DEFAULTED
from ge2ae.data.options import with_splits_as_given
from ge2ae.utils.errors import ConfigError

#: A config names shipped ones to build on under this key, since it cannot know where they are installed.
SHIPPED_BASE = "ge2ae_base"


def read_config(name: str | Path, with_imports: bool = True) -> Config:
    """Read a config as a recipe. With `with_imports`, the modules in its `custom_imports` are imported."""
    path = find_file(name)
    if path is None:
        raise ConfigError(f"The config {name} does not exist. Those that ship are in {shipped_configs()}.")
    try:
        own = Config.fromfile(path, import_custom_modules=with_imports).to_dict()
        content = _on_shipped_bases(own, with_imports)
        if placeholders.FILLED in content and content.get("data_options"):
            content["data_options"] = with_splits_as_given(content["data_options"])
        content = unresolve(content)
    except Exception as error:  # A config is the user's Python, and may raise anything.
        raise ConfigError(f"The config {path} cannot be read: {error!r}.") from error
    if "model" not in content:
        raise ConfigError(f"The config {path} defines no model. Give a whole config, not a base of one.")
    content.pop(DEFAULTED, None)  # In a file that the user gives, those values are asked for.
    return Config(content)


def unresolve(content: dict[str, Any]) -> dict[str, Any]:
    """Turn a resolved config back into its recipe, in place."""
    placeholders.assign(content, content.pop(placeholders.FILLED, {}))
    placeholders.remove(content, content.pop(ADJUSTED, []))
    return content


def parse_resolved(text: str) -> dict[str, Any]:
    """Parse a config as mmengine writes it, without running it, since a checkpoint may be anyone's.

    A top-level key whose value is not plain is left out, and text that is no Python gives nothing.
    """
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError, TypeError):
        return {}
    content = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=key)], value=value):
                with suppress(ValueError, TypeError):
                    content[key] = _plain_value(value)
    return content


def _plain_value(node: ast.expr) -> Any:
    """Evaluate a literal in which dictionaries may be written as `dict(...)`."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=arguments, keywords=keywords):
            return dict(*map(_plain_value, arguments), **{str(each.arg): _plain_value(each.value) for each in keywords})
        case ast.Dict(keys=keys, values=values):
            return {key and _plain_value(key): _plain_value(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(elts=items):
            return list(map(_plain_value, items))
        case ast.Tuple(elts=items):
            return tuple(map(_plain_value, items))
    return ast.literal_eval(node)


def _on_shipped_bases(content: dict[str, Any], with_imports: bool) -> dict[str, Any]:
    names = content.pop(SHIPPED_BASE, None)
    if not names:
        return content
    if isinstance(names, str):
        names = [names]
    merged = Config()
    for name in names:
        base = Config.fromfile(shipped_configs() / name, import_custom_modules=with_imports)
        merged.merge_from_dict(base.to_dict())
    merged.merge_from_dict(content)
    return merged.to_dict()
