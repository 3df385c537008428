"""Fingerprints what a module holds beside its weights: the user's code, closures, hooks and plain attributes.

A trial pass shows only the branches that its images take, and only what PyTorch computes.
"""

import dis
import hashlib
import os
import random
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from ge2ae.models.architecture import is_pickle
from ge2ae.models.own_module import build_module, module_name, running_user_code
from ge2ae.utils.storage import fingerprint
from ge2ae.utils.user_code import code_fingerprint, find_code, fingerprint_of_use, is_library, is_users

#: Their state says nothing of what a module computes, and differs from process to process.
STATELESS_PACKAGES = {"logging", "threading", "_thread", "weakref", "_weakrefset", "_abc", "_io"}
#: PyTorch's own attributes of every module. Only the hooks and the children among them matter.
BOOKKEEPING = set(vars(nn.Module())) - {"_modules", "_buffers", "_forward_hooks", "_forward_pre_hooks"}
#: What Python and pickling note in a class.
CLASS_NOTES = {
    "__doc__",
    "__module__",
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "__firstlineno__",
    "__annotations__",
}
#: A login node and a cluster's nodes build the same module for different devices.
DEVICE = re.compile(r"cpu|mps|cuda(:\d+)?")
#: Deeper objects are known by their class alone, which keeps the walk within Python's recursion limit.
MAX_DEPTH = 100


def fingerprint_module(module: nn.Module, function: str) -> str:
    """Fingerprint a module that has not run yet, with the code of the `py:function` that has built it."""
    with running_user_code():
        contents = Contents(module)
        if is_pickle(function):
            return contents.fingerprint
        home = module_name(function)
        contents.note_use(home, function.rpartition(":")[2])
        installed = {} if is_users(home) or function.rpartition(":")[0].endswith(".py") else find_code([home])
        return fingerprint([contents.fingerprint, code_fingerprint(installed)])


def is_self_contained(pickled: str) -> bool:
    """Tell whether a pickled module needs no file of the user's, which another process might miss or read anew."""
    return not any(map(is_users, Contents(build_module(pickled)).used))


class Contents:
    """Describes an object and all that it refers to, alike in every process that builds or unpickles it.

    Code in a file of the user's is known by its source, and code without one, as a notebook's, by its bytecode.

    Attributes:
        used: The names that were met of each of the user's modules.
    """

    def __init__(self, root: object) -> None:
        self.used: dict[str, set[str]] = defaultdict(set)
        #: The number of each object by its id. The object is held, so that no other gets that id.
        self._seen: dict[int, tuple[int, object]] = {}
        self._depth = 0
        self._description = self._describe(root)

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the object, with the user's code that it uses."""
        sources = sorted(fingerprint_of_use(name, used) for name, used in self.used.items())
        return fingerprint([self._description, sources])

    def _describe(self, value: object) -> object:
        if isinstance(value, torch.device) or (isinstance(value, str) and DEVICE.fullmatch(value)):
            return "a device"
        if isinstance(value, str | os.PathLike):
            text = str(value)
            return Path(text).name if text.startswith("/") else text  # A folder differs by machine.
        if isinstance(value, float | np.floating):
            return f"{value:.6g}"
        if value is None or isinstance(value, Number | range | slice | Enum | torch.dtype):
            return repr(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, tuple):
            return [self._describe(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(Contents(each).fingerprint for each in value)
        if id(value) in self._seen:
            return f"object {self._seen[id(value)][0]}"
        if self._depth == MAX_DEPTH:
            return type(value).__qualname__
        self._seen[id(value)] = (len(self._seen), value)
        self._depth += 1
        description = self._describe_object(value)
        self._depth -= 1
        return description

    def _describe_object(self, value: object) -> object:
        match value:
            case Tensor() if value.layout == torch.strided and not (value.is_meta or value.is_quantized):
                return summary(value.detach().cpu())
            case np.ndarray() if value.dtype.kind in "biufc":
                return summary(torch.from_numpy(value.astype(np.result_type(value, np.int64))))
            case np.ndarray() | np.generic():
                return self._describe(value.tolist())
            case list():
                return self._describe(tuple(value))
            case Mapping():
                return self._describe(tuple(value.items()))
            case ModuleType():
                return code_fingerprint(find_code([value.__name__])) if is_users(value.__name__) else value.__name__
            case type():
                return self._class(value)
            case FunctionType():
                return self._function(value)
            case CodeType():
                return self._bytecode(value)
            case MethodType():
                return self._describe((value.__func__, value.__self__))
            case BuiltinFunctionType():
                owner = value.__self__
                return [value.__name__, None if isinstance(owner, ModuleType) else self._describe(owner)]
            case partial():
                return self._describe((value.func, value.args, value.keywords))
            case staticmethod() | classmethod():
                return self._describe(value.__func__)
            case property():
                return self._describe(value.fget)
            case torch.jit.ScriptModule() | torch.jit.ScriptFunction():
                return _operators(value)
            case torch.fx.Graph():
                return str(value)  # Its state counts the graphs of the process.
            case nn.Module():
                return [self._describe(type(value)), self._describe(_attributes(value))]
        return [self._describe(type(value)), self._describe(_state(value))]

    def _class(self, kind: type) -> object:
        if self._is_importable(kind):
            return kind.__qualname__
        members = {name: member for name, member in vars(kind).items() if name not in CLASS_NOTES}
        return self._describe((kind.__bases__, dict(sorted(members.items()))))

    def _function(self, function: FunctionType) -> object:
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:  # The variable is not set yet.
                cells.append(None)
        captured = self._describe((tuple(cells), function.__defaults__, function.__kwdefaults__))
        if self._is_importable(function):
            return [function.__qualname__, captured]
        names = sorted(_global_names(function.__code__) & function.__globals__.keys() - {"__name__", "__file__"})
        home = function.__globals__.get("__name__", "")
        values = {name: function.__globals__[name] for name in names}
        if home != "__main__" and getattr(sys.modules.get(home), "__dict__", None) is function.__globals__:
            values = {}  # These may be caches, which differ with what a process has run. The source stands for them.
            self.note_use(home, *names)
        return [self._describe(function.__code__), captured, self._describe(values)]

    def _bytecode(self, code: CodeType) -> object:
        steps = tuple((each.opname, each.argval) for each in dis.get_instructions(code))
        return [self._describe(steps), code.co_exceptiontable.hex()]

    def _is_importable(self, definition: type | FunctionType) -> bool:
        """Tell whether its module and its name find a class or a function, and note the use of the user's."""
        home = definition.__module__ or "__main__"
        if is_library(home) and "<" not in definition.__qualname__:
            return True
        found: object = sys.modules.get(home) if home != "__main__" else None
        for word in definition.__qualname__.split("."):
            found = getattr(found, word, None)
        if found is definition:
            self.note_use(home, definition.__qualname__.partition(".")[0])
        return found is definition

    def note_use(self, module: str, *names: str) -> None:
        """Add the code behind some of a module's names."""
        if not is_library(module):
            self.used[module].update(names)


def _attributes(module: nn.Module) -> dict[str, object]:
    """Return what a module holds beside its state dict, which the content hash has."""
    attributes = {name: value for name, value in sorted(vars(module).items()) if name not in BOOKKEEPING}
    attributes["_buffers"] = [module._buffers.get(name) for name in sorted(module._non_persistent_buffers_set)]
    for name in ("_forward_hooks", "_forward_pre_hooks"):
        attributes[name] = list(vars(module)[name].values())  # Their keys count the hooks of the process.
    return attributes


def _state(value: object) -> object:
    """Return what an object would be pickled with, which an object of a compiled class has in no `__dict__`."""
    is_random = isinstance(value, random.Random | np.random.Generator | np.random.RandomState | torch.Generator)
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if is_random or packages & STATELESS_PACKAGES or isinstance(value, torch.utils.hooks.RemovableHandle):
        return None
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # Pickling fails with errors of many kinds.
        return getattr(value, "__dict__", None)
    return reduced if isinstance(reduced, str) else (*reduced[1:3], *(list(items or ()) for items in reduced[3:5]))


def _operators(scripted: object) -> list[str]:
    """List the operators and constants of TorchScript, whose names for values differ from process to process."""
    lines = str(getattr(scripted, "inlined_graph", None) or getattr(scripted, "graph", "")).splitlines()
    return [line.partition(" = ")[2].partition("(")[0] for line in lines]


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def summary(constant: Tensor, digits: int = 4) -> str:
    """Summarise a constant's values with their order and signs, but not the last digits, which differ by machine."""
    if not (constant.is_floating_point() or constant.is_complex()):
        return fingerprint(constant.tolist())
    values = (torch.view_as_real(constant.resolve_conj()) if constant.is_complex() else constant).double().flatten()
    weighted = values * torch.rand(len(values), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return f"{weighted.clamp(min=0).sum():.{digits}g} {weighted.clamp(max=0).sum():.{digits}g}"
