"""The arithmetic of a frozen encoder's pass: what is rounded, and which faster kernels run it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ge2ae.engine.compiling import CompiledIfRepaid, outputs_agree
from ge2ae.engine.devices import DTYPES, without_tf32
from ge2ae.engine.options import Precision
from ge2ae.evaluation.cpu_kernels import OneDnnMode, has_onednn
from ge2ae.evaluation.fusion import FusedConvolutions
from ge2ae.models.readouts import Embedding
from ge2ae.utils.logging import detail

#: Names this arithmetic in the feature cache. Raise it with any change that moves the features.
ARITHMETIC = 2
#: A ResNet's stem and first block, or a ViT's patch embedding. See `docs/validation.md`.
EXACT_CONVOLUTIONS = 5
#: The most that fusing may move an output in fp32, as a share of its norm.
MAX_FUSING_ERROR = 1e-4

#: Whether each model that has been tried gives the same outputs with fused convolutions.
_can_fuse: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


class ExactStem(TorchFunctionMode):
    """Keeps the first convolutions within its context out of autocast.

    They take small differences between large, smooth inputs, so most of a CNN's rounding error arises in them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.left = EXACT_CONVOLUTIONS

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is not F.conv2d or not self.left or len(args) < 2 or args[1].dtype != torch.float32:
            return func(*args, **kwargs)
        self.left -= 1
        with torch.autocast(args[0].device.type, enabled=False):
            return func(args[0].float(), *args[1:], **kwargs)


class FrozenPass:
    """Computes a model's `extract_feat` for normalised images, without changing the model.

    Convolutions run with the channels last, and on a CPU fused. A model that fails with that runs as it is written.

    Args:
        model: A model in evaluation mode, whose weights do not change while this object lives.
        precision: The precision of the autocast that it runs under.

    Attributes:
        extract: Calls the model, and compiles it once that is worth the time.
    """

    def __init__(self, model: BaseModel, precision: Precision) -> None:
        self.model = model
        self.dtype = DTYPES[precision]
        self.linears = OneDnnMode(self.dtype)
        self.convolutions = FusedConvolutions(model)
        self.extract = CompiledIfRepaid(model.extract_feat, nullcontext if precision == "fp32" else ExactStem)
        self.tunes_convolutions = sum(isinstance(module, nn.Conv2d) for module in model.modules()) > 1

    @torch.no_grad()
    @without_tf32()
    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.tunes_convolutions:
            try:
                return self._tuned(images)
            except Exception as failure:  # A user's own module may raise anything. A true fault recurs below.
                self.tunes_convolutions = False
                first_line = str(failure).partition("\n")[0]
                detail(f"This encoder's convolutions run as they are written ({first_line}).")
        return self._run(images, self.dtype)

    def _tuned(self, images: Tensor) -> tuple[Tensor, ...]:
        if not (images.is_cpu and has_onednn(self.dtype)):
            is_reduced = self.dtype != torch.float32  # Only tensor cores gain from the layout.
            return self._run(images.contiguous(memory_format=torch.channels_last) if is_reduced else images, self.dtype)
        if self.model not in _can_fuse:
            fused = self._run(images[:1], torch.float32, FusedConvolutions(self.model))
            _can_fuse[self.model] = outputs_agree(fused, self._run(images[:1], torch.float32), MAX_FUSING_ERROR)
        if _can_fuse[self.model]:
            outputs = self._run(images, self.dtype, self.convolutions)
            if not any(output.isnan().any() for output in outputs):
                return outputs
        raise RuntimeError("fused, they give other features")

    def _run(self, images: Tensor, dtype: torch.dtype, fusion: FusedConvolutions | None = None) -> tuple[Tensor, ...]:
        with ExitStack() as stack:
            stack.enter_context(torch.autocast(images.device.type, dtype, enabled=dtype != torch.float32))
            stack.enter_context(_skipping_patches(self.model))
            if images.is_cpu and has_onednn(self.dtype):
                stack.enter_context(self.linears)
            if fusion:
                stack.enter_context(fusion)
            # A model may change its input in place, which a second attempt must not see.
            return self.extract(images.clone() if self.tunes_convolutions else images)


@contextmanager
def _skipping_patches(model: nn.Module) -> Iterator[None]:
    """Within the block, let a ViT's last block compute only the class token where only that is read."""
    readout = getattr(getattr(model, "backbone", None), "readout", None)
    if not isinstance(readout, Embedding):
        yield
        return
    readout.skips_patches = True
    try:
        yield
    finally:
        readout.skips_patches = False
