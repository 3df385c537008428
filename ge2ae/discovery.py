"""Lets a new task or data layout be one new file in its package."""

import importlib
import pkgutil
from typing import Any


def collect(package: str, attribute: str) -> list[Any]:
    """Import each module of `package`, and return `attribute` from those that define it."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    modules = [importlib.import_module(module.name) for module in found]
    return [getattr(module, attribute) for module in modules if hasattr(module, attribute)]
