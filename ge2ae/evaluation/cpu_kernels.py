"""What makes any frozen encoder faster on a CPU."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

#: Beyond this the scores no longer fit the cache, and the fused kernel wins.
MAX_TOKENS = 512
#: glibc's `M_TRIM_THRESHOLD` and `M_MMAP_THRESHOLD`, in bytes. The second can be no higher.
MALLOC_OPTIONS = {-1: 2**28, -3: 2**25}


def keep_freed_memory() -> None:
    """Make glibc keep freed memory. Else it returns a layer's activations, and the next layer pays for fresh pages."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        for option, value in MALLOC_OPTIONS.items():
            mallopt(option, value)


def has_onednn(dtype: torch.dtype) -> bool:
    """Tell whether this is an x86 CPU on which PyTorch has oneDNN's kernels for `dtype`."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


class OneDnnMode(TorchFunctionMode):
    """Speeds up linear layers, and under bf16 autocast attention too, within its context.

    A linear layer's weight is cast and laid out for oneDNN once, and attention is two plain products.
    The weights must not change while the object lives.

    Args:
        dtype: bf16, for a CPU that computes in it, or fp32, in which PyTorch's own kernel leaves AMD's AVX-512 unused.
    """

    def __init__(self, dtype: torch.dtype = torch.bfloat16) -> None:
        super().__init__()
        self.dtype = dtype
        self.packed: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = None
        is_reduced = self.dtype != torch.float32
        if func is F.linear and torch.is_autocast_enabled("cpu") == is_reduced:
            result = self._linear(*args, **kwargs)
        elif func is F.scaled_dot_product_attention and is_reduced and torch.is_autocast_enabled("cpu"):
            result = _attention(*args, **kwargs)
        return func(*args, **kwargs) if result is None else result

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        """Apply a linear layer with its packed weight, or return `None` to leave it to PyTorch."""
        is_plain = type(weight) is nn.Parameter and weight.ndim == 2 and _are_plain(input, weight)
        if not is_plain or input.ndim < 2 or (self.dtype == torch.float32 and input.dtype != self.dtype):
            return None
        if weight not in self.packed:
            rows = input.shape[:-1].numel()
            self.packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.to(self.dtype), rows)
        bias = None if bias is None else bias.float()  # oneDNN adds it to the sum in fp32, which costs nothing.
        return torch.ops.mkldnn._linear_pointwise(input.to(self.dtype), self.packed[weight], bias, "none", [], "")


def _attention(
    query: Tensor, key: Tensor, value: Tensor, *others: object, scale: float | None = None, **options: object
) -> Tensor | None:
    """Compute attention, or return `None` to leave it to PyTorch, as with a mask, dropout or any other option."""
    has_options = any(isinstance(each, Tensor) or each for each in (*others, *options.values()))
    if has_options or not _are_plain(query, key, value) or key.shape[-2] > MAX_TOKENS:
        return None
    if scale is None:
        scale = query.shape[-1] ** -0.5
    # The softmax ignores what all keys share. Without it the scores are smaller, and lose less when they are rounded.
    key = key - key.mean(-2, keepdim=True)
    return ((query * scale) @ key.mT).softmax(-1) @ value


def _are_plain(*tensors: Tensor) -> bool:
    return all(
        each.dtype in (torch.float32, torch.bfloat16) and each.layout == torch.strided and each.numel()
        for each in tensors
    )
