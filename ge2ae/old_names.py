"""The one table of names that a release had and that have since moved. Each still imports from where it was."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

#: From an old module, or `MODULE:NAME`, to today's. Both are within `ge2ae`. A module without an heir maps to "".
OLD_NAMES = {
    **{name: f"utils.{name}" for name in ("console", "cores", "errors", "exits", "limits", "locks", "storage")},
    "choosing": "utils.grid_search",
    "console:say": "utils.console:log",
    "discovery": "",
    "discovery:collect": "utils.plugins:built_in",
    "shipped": "recipes.shipped",
    "slurm_port": "utils.slurm_port",
    "benchmark": "",
    **{
        f"benchmark.{name}": f"recipes.{name}"
        for name in ("adjustments", "changes", "configs", "placeholders", "plan", "pretraining", "protocol", "sweep")
    },
    **{f"benchmark.{name}": f"runs.{name}" for name in ("checkpoints", "recording", "run", "stock")},
    "benchmark.configs:OPTIONAL_KEYS": "recipes.top_keys:OPTIONAL_KEYS",
    "benchmark.exhibits": "runs.visualization",
    "benchmark.exhibits:write_exhibits": "runs.visualization:write_visualizations",
    "benchmark.job_files": "records.job_files",
    "benchmark.keywords": "recipes.keys",
    "benchmark.keywords:check_keywords": "recipes.keys:check_keys",
    "benchmark.records": "records.result",
    "benchmark.run_folder": "runs.folder",
    "benchmark.tasks": "tasks",
    **{
        f"benchmark.tasks.{name}": f"tasks.{name}"
        for name in ("finetune", "knn", "linear", "mask_rcnn", "pretrain", "semantic_fpn", "upernet")
    },
    "benchmark.values": "recipes.values",
    "benchmark.weights": "encoders.parts",
    "benchmark.weights:CLASSIFIER_PREFIXES": "tasks.behaviours.classification:CLASSIFIER_PREFIXES",
    "benchmark.weights:load_classifier": "tasks.behaviours.base:Behaviour.load_head",
    **{
        f"benchmark.weights:{name}": f"old_functions:{name}"
        for name in ("encoder_layout", "own_classifier", "provenance_of", "trained_encoder")
    },
    "data.drawing:draw_prediction": "old_functions:draw_prediction",
    "data.draws": "data.seeding",
    "data.draws:Draw": "data.seeding:SeededIndex",
    "data.reading:dataset_in_use": "data.reading:read_dataset",
    "engine.mistakes": "",
    "engine.mistakes:CONFIG_MISTAKE": "recipes.keys:REFUSED_KEY",
    "engine.mistakes:explained": "old_functions:explained",
    "engine.hooks:FiniteLossHook": "engine.divergence:FiniteLossHook",
    "jobs.entrants": "jobs.encoders",
    "jobs.entrants:Entrant": "jobs.encoders:BenchmarkEncoder",
    "jobs.places": "jobs.run_index",
    "prediction.models:embed": "prediction.embedding:embed",
    "prediction.outputs": "",
    "prediction.outputs:Target": "tasks.behaviours.base:Target",
    "prediction.outputs:WRITERS": "old_functions:WRITERS",
    "prediction.outputs:write_instances": "tasks.behaviours.detection:Detection.predict",
    "prediction.outputs:write_labels": "tasks.behaviours.classification:Classification.predict",
    "prediction.outputs:write_segments": "tasks.behaviours.segmentation:Segmentation.predict",
}
PREFIX = "ge2ae."


def moved_from(module: str) -> Callable[[str], object]:
    """The `__getattr__` of a module that has lost a name or a submodule."""

    def find(name: str) -> object:
        if new := OLD_NAMES.get(f"{module.removeprefix(PREFIX)}:{name}"):
            return pkgutil.resolve_name(PREFIX + new)
        if f"{module}.{name}".removeprefix(PREFIX) in OLD_NAMES:
            return importlib.import_module(f"{module}.{name}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def install() -> None:
    """It answers for the table's modules alone. It comes first, since a checkout may keep their empty folders."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _OldModule(ModuleType):
    """Reads from and writes to the module that took its place."""

    def __getattr__(self, name: str) -> object:
        heir = self._heir()
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if name not in self._own_names() and not name.startswith("__") and hasattr(heir, name):
            return getattr(heir, name)
        return moved_from(self.__name__)(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or isinstance(value, _OldModule) or not hasattr(self._heir(), name):
            super().__setattr__(name, value)
        else:
            setattr(self._heir(), name, value)

    def __dir__(self) -> list[str]:
        return [*self._own_names(), *(dir(heir) if (heir := self._heir()) else ())]

    def _heir(self) -> ModuleType | None:
        new = OLD_NAMES[self.__name__.removeprefix(PREFIX)]
        return importlib.import_module(PREFIX + new) if new else None

    def _own_names(self) -> list[str]:
        start = f"{self.__name__.removeprefix(PREFIX)}:"
        return [old.removeprefix(start) for old in OLD_NAMES if old.startswith(start)]


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX) or name.removeprefix(PREFIX) not in OLD_NAMES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: _OldModule) -> None:
        module._heir()
