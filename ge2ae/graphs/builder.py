"""Writes an ONNX graph as arithmetic on symbols.

PyTorch traces the networks. What surrounds them has sizes and loops that depend on the image, and is written here.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import ArrayLike, DTypeLike
from onnxscript import INT64, opset20
from torch import Tensor, nn

from ge2ae.encoders.exporters.to_onnx import trace

OPSET = 20
IR_VERSION = 10
#: Any other operator gives the type of its first input.
RESULT_TYPES = {"Shape": np.int64, "ArgMax": np.int64, "Less": np.bool_, "LessOrEqual": np.bool_, "Equal": np.bool_}


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor of the graph. Its operators broadcast as NumPy's do, but never change its type."""

    graph: "Builder"
    value: ir.Value

    @property
    def dtype(self) -> np.dtype:
        assert self.value.dtype is not None
        return self.value.dtype.numpy()

    def op(self, name: str, *inputs: "Operand | None", **attributes: Any) -> "Symbol":
        """Apply an ONNX operator to this tensor and further inputs."""
        return self.graph.op(name, self, *inputs, **attributes)

    def to(self, dtype: DTypeLike) -> "Symbol":
        """Cast it. A float is cut towards zero, as by Python's `int`."""
        return self.graph.op("Cast", self, result=dtype, to=int(_onnx_type(dtype)))

    def size(self, axis: int) -> "Symbol":
        return self.op("Shape").take(axis)

    def take(self, indices: "Operand", axis: int = 0) -> "Symbol":
        return self.op("Gather", indices, axis=axis)

    def cut(self, start: "Operand", stop: "Operand", axis: int = 0) -> "Symbol":
        """Slice one axis."""
        return self.op("Slice", self.graph.vector(start), self.graph.vector(stop), [axis])

    def reshape(self, *sizes: "Operand") -> "Symbol":
        return self.op("Reshape", self.graph.vector(*sizes), allowzero=1)

    def unsqueeze(self, *axes: int) -> "Symbol":
        return self.op("Unsqueeze", axes)

    def permute(self, *axes: int) -> "Symbol":
        return self.op("Transpose", perm=axes)

    def at_least(self, least: "Operand") -> "Symbol":
        return self._with("Max", least)

    def at_most(self, most: "Operand") -> "Symbol":
        return self._with("Min", most)

    def where(self, condition: "Symbol", otherwise: "Operand") -> "Symbol":
        """Keep the entries at which `condition` holds."""
        return self.graph.op("Where", condition, self, self.graph.tensor(otherwise, self.dtype), result=self.dtype)

    def with_shape(self, *sizes: int | str) -> Self:
        """State its shape, as an output of the graph must. A size that varies has a name."""
        self.value.shape = ir.Shape(sizes)
        return self

    def _with(self, name: str, other: "Operand") -> "Symbol":
        return self.op(name, self.graph.tensor(other, self.dtype))

    def __add__(self, other: "Operand") -> "Symbol":
        return self._with("Add", other)

    def __sub__(self, other: "Operand") -> "Symbol":
        return self._with("Sub", other)

    def __mul__(self, other: "Operand") -> "Symbol":
        return self._with("Mul", other)

    def __truediv__(self, other: "Operand") -> "Symbol":
        """Divide as ONNX does: a quotient of integers is cut towards zero."""
        return self._with("Div", other)

    def __matmul__(self, other: "Operand") -> "Symbol":
        return self._with("MatMul", other)

    def __rsub__(self, other: float) -> "Symbol":
        return self.graph.tensor(other, self.dtype) - self

    def __rtruediv__(self, other: float) -> "Symbol":
        return self.graph.tensor(other, self.dtype) / self

    def __neg__(self) -> "Symbol":
        return self.op("Neg")

    def __lt__(self, other: "Operand") -> "Symbol":
        return self._with("Less", other)

    def __le__(self, other: "Operand") -> "Symbol":
        return self._with("LessOrEqual", other)

    def __gt__(self, other: "Operand") -> "Symbol":
        return self.graph.tensor(other, self.dtype) < self

    def __ge__(self, other: "Operand") -> "Symbol":
        return self.graph.tensor(other, self.dtype) <= self

    def __and__(self, other: "Symbol") -> "Symbol":
        return self.op("And", other)


Operand = Symbol | ArrayLike


class Builder:
    """A graph under construction.

    Attributes:
        image: Its one input, the RGB image (H, W, 3) in uint8.
    """

    def __init__(self) -> None:
        self._numbers = count()
        self.image = self._new(np.uint8).with_shape("height", "width", 3)
        self.image.value.name = "image"
        self._main = ir.Graph([self.image.value], [], nodes=[], opset_imports={"": OPSET}, name="ge2ae")
        self._current = self._main

    def op(self, name: str, *inputs: Operand | None, result: DTypeLike | None = None, **attributes: Any) -> Symbol:
        """Add an operator with one output, whose type is `result`. An input of `None` is left out."""
        tensors = [None if each is None else self.tensor(each) for each in inputs]
        first = next(each for each in tensors if each is not None)
        output = self._new(RESULT_TYPES.get(name, first.dtype) if result is None else result)
        values = [None if each is None else each.value for each in tensors]
        self._current.append(ir.node(name, values, attributes, outputs=[output.value]))
        return output

    def tensor(self, content: Operand, dtype: DTypeLike | None = None) -> Symbol:
        """Return a constant. A symbol stays as it is."""
        if isinstance(content, Symbol):
            return content
        array = np.asarray(content, dtype)
        constant = self._new(array.dtype)
        self._current.append(ir.node("Constant", [], {"value": ir.tensor(array)}, outputs=[constant.value]))
        return constant

    def vector(self, *entries: Operand) -> Symbol:
        """Join scalars of one type."""
        if not any(isinstance(each, Symbol) for each in entries):
            return self.tensor(np.array(entries))
        return self.op("Concat", *(self.tensor(each).unsqueeze(0) for each in entries), axis=0)

    def arange(self, stop: Operand) -> Symbol:
        return self.op("Range", 0, stop, 1)

    def zeros(self, dtype: DTypeLike, *sizes: Operand) -> Symbol:
        return self.op("ConstantOfShape", self.vector(*sizes), result=dtype, value=ir.tensor(np.zeros(1, dtype)))

    def branch(self, condition: Symbol, then: Callable[[], Symbol], otherwise: Callable[[], Symbol]) -> Symbol:
        """Compute only one of two results."""
        first = self._subgraph([], lambda: [then()])
        second = self._subgraph([], lambda: [otherwise()])
        dtype = Symbol(self, first.outputs[0]).dtype
        return self.op("If", condition, result=dtype, then_branch=first, else_branch=second)

    def fold(self, times: Symbol, step: Callable[[Symbol, Symbol], Symbol], start: Symbol) -> Symbol:
        """Loop: `step` takes the number of the turn and the result so far, and returns the next result."""
        so_far = self._new(start.dtype)
        return self._loop(times, lambda turn: step(turn, so_far), [so_far.value], [start])

    def stack(self, times: Symbol, step: Callable[[Symbol], Symbol]) -> Symbol:
        """Loop, and stack what `step` returns for the number of each turn. Without any turn, the shape is undefined."""
        return self._loop(times, step, [], [])

    def call(self, module: nn.Module, inputs: Mapping[Symbol, Tensor], varying: Sequence[int] = ()) -> list[Symbol]:
        """Trace a module into the graph, and return its outputs.

        Args:
            module: The module, which returns a tensor or a tuple of them.
            inputs: Each of its inputs, with an example of the right shape and type.
            varying: The axes, of every input, whose sizes may differ from the example's.
        """
        traced = trace(
            module,
            tuple(inputs.values()),
            dynamic_shapes=[dict.fromkeys(varying, torch.export.Dim.DYNAMIC) for _ in inputs] if varying else None,
            opset_version=OPSET,
            custom_translation_table={operator.floordiv: _floor_division},
        ).graph
        results = [Symbol(self, each) for each in traced.outputs]
        result_shapes = [each.shape for each in traced.outputs]
        traced.outputs.clear()
        for placeholder, symbol in zip(traced.inputs, inputs, strict=True):
            placeholder.replace_all_uses_with(symbol.value)
        self._take_over(traced)
        outputs = [result.op("Identity") for result in results]
        for output, shape in zip(outputs, result_shapes, strict=True):
            if shape is not None:
                output.value.shape = ir.Shape([size if isinstance(size, int) else None for size in shape])
        return outputs

    def model(self, outputs: Mapping[str, Symbol]) -> ir.Model:
        """Finish the graph with these outputs, each of which has stated its shape."""
        for name, symbol in outputs.items():
            output = symbol.op("Identity").value
            output.name = name
            output.shape = symbol.value.shape
            self._main.outputs.append(output)
        return ir.Model(self._main, ir_version=IR_VERSION, producer_name="ge2ae")

    def _new(self, dtype: DTypeLike) -> Symbol:
        return Symbol(self, ir.Value(name=f"value_{next(self._numbers)}", type=ir.TensorType(_onnx_type(dtype))))

    def _loop(
        self, times: Symbol, step: Callable[[Symbol], Symbol], carried: list[ir.Value], starts: list[Symbol]
    ) -> Symbol:
        turn = self._new(np.int64).with_shape()
        goes_on = self._new(np.bool_).with_shape()
        body = self._subgraph([turn.value, goes_on.value, *carried], lambda: [goes_on, step(turn)])
        return self.op("Loop", times, True, *starts, result=Symbol(self, body.outputs[1]).dtype, body=body)

    def _subgraph(self, inputs: list[ir.Value], outputs: Callable[[], list[Symbol]]) -> ir.Graph:
        """Return a graph of the nodes that `outputs` adds. They may read any tensor from before."""
        inner = ir.Graph(inputs, [], nodes=[], name=f"graph_{next(self._numbers)}")
        outer = self._current
        self._current = inner
        inner.outputs.extend([output.op("Identity").value for output in outputs()])
        self._current = outer
        return inner

    def _take_over(self, traced: ir.Graph) -> None:
        """Move a traced graph's weights and nodes here, under names that no other part has."""
        prefix = f"network_{next(self._numbers)}."
        for name in list(traced.initializers):
            weight = traced.initializers.pop(name)
            weight.name = prefix + name
            self._main.register_initializer(weight)
        for node in traced.all_nodes():
            node.name = f"{prefix}{node.name}"
            node.metadata_props.clear()  # They hold tracebacks, with this machine's paths.
            for value in node.outputs:
                value.name = f"{prefix}{value.name}"
                if value.shape is not None and not value.shape.is_static():
                    value.shape = None  # A size's name means nothing beyond its own trace.
        nodes = list(traced)
        traced.remove(nodes)
        self._current.extend(nodes)


def _floor_division(dividend: INT64, divisor: INT64) -> INT64:
    """Divide sizes as Python does. PyTorch's exporter rounds towards zero, which breaks the ceiling `-(-a // b)`."""
    return opset20.Div(opset20.Sub(dividend, opset20.Mod(dividend, divisor)), divisor)


def _onnx_type(dtype: DTypeLike) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))
