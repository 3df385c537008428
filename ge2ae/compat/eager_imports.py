"""Defect: mmengine, mmdet and timm import whole libraries at start-up, for components that few configs use.

Those few modules get stand-ins, which import the library when they are first used. All is registered as before.
"""

import builtins
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

#: For each module, the libraries of which it only calls, or reads attributes of, what it imports.
DEFERRED = {
    "mmengine.optim.optimizer.builder": ("transformers",),
    "mmdet.datasets.transforms.text_transformers": ("transformers",),
    "mmdet.models.dense_heads.atss_vlfusion_head": ("transformers",),
    "mmdet.models.dense_heads.paa_head": ("sklearn",),
    "mmdet.models.language_models.bert": ("transformers",),
    "mmdet.models.task_modules.tracking.interpolation": ("sklearn",),
    "mmdet.models.utils.vlfuse_helper": ("transformers",),
    "mmdet.utils.mot_error_visualize": ("matplotlib", "seaborn"),
    "timm.utils.summary": ("wandb",),
}
#: mmdet tries to import from here what transformers 5 lacks, and then goes without.
FAILING = "transformers.modeling_utils"


class Deferred:
    """Stands for the class, function or module of a dotted name."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.__module__ = name.rpartition(".")[0]  # By this, a registry's component is told from ours.

    @property
    def __wrapped__(self) -> Any:
        """The real one. Under this name, `inspect.signature` finds it too."""
        return pkgutil.resolve_name(self._name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)

    def __getattr__(self, attribute: str) -> Any:
        if attribute == "_name":  # A copy is asked for its methods before it has a name.
            raise AttributeError(attribute)
        return getattr(self.__wrapped__, attribute)


class _DeferredModule(ModuleType):
    def __getattr__(self, attribute: str) -> Deferred:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return Deferred(f"{self.__name__}.{attribute}")


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    library = name.partition(".")[0]
    deferred = DEFERRED.get((globals or {}).get("__name__", ""), ())
    if level or library not in deferred or library in sys.modules or not find_spec(library):
        return builtins.__import__(name, globals, locals, fromlist, level)
    if name == FAILING:
        raise ImportError(name)
    return _DeferredModule(name if fromlist else library)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in DEFERRED else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    """Give the modules in `DEFERRED` their stand-ins, whenever they are imported."""
    sys.meta_path.insert(0, _Finder())
