"""Runs a convolution with its batch norm and activation as one oneDNN kernel, in any frozen model.

No module is changed or traced. A convolution gives a placeholder, the steps that follow are noted on it, and the
kernel runs when anything else first reads it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

#: oneDNN's name for each activation.
ACTIVATIONS = {F.relu: "relu", F.silu: "swish", F.hardswish: "hardswish"}
#: What a placeholder can answer by itself.
DESCRIPTIONS = {
    Tensor.dim,
    Tensor.size,
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
}


class Norm(NamedTuple):
    """The constants of a batch norm in evaluation."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float


class Layer(NamedTuple):
    """The constants of a convolution. Its geometry is the padding, stride, dilation and groups."""

    weight: Tensor
    bias: Tensor | None
    geometry: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]
    dtype: torch.dtype
    norm: Norm | None = None

    def folded(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias, in fp32, of one convolution that does the norm's work too."""
        if self.norm is None:
            return self.weight, self.bias
        mean, variance, scale, shift, eps = self.norm
        return nn.utils.fuse_conv_bn_weights(self.weight, self.bias, mean, variance, eps, scale, shift)


@dataclass(frozen=True)
class Steps:
    """What a placeholder stands for: activation(layer(input)). The input's version counts its changes in place."""

    layer: Layer
    input: Tensor
    version: int
    activation: str | None = None


class FusedConvolutions(TorchFunctionMode):
    """Fuses the convolutions on a CPU within its context, and gives their maps with the channels last.

    A placeholder holds NaN, so code that reads it behind PyTorch's back, as TorchScript does, gives NaN. The caller
    must then, and after any error, run the model without this mode.

    Args:
        model: Its tensors are left as they are, and must not change while the object lives.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.constants = {each for each in (*model.parameters(), *model.buffers()) if each.dtype == torch.float32}
        self.packed: dict[Layer, tuple[Tensor, Tensor | None]] = {}
        self.placeholders: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in DESCRIPTIONS:
            return func(*args, **kwargs)
        result = None
        if func is F.batch_norm:
            result = self._normalise(*args, **kwargs)
        elif func in ACTIVATIONS:
            result = self._activate(ACTIVATIONS[func], *args, **kwargs)
        if result is None:
            self._fill([args, kwargs])
            result = self._convolve(*args, **kwargs) if func is F.conv2d else None
        return func(*args, **kwargs) if result is None else result

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if error is None:  # Whatever is still held, as an output or by a hook, gets its values.
            self._fill(list(self.placeholders.values()))
        self.placeholders.clear()

    def _convolve(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
    ) -> Tensor | None:
        """Return a placeholder for a convolution, or `None` to leave it to PyTorch."""
        is_reduced = torch.is_autocast_enabled("cpu")
        dtype = torch.get_autocast_dtype("cpu") if is_reduced else torch.float32
        is_plain = type(input) is Tensor and input.ndim == 4 and input.dtype in (dtype, torch.float32)
        if not (is_plain and self._are_constant(weight, bias)) or isinstance(padding, str) or dtype == torch.float16:
            return None
        geometry = (_pair(padding), _pair(stride), _pair(dilation), groups)
        sides = [
            (side + 2 * margin - gap * (kernel - 1) - 1) // step + 1
            for side, kernel, margin, step, gap in zip(input.shape[2:], weight.shape[2:], *geometry[:3], strict=True)
        ]
        steps = Steps(Layer(weight, bias, geometry, dtype), input, input._version)
        return self._placeholder(steps, (len(input), len(weight), *sides))

    def _normalise(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor | None:
        steps = _steps_of(input)
        if steps is None or steps.layer.norm or steps.activation or training:
            return None
        if running_mean is None or running_var is None:
            return None
        if not self._are_constant(running_mean, running_var, weight, bias):
            return None
        layer = steps.layer._replace(norm=Norm(running_mean, running_var, weight, bias, eps))
        return self._extend(input, replace(steps, layer=layer), False)

    def _activate(self, name: str, input: Tensor, inplace: bool = False) -> Tensor | None:
        steps = _steps_of(input)
        if steps is None or steps.activation:
            return None
        return self._extend(input, replace(steps, activation=name), inplace)

    def _are_constant(self, *tensors: Tensor | None) -> bool:
        return all(each is None or each in self.constants for each in tensors)

    def _extend(self, placeholder: Tensor, steps: Steps, inplace: bool) -> Tensor:
        if not inplace:
            return self._placeholder(steps, placeholder.shape)
        vars(placeholder)["steps"] = steps
        return placeholder

    def _placeholder(self, steps: Steps, shape: Sequence[int]) -> Tensor:
        placeholder = torch.full((), torch.nan, dtype=steps.layer.dtype).as_strided_(shape, [0] * len(shape))
        vars(placeholder)["steps"] = steps
        self.placeholders[id(placeholder)] = placeholder
        return placeholder

    def _fill(self, values: Iterable[object]) -> None:
        """Give each placeholder among the nested values its content."""
        for value in values:
            if isinstance(value, list | tuple | dict):
                self._fill(value.values() if isinstance(value, dict) else value)
            elif isinstance(value, Tensor) and (steps := _steps_of(value)):
                del vars(value)["steps"]
                value.set_(self._run(steps))

    def _run(self, steps: Steps) -> Any:
        if steps.input._version != steps.version:
            raise RuntimeError("the model overwrites the input of a convolution before it reads the output")
        layer = steps.layer
        maps = steps.input.to(layer.dtype).contiguous(memory_format=torch.channels_last)
        if layer not in self.packed:
            weight, bias = layer.folded()
            packed = torch.ops.mkldnn._reorder_convolution_weight(weight.to(layer.dtype), *layer.geometry, maps.shape)
            self.packed[layer] = packed, bias  # oneDNN adds the bias to the sum in fp32.
        activation = steps.activation or "none"
        return torch.ops.mkldnn._convolution_pointwise(maps, *self.packed[layer], *layer.geometry, activation, [], "")


def _steps_of(value: object) -> Steps | None:
    steps = getattr(value, "steps", None)
    return steps if isinstance(steps, Steps) else None


def _pair(value: int | Sequence[int]) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
