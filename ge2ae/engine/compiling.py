"""What goes through `torch.compile`: a training step with `--compile`, and a frozen pass that is long enough."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from torch import Tensor, nn

from ge2ae.engine.devices import synchronized_time
from ge2ae.models.ge2ae import Ge2AE
from ge2ae.utils.errors import ConfigError, UserError
from ge2ae.utils.logging import detail, log

#: With PyTorch's own random numbers, a compiled run draws the masks and dropped paths of an eager one.
OPTIONS = {"fallback_random": True}
#: A frozen pass is compiled if the encoder has this much work left: a fifth of it then repays a minute of compiling.
SECONDS_THAT_REPAY = 300
#: The batches that are timed for that decision, after the first, which warms up.
TIMED_BATCHES = 4
#: The most that compiling may move an output, as a share of its norm. 16 bits round in another order.
MAX_ERROR_IN_FP32 = 1e-3
MAX_ERROR_IN_16_BITS = 0.05

Pass = Callable[[Tensor], tuple[Tensor, ...]]


def check_compiler() -> None:
    """Check for the compiler and the headers that `torch.compile` needs.

    Inductor builds C++ for a CPU, and Triton builds a C launcher for each of a GPU's kernels.
    """
    is_cpu = get_device() == "cpu"
    variable = "CXX" if is_cpu else "CC"
    defaults = ["g++"] if is_cpu else ["gcc", "clang"]
    wanted = [os.environ[variable]] if variable in os.environ else defaults
    if not any(map(shutil.which, wanted)):
        language = "C++" if is_cpu else "C"
        raise UserError(
            f"--compile needs a {language} compiler, and {wanted[0]} is not on the PATH. Install one, name one in "
            f"{variable}, or leave out --compile."
        )
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        raise UserError(
            "--compile needs Python.h. Install Python's headers, as in python3-dev, or leave out --compile."
        )


def compile_training(model: nn.Module) -> None:
    """Compile Ge²-AE's whole loss, or any other model's backbone, in place.

    The model's tensors keep their names, and scoring stays eager.
    """
    backbone = getattr(model, "backbone", None)
    if isinstance(model, Ge2AE):
        _compile_method(model, "loss")
    elif isinstance(backbone, nn.Module):
        _compile_method(backbone, "forward")
    else:
        raise ConfigError(f"--compile needs a model with a backbone, and {type(model).__name__} has none.")


def _compile_method(module: nn.Module, name: str) -> None:
    eager: Callable[..., Any] = getattr(module, name)
    compiled = torch.compile(eager, options=dict(OPTIONS))

    def method(*args: object, **kwargs: object) -> Any:
        chosen = compiled if torch.is_grad_enabled() else eager
        return chosen(*args, **kwargs)

    setattr(module, name, method)


class CompiledIfRepaid:
    """Calls a function on batches of images, and compiles it once its measured time shows that this will pay.

    Only one shape is compiled, so a shorter last batch runs eagerly. So does every batch if compiling fails, or
    changes the outputs.

    Args:
        function: Gives some tensors for a batch.
        context: Makes a context for each call. The compiler heeds a function mode only if it is entered outside.
    """

    def __init__(self, function: Pass, context: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self.eager = function
        self.context = context
        self.compiled: dict[tuple[object, ...], Pass] = {}
        self.images_left = 0
        self.spans: list[tuple[float, float]] = []

    def expect(self, images: int) -> None:
        """Say how many images are to come. Without this, nothing is timed or compiled."""
        self.images_left = images

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        self.images_left -= len(images)
        if self.images_left <= 0 or len(self.spans) > TIMED_BATCHES:
            return self._call(self.compiled.get(_layout(images), self.eager), images)
        started = synchronized_time(images)
        outputs = self._call(self.eager, images)
        self.spans.append((started, synchronized_time(images)))
        if len(self.spans) > TIMED_BATCHES and self._repays(len(images)):
            self._compile(images, outputs)
        return outputs

    def _call(self, function: Pass, images: Tensor) -> tuple[Tensor, ...]:
        with self.context():
            return function(images)

    def _repays(self, batch_size: int) -> bool:
        busy = sum(end - start for start, end in self.spans[1:])
        elapsed = self.spans[-1][1] - self.spans[0][1]
        waits_for_images = busy < elapsed / 2
        return not waits_for_images and busy / TIMED_BATCHES * self.images_left / batch_size >= SECONDS_THAT_REPAY

    def _compile(self, images: Tensor, expected: Sequence[Tensor]) -> None:
        try:
            check_compiler()
            log(f"Compiling the encoder for the remaining {self.images_left:,} images.")
            compiled = torch.compile(self.eager, dynamic=False)
            share = MAX_ERROR_IN_16_BITS if torch.is_autocast_enabled(images.device.type) else MAX_ERROR_IN_FP32
            if not outputs_agree(self._call(compiled, images), expected, share):
                raise RuntimeError("it gives other features")
        except Exception as failure:  # The compiler's errors share no base class.
            first_line = str(failure).partition("\n")[0]
            detail(f"The encoder runs uncompiled ({first_line}).")
        else:
            self.compiled[_layout(images)] = compiled


def _layout(images: Tensor) -> tuple[object, ...]:
    return images.shape, images.stride()


def outputs_agree(found: Sequence[Tensor], expected: Sequence[Tensor], share: float) -> bool:
    """Tell whether each tensor is within a `share` of the norm of the expected one. NaN never is."""
    pairs = ((ours.float(), theirs.float()) for ours, theirs in zip(found, expected, strict=True))
    return all((ours - theirs).norm() <= share * theirs.norm() for ours, theirs in pairs)
