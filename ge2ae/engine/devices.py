"""What depends on the machine and is no part of a protocol: precision, loader workers and running out of memory."""

import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast, get_args

import torch

from ge2ae.engine.options import Precision
from ge2ae.utils.cores import cores_of_rank
from ge2ae.utils.errors import ConfigError, UserError

#: The optimiser wrapper and the dtype of each precision.
OPTIM_WRAPPERS = {
    "fp32": {"type": "OptimWrapper"},
    "bf16": {"type": "Ge2AEBF16OptimWrapper"},
    "fp16": {"type": "AmpOptimWrapper", "dtype": "float16"},
}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
MAX_WORKERS = 12
DEAD_WORKER = re.compile(r"DataLoader worker .* (is killed|exited unexpectedly)|unable to \w+ .*shared memory")
TRAINING_ADVICE = (
    "The device ran out of memory. With --cfg-options, lower train_dataloader.batch_size or "
    "val_dataloader.batch_size, or set model.backbone.checkpointing=True. The recipe stays the same."
)


def choose_precision(asked: str) -> Precision:
    """Check a precision against this machine, or choose one for `auto`.

    `auto` is bf16 where the device computes in it, fp16 on older GPUs, and fp32 on other CPUs.
    """
    if asked == "auto":
        if torch.cuda.is_available():
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    if asked not in get_args(Precision):
        raise ConfigError(f"Unknown precision {asked!r}. Choose from: auto, {', '.join(get_args(Precision))}.")
    if asked == "fp16" and not torch.cuda.is_available():
        raise ConfigError("fp16 needs a GPU. On a CPU, use --precision bf16 or fp32.")
    return cast(Precision, asked)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make fp32 convolutions and matrix products compute in fp32, and then give back the caller's settings.

    From Ampere on, cuDNN's default is TF32, which rounds their inputs to 10 bits as fp16 does. A user's module, or
    `TORCH_ALLOW_TF32_CUBLAS_OVERRIDE` in NVIDIA's containers, turns it on for products too.
    """
    backends: Any = torch.backends
    switches = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.cudnn.rnn,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    before = [switch.fp32_precision for switch in switches]
    is_on_for_cudnn = backends.cudnn.conv.fp32_precision == "tf32"
    product_precision = "high" if backends.cuda.matmul.fp32_precision == "tf32" else "highest"
    with suppress(RuntimeError):  # PyTorch refuses to answer where its older and newer switches disagree.
        product_precision = torch.get_float32_matmul_precision()
    # The older switches are set for that reason. Alone, they would yield to `torch.backends.fp32_precision`.
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(product_precision)
        backends.cudnn.allow_tf32 = is_on_for_cudnn
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def default_workers() -> int:
    """Return the number of loader workers for each rank.

    A GPU leaves the cores to its loader. A CPU run needs most of them for the model.
    """
    cores = cores_of_rank()
    workers = max(cores - 1, 1) if torch.cuda.is_available() else cores // 4
    return min(workers, MAX_WORKERS)


def device_name() -> str:
    """Return the GPU's name, or else the CPU's architecture."""
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{platform.machine()} CPU"


def processor_name() -> str:
    """Return the GPU's name, or else the CPU's model where the system tells it."""
    if not torch.cuda.is_available():
        with suppress(OSError):
            if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
                return " ".join(found[1].split())
    return device_name()


def synchronized_time(tensor: torch.Tensor) -> float:
    """Read the clock, once the tensor's device has done all its work."""
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)
    return time.perf_counter()


@contextmanager
def explain_memory_errors(advice: str = TRAINING_ADVICE) -> Iterator[None]:
    """Turn a lack of memory into an error with that `advice`, or in a loader worker, with the settings to lower."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise UserError(advice) from error
        if DEAD_WORKER.search(str(error)):
            raise UserError(
                f"A loader worker died, most often for want of memory or of space in /dev/shm ({error}). Lower "
                "train_dataloader.num_workers with --cfg-options, or give a container more with --shm-size."
            ) from error
        raise
