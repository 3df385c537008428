"""Finds tasks, layouts, importers and pre-training methods: ours in their packages, and others' by entry points.

Either kind of module adds one by defining `TASK`, `LAYOUT`, `read_checkpoint` or `METHOD`. `TASKS` lists several tasks.
A plug-in's `CATALOGUE` is the path of a TOML file of datasets.
"""

import importlib
import pkgutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from ge2ae.utils.errors import UserError
from ge2ae.utils.logging import warn

GROUP = "ge2ae.plugins"

Found = TypeVar("Found")


@dataclass
class Plugin:
    """An installed plug-in.

    Attributes:
        name: The name of its entry point.
        target: The module that the entry point names.
        distribution: The package that installed it.
        version: That package's version.
        module: The module, once it is imported.
        problem: Why it, or a part of it, is left out.
    """

    name: str
    target: str
    distribution: str
    version: str
    module: ModuleType | None = None
    problem: str | None = None

    def __str__(self) -> str:
        return f"{self.name!r} ({self.target}, from {self.distribution} {self.version})"

    @cached_property
    def release(self) -> str:
        """The version with a checksum of the code, since an author may edit one and not the other."""
        top = sys.modules[self.target.partition(".")[0]]
        files = [path for folder in getattr(top, "__path__", ()) for path in sorted(Path(folder).rglob("*.py"))]
        files = files or [Path(str(top.__file__))]
        code = b"".join(path.read_bytes() for path in files if path.is_file())
        return f"{self.version} (code {zlib.crc32(code):08x})"

    def report(self, problem: str) -> None:
        """Record why the plug-in is left out, and warn of it once."""
        if problem != self.problem:
            warn(f"Warning: the plug-in {self} is left out, since {problem}.")
        self.problem = problem


def plugins() -> list[Plugin]:
    """Return all plug-ins, each imported once. One that asks for a task during its import sees those before it."""
    installed, waiting = _installed()
    while waiting:
        plugin = waiting.pop(0)
        try:
            plugin.module = importlib.import_module(plugin.target)
        except (Exception, SystemExit) as error:  # It is other people's code, and may raise anything.
            plugin.report(f"importing it raised {error!r}")
    return installed


def plugin_releases() -> dict[str, str]:
    """Return the release of each working plug-in by its package, as a run records them."""
    return {plugin.distribution: plugin.release for plugin in plugins() if plugin.module}


def plugins_of_task(task: object) -> list[Plugin]:
    """Return the plug-ins that declare this task, which are none for a built-in one."""
    return [plugin for plugin in plugins() if any(each is task for each in _declared(plugin.module, "TASK", "TASKS"))]


def broken_plugins() -> str:
    """Return a sentence for each broken plug-in, to end a message about something that it might have supplied."""
    return "".join(f" The plug-in {each} is left out, since {each.problem}." for each in plugins() if each.problem)


def builtin_extensions(package: str, attribute: str, list_attribute: str | None = None) -> list[object]:
    """Import each module of `package`, and return what they define as `attribute` or list in `list_attribute`."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    modules = [importlib.import_module(module.name) for module in found]
    return [each for module in modules for each in _declared(module, attribute, list_attribute)]


def collect(
    package: str,
    attribute: str,
    kind: type[Found],
    name: Callable[[Found], object] = id,
    list_attribute: str | None = None,
) -> list[Found]:
    """Return the built-in extensions of one kind, and then those of the plug-ins.

    Args:
        package: The package whose modules define the built-in ones.
        attribute: The name under which a module defines one.
        kind: The class that each must have.
        name: Gives an extension's name. No plug-in replaces one of the same name, which would change scores unseen.
        list_attribute: The name under which a module lists several.
    """
    found = {
        name(each): each for each in builtin_extensions(package, attribute, list_attribute) if isinstance(each, kind)
    }
    for plugin in plugins():
        for added in _declared(plugin.module, attribute, list_attribute):
            if not isinstance(added, kind):
                plugin.report(f"its {attribute} is no {kind.__name__}")
            elif found.setdefault(name(added), added) is not added:
                plugin.report(f"the name {name(added)!r} of its {attribute} is taken")
    return list(found.values())


def _declared(module: ModuleType | None, attribute: str, list_attribute: str | None) -> list[object]:
    """Return the module's `attribute`, if it has one, and the items of its `list_attribute`."""
    single = getattr(module, attribute, None)
    listed = getattr(module, list_attribute, []) if list_attribute else []
    if not isinstance(listed, list | tuple):
        listed = [listed]
    return [each for each in (single, *listed) if each is not None]


@contextmanager
def skip_if_broken(extension: object, attribute: str) -> Iterator[None]:
    """Turn a crash of a plug-in's layout or importer into a warning.

    Each is tried on everyone's files, so its crash must not keep ours from them.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        owner = next((each for each in plugins() if getattr(each.module, attribute, None) is extension), None)
        if owner is None:
            raise
        owner.report(f"its {attribute} raised {error!r}")


@cache
def _installed() -> tuple[list[Plugin], list[Plugin]]:
    """Return all plug-ins, and the queue of those that are yet to be imported."""
    found = [
        Plugin(entry.name, entry.value.partition(":")[0], entry.dist.name, entry.dist.version)
        for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name)
        if entry.dist
    ]
    return found, list(found)
