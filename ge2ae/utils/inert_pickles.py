"""Takes the tensors and plain values out of a PyTorch file that also holds objects, and runs none of its code.

`torch.load(weights_only=True)` refuses such a file as a whole. Here every class and function that the pickle names,
PyTorch's own among them, is a `StandIn`, so nothing is imported or called. The values are made from those afterwards.
"""

import argparse
import io
import pickle
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import serialization

#: The attributes in which OmegaConf and ml_collections keep the value of a node.
CONTENT_ATTRIBUTES = ("_content", "_val", "_fields", "_value")


class StandIn:
    """Records what a pickle would build an object from."""

    qualified_name = ""
    #: `torch.load` asks the class of an untyped storage for this.
    dtype = torch.uint8

    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> "StandIn":
        """Start the record. Pickle may skip `__init__`."""
        self = super().__new__(cls)
        self.arguments = arguments
        self.state = None
        self.items = {}
        self.elements = []
        return self

    def __call__(self, *arguments: Any) -> "StandIn":
        """Stand in for the result too, where the object is a function."""
        return StandIn()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, element: Any) -> None:
        """Record an element of a list."""
        self.elements.append(element)


class _GetAttribute(StandIn):
    """Stands in for `getattr`, by which pickle names a nested class. It insists on a class as the result."""

    def __new__(cls, *arguments: Any) -> Any:
        return type("Attribute", (StandIn,), {})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[StandIn]:
        # Never a function. A pickle can set its attributes, and those can make PyTorch write a patch file anywhere.
        base = _GetAttribute if name == "getattr" else StandIn
        return type("Global", (base,), {"qualified_name": f"{module}.{name}"})


_INERT_PICKLE = SimpleNamespace(
    __name__=__name__, Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def is_torchscript(path: Path) -> bool:
    """Tell whether a file is a TorchScript archive, as OpenAI's CLIP models are."""
    with path.open("rb") as file:
        return serialization._is_zipfile(file) and serialization._is_torchscript_zip(_archive(file))


def load_inertly(path: Path) -> Any:
    """Read a PyTorch file. An object becomes its items or public attributes, and a TorchScript module its tensors."""
    with path.open("rb") as file:
        if serialization._is_zipfile(file):
            # Not `torch.load`, which hands a TorchScript archive to its interpreter.
            recorded = serialization._load(_archive(file), "cpu", _INERT_PICKLE, encoding="utf-8")
        else:
            recorded = serialization._legacy_load(file, "cpu", _INERT_PICKLE, encoding="utf-8")
    values = _Values().of(recorded)
    return _flattened(values) if is_torchscript(path) else values


def _archive(file: io.BufferedReader) -> Any:
    return torch._C.PyTorchFileReader(file)


class _Values:
    """Makes plain values of stand-ins. Each is made once, and one that holds itself gets `None` there."""

    def __init__(self) -> None:
        # The source is kept too, so that no later object gets its id.
        self.made: dict[int, tuple[Any, Any]] = {}

    def of(self, held: Any) -> Any:
        if not isinstance(held, StandIn | dict | list | tuple):
            return held if isinstance(held, str | bytes | bytearray | int | float) else None
        if id(held) not in self.made:
            self.made[id(held)] = held, None
            self.made[id(held)] = held, self._make(held)
        return self.made[id(held)][1]

    def _make(self, held: Any) -> Any:
        if isinstance(held, dict):
            return {key: self.of(value) for key, value in held.items() if isinstance(key, str | int)}
        if isinstance(held, list | tuple):
            return type(held)(map(self.of, held))
        arguments = held.arguments
        match held.qualified_name.rpartition("."):
            case "torch._utils", _, "_rebuild_tensor" | "_rebuild_tensor_v2":
                return torch._utils._rebuild_tensor(*arguments[:4])
            case "torch._utils", _, "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return self.of(arguments[0])
            case "torch._tensor", _, "_rebuild_from_type_v2":  # A subclass of `Tensor`.
                return self.of(arguments[0](*arguments[2]))
            case "collections", _, "OrderedDict" if arguments:  # As Python 2 wrote it.
                return dict(self.of(arguments[0]))
            case "_codecs", _, "encode":
                return arguments[0].encode("latin1")
            case "numpy.core.multiarray" | "numpy._core.multiarray", _, "scalar":
                return self._numbers((), *arguments[:2])
            case "numpy.core.multiarray" | "numpy._core.multiarray", _, "_reconstruct":
                _, shape, dtype, _, data = held.state
                return self._numbers(shape, dtype, data)
            case "numpy.core.numeric" | "numpy._core.numeric", _, "_frombuffer":  # From protocol 5 on.
                data, dtype, shape = arguments[:3]
                return self._numbers(shape, dtype, data)
            case "argparse", _, "Namespace":
                return argparse.Namespace(**self.of(held.state or {}))
        return self._contents(held)

    def _numbers(self, shape: tuple[int, ...], dtype: StandIn, data: Any) -> Any:
        code = dtype.arguments[0]
        data = self.of(data)
        is_numeric = re.fullmatch(r"[biuf]\d", code) and isinstance(data, bytes | bytearray) and len(shape) < 2
        return np.frombuffer(data, code).reshape(shape).tolist() if is_numeric else None

    def _contents(self, held: StandIn) -> Any:
        if held.items or held.elements:
            return self.of(held.items or held.elements)
        # A class with slots has two dictionaries of attributes.
        parts = held.state if isinstance(held.state, tuple) else (held.state,)
        attributes = {name: value for part in parts if isinstance(part, dict) for name, value in part.items()}
        for name in CONTENT_ATTRIBUTES:
            if name in attributes:
                return self.of(attributes[name])
        return self.of({name: value for name, value in attributes.items() if not str(name).startswith("_")}) or None


def _flattened(module: dict[str, Any], prefix: str = "") -> dict[str, torch.Tensor]:
    """Return the state dict of a TorchScript module, which holds its tensors and children as attributes."""
    tensors: dict[str, torch.Tensor] = {}
    for name, value in module.items():
        if isinstance(value, dict):
            tensors |= _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, torch.Tensor):
            tensors[f"{prefix}{name}"] = value
    return tensors
