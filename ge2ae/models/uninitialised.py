"""Builds a model without drawing its random weights, for one that is about to be loaded."""

from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

#: What the initialisers of torch and timm come down to. `erfinv_` turns uniform numbers into truncated normal ones.
RANDOM_FILLS = frozenset({"normal_", "uniform_", "kaiming_uniform_", "erfinv_"})


class WithoutRandomWeights(TorchFunctionMode):
    """Leaves zeros where a parameter would be drawn at random, which is most of the time that building takes."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        target = arguments[0] if arguments else keywords.get("tensor")
        if not (isinstance(target, nn.Parameter) and getattr(function, "__name__", "") in RANDOM_FILLS):
            return function(*arguments, **keywords)
        if not target.is_meta:
            target.detach().zero_()
        return target
