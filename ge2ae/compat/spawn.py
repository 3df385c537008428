"""Defect: a spawned loader worker unpickles mmdet's data set, and so imports mmdet, with no repair applied."""

import importlib
import multiprocessing
from typing import Any


class _ImportsRepairs:
    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, ("ge2ae.compat",)


def inherit_repairs() -> None:
    # A child process gets a copy of `_config`, and unpickles it before its target's arguments.
    multiprocessing.current_process()._config["ge2ae"] = _ImportsRepairs()  # type: ignore[attr-defined]
