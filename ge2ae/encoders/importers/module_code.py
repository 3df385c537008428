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
from collections.abc import Iterator, Mapping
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
    "__orig_bases__",
    "__parameters__",
    "__dataclass_fields__",
    "__dataclass_params__",
}
#: The kinds of value that running a module does not alter.
UNCHANGING = (Number, str, type, FunctionType, BuiltinFunctionType, staticmethod, classmethod, property)
#: A login node and a cluster's nodes build the same module for different devices.
DEVICE = re.compile(r"cpu|mps|cuda(:\d+)?")
#: Deeper objects are known by their class alone, which keeps the walk within Python's recursion limit.
MAX_DEPTH = 100
#: A tensor's direction is known by so many random projections. Each agrees by chance about once in a hundred.
PROJECTIONS = 4
#: Where `torch.compile` keeps what it wraps. Its other attributes differ from call to call.
UNCOMPILED = "_torchdynamo_orig_callable"


def fingerprint_module(module: nn.Module, function: str) -> str:
    """Fingerprint a module that has not run yet, with the code of the `py:function` that has built it."""
    with running_user_code():
        if is_pickle(function):
            return Contents(module).fingerprint
        home = module_name(function)
        is_file = function.rpartition(":")[0].endswith(".py")
        contents = Contents(module, fresh=home if is_file else None)
        contents.note_use(home, function.rpartition(":")[2])
        installed = {} if is_file or is_users(home) else find_code([home])
        return fingerprint([contents.fingerprint, code_fingerprint(installed)])


def is_self_contained(pickled: str) -> bool:
    """Tell whether a pickled module needs no file of the user's, which another process might miss or read anew."""
    return not any(map(is_users, Contents(build_module(pickled)).used))


class Contents:
    """Describes an object and all that it refers to, alike in every process that builds or unpickles it.

    Code in a file of the user's is known by its source, and code without one, as a notebook's, by its bytecode.

    Args:
        root: The object.
        fresh: A module that has only just been run, so that none of its variables is a filled cache.

    Attributes:
        used: The names that were met of each of the user's modules.
    """

    def __init__(self, root: object, fresh: str | None = None) -> None:
        self.fresh = fresh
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
        if isinstance(value, nn.Module | FunctionType) and UNCOMPILED in vars(value):
            return self._describe(vars(value)[UNCOMPILED])
        match value:
            case Tensor() if value.layout == torch.strided and not (value.is_meta or value.is_quantized):
                return describe_tensor(value.detach().cpu())
            case np.ndarray() if value.dtype.kind in "biufc":
                return describe_tensor(torch.from_numpy(value.astype(np.result_type(value, np.int64))))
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
        members = {name: member for name, member in sorted(vars(kind).items()) if name not in CLASS_NOTES}
        if not self._is_importable(kind):
            return self._describe((kind.__bases__, members))
        if not is_users(kind.__module__):
            return kind.__qualname__
        members.pop("__init__", None)  # What it has done shows in the object.
        return [kind.__qualname__, self._describe((kind.__bases__, self._steady(members, kind.__module__)))]

    def _function(self, function: FunctionType) -> object:
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:  # The variable is not set yet.
                cells.append(None)
        captured = self._describe((tuple(cells), function.__defaults__, function.__kwdefaults__))
        is_importable = self._is_importable(function)
        home = function.__globals__.get("__name__", "")
        values = {name: function.__globals__[name] for name in _read_globals(function.__code__, function.__globals__)}
        if home != "__main__" and getattr(sys.modules.get(home), "__dict__", None) is function.__globals__:
            self.note_use(home, *values)
            stored = _stored_globals(function.__code__)
            values = self._steady({name: value for name, value in values.items() if name not in stored}, home)
        code = function.__qualname__ if is_importable else self._describe(function.__code__)
        return [code, captured, self._describe(values)]

    def _steady(self, variables: dict[str, object], home: str) -> dict[str, object]:
        """Keep those of an imported module's variables that are no caches. For the others, its source stands.

        The source alone would miss a value from the environment, or from a file of settings.
        """
        if home == self.fresh:
            return variables
        if not is_users(home):
            return {}
        return {name: value for name, value in variables.items() if isinstance(value, UNCHANGING)}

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


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of some code, and of the functions within it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _read_globals(code: CodeType, variables: Mapping[str, object]) -> list[str]:
    """List the global variables that some code reads, but for those that say where it lies."""
    names = {each.argval for each in _instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return sorted((names & variables.keys()) - {"__name__", "__file__"})


def _stored_globals(code: CodeType) -> set[str]:
    return {each.argval for each in _instructions(code) if each.opname == "STORE_GLOBAL"}


def describe_tensor(constant: Tensor, digits: int = 4, with_direction: bool = True) -> str:
    """Summarise a constant's values with their order and signs, but not the last digits, which differ by machine.

    Its sums are much alike for large matrices of one distribution, which only their direction tells apart.
    """
    if not (constant.is_floating_point() or constant.is_complex()):
        return fingerprint(constant.tolist())
    values = (torch.view_as_real(constant.resolve_conj()) if constant.is_complex() else constant).double().flatten()
    draw = partial(torch.rand, len(values), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    weighted = values * draw()
    sums = f"{weighted.clamp(min=0).sum():.{digits}g} {weighted.clamp(max=0).sum():.{digits}g}"
    if not with_direction:
        return sums
    unit = values / values.norm()
    return " ".join([sums, *(f"{unit @ (draw() - 0.5):z.2f}" for _ in range(PROJECTIONS))])
