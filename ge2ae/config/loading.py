"""Loading, overriding and writing configs."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import ge2ae.plugin  # noqa: F401

from mmengine import Config
from mmengine.utils import import_modules_from_strings

from ge2ae.config import placeholders
from ge2ae.config.files import read_config
from ge2ae.config.keys import recipes_reading_key
from ge2ae.config.preflight import check_override
from ge2ae.config.protocol import ADJUSTED
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import log
from ge2ae.utils.storage import write_text

HEADER = f"""\
# The resolved config of this run. `tools/dist_train.sh config.py N --work-dir NEW` repeats it on N devices.
# The keys in `{placeholders.FILLED}` and `{ADJUSTED}` are worked out again then; to change one, take it off its list.
"""
#: The overrides that name modules to import.
IMPORT_KEYS = ("custom_imports", "custom_imports.imports")
MODULE_NAME = re.compile(r"[\w-]+(\.[\w-]+)*(?<!\.py)")


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a file, or a shipped config by its path in `mm_configs/`. A resolved one is a recipe again."""
    cfg = read_config(name)
    override([cfg], overrides or {})
    return cfg


def override(recipes: Sequence[Config], overrides: Mapping[str, Any]) -> None:
    """Set each key in every recipe that reads it, so that an epoch count passes a kNN task by, and say so."""
    overrides = dict(overrides)
    for key in IMPORT_KEYS:  # First, since other keys may name what these register.
        if key in overrides:
            _add_imports(recipes, overrides.pop(key))
    for key, value in overrides.items():
        if all("task" in recipe for recipe in recipes):  # A stock config's keys are for its own code to judge.
            check_override(key, recipes)
        chosen = recipes_reading_key(key, recipes) if len(recipes) > 1 else [True] * len(recipes)
        for recipe in compress(recipes, chosen):
            try:
                recipe.merge_from_dict({key: value})
            except (KeyError, TypeError, IndexError) as error:
                raise ConfigError(f"--cfg-options {key} does not fit the config: {error}") from error
        if not all(chosen):
            readers = _task_names(compress(recipes, chosen))
            others = _task_names(compress(recipes, [not is_chosen for is_chosen in chosen]))
            log(f"--cfg-options {key} is set for {readers}, and not for {others}.")


def _add_imports(recipes: Sequence[Config], value: object) -> None:
    """Add modules to each recipe's `custom_imports`, and import them. Its own stay, since its components need them."""
    options = dict(value) if isinstance(value, Mapping) else {"imports": value}
    added = imported_names({"custom_imports": options})
    for recipe in recipes:
        names = list(dict.fromkeys([*imported_names(recipe), *added]))
        recipe.custom_imports = {**(recipe.get("custom_imports") or {}), **options, "imports": names}
        _import_modules(recipe)


def imported_names(config: Mapping[str, Any]) -> list[str]:
    """List the modules in a config's `custom_imports`."""
    given = (config.get("custom_imports") or {}).get("imports") or []
    names = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) and MODULE_NAME.fullmatch(name) for name in names):
        raise ConfigError(
            f"custom_imports has {given!r}. Name modules as Python imports them, as in "
            "--cfg-options custom_imports.imports=[idea]"
        )
    return names


def _import_modules(config: Config) -> None:
    may_fail = (config.get("custom_imports") or {}).get("allow_failed_imports", False)
    for name in imported_names(config):
        try:
            import_modules_from_strings(name, may_fail)
        except Exception as error:  # It is the user's code, and may raise anything.
            raise ConfigError(
                f"{name} is in custom_imports, and importing it raises {error.__context__ or error!r}. "
                "If Python does not find it, add its folder to PYTHONPATH."
            ) from error


def _task_names(recipes: Iterable[Config]) -> str:
    return ", ".join(dict.fromkeys(recipe.task for recipe in recipes))


def as_literal(config: Config) -> str:
    """Return a config as a Python literal, for another process or a later one. JSON would lose its tuples."""
    text = repr(config.to_dict())
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError) as error:
        raise ConfigError(f"A {config.task} config holds a Python object. Give only plain values.") from error
    return text


def from_literal(text: str) -> Config:
    """Read what `as_literal` wrote, and import the config's `custom_imports`."""
    config = Config(ast.literal_eval(text))
    _import_modules(config)
    return config


def write_config(cfg: Config, path: Path) -> None:
    """Write a config as Python. A resolved one gets a header that says how to repeat its run."""
    header = HEADER if placeholders.FILLED in cfg else ""
    text = Config(cfg.to_dict(), format_python_code=False).pretty_text  # yapf would take longer than a cached probe.
    write_text(path, header + re.sub(r"^(\w+)=", r"\1 = ", text, flags=re.MULTILINE) + "\n")
