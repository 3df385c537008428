"""The user's code that a recipe runs: its `custom_imports`, the plug-ins that it uses, and all that those import."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mmengine.registry import Registry, root

from ge2ae.config.loading import imported_names
from ge2ae.config.protocol import protocol_of
from ge2ae.encoders.importers.module_code import Contents
from ge2ae.tasks import Task
from ge2ae.utils.errors import ConfigError, format_list
from ge2ae.utils.plugins import plugins, plugins_of_task
from ge2ae.utils.storage import fingerprint
from ge2ae.utils.user_code import UserModule, code_fingerprint, edited_since_import, find_code, is_library, is_users

SCRIPT = "__main__"


@dataclass(frozen=True)
class MethodCode:
    """The user's code behind a recipe.

    Attributes:
        modules: The modules, by name.
        unimported: The components that only this process has registered, by the names that the recipe gives.
    """

    modules: dict[str, UserModule]
    unimported: dict[str, object]

    @classmethod
    def of(cls, recipe: Mapping[str, Any], task: Task) -> "MethodCode":
        """Find the code of a recipe whose `custom_imports` have been imported."""
        names = [*imported_names(recipe), *(plugin.target for plugin in plugins_of_task(task))]
        names += [task.behaviour.partition(":")[0]] if task.behaviour else []
        plugin_packages = {plugin.target.partition(".")[0] for plugin in plugins()}
        is_plain = all(map(is_library, names))
        unimported = {}
        for name, component in _components(recipe):
            home = component.__module__
            is_plugins = home.partition(".")[0] in plugin_packages
            if home == SCRIPT or (is_users(home) and is_plain and not is_plugins):
                unimported[name] = component
            if is_plugins or is_users(home):
                names.append(home)
        modules = find_code(names)
        edited_since_import(modules)  # It notes the code that this process has.
        return cls(modules, unimported)

    @property
    def fingerprint(self) -> str | None:
        """The fingerprint of the code, or `None` if the recipe runs none of the user's."""
        if not (self.modules or self.unimported):
            return None
        scripted = [Contents(each).fingerprint for each in self.unimported.values() if each.__module__ == SCRIPT]
        return fingerprint([code_fingerprint(self.modules), sorted(scripted)])

    def check_is_loaded(self) -> None:
        """Refuse to run in this process if it has older code than the files, since the run would pass for theirs."""
        if edited := edited_since_import(self.modules):
            raise ConfigError(
                f"{format_list(edited)} has been edited since this process imported it. Restart the notebook or script."
            )

    def check_workers_have_it(self) -> None:
        """Refuse components that a job's process would not find."""
        for name, component in self.unimported.items():
            home = component.__module__
            cure = "Put it in a file of its own, and add that" if home == SCRIPT else f"Add {home}"
            raise ConfigError(f"Only this process has registered {name}. {cure} to the config's custom_imports.")


def _components(recipe: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each class or function that is registered under a name which the protocol gives as a `type`.

    A hook or a logger that leaves the result alone is outside the protocol, so a run resumes with or without it.
    """
    protocol = protocol_of(dict(recipe))
    named = {str(value).rpartition(".")[2] for key, value in protocol.items() if key.endswith(".type")}
    waiting = [each for each in vars(root).values() if isinstance(each, Registry)]
    while waiting:
        registry = waiting.pop()
        waiting += registry.children.values()
        for name in named & registry.module_dict.keys():
            if getattr(registry.module_dict[name], "__module__", None) in sys.modules:
                yield name, registry.module_dict[name]
