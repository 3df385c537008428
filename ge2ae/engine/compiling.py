"""`--compile`: the part of a training step whose shapes never change goes through `torch.compile`."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from torch import nn

from ge2ae.models.ge2ae import Ge2AE
from ge2ae.utils.errors import ConfigError, UserError

#: With PyTorch's own random numbers, a compiled run draws the masks and dropped paths of an eager one.
OPTIONS = {"fallback_random": True}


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
