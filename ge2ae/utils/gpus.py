"""Checks that this PyTorch can use the machine's GPUs, and names a build that could."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

import torch

from ge2ae.utils.errors import UserError

#: PyTorch's default wheel is for CUDA 13, which needs this driver and has no kernels for older GPUs than these.
CUDA_13_DRIVER = 580
CUDA_13_CAPABILITY = 7.5
#: Below these, no wheel of a PyTorch that ge2ae supports runs.
CUDA_12_DRIVER = 525
CUDA_12_CAPABILITY = 5.0
#: The wheel for CUDA 12.6 has no kernels for newer GPUs than these, such as the B200 and the RTX 50 series.
CUDA_12_NEWEST_CAPABILITY = 9.0
#: With any of these, the user or the scheduler has hidden the GPUs on purpose.
NONE_VISIBLE = ("", "-1", "NoDevFiles")


@dataclass(frozen=True)
class Gpu:
    """A GPU as `nvidia-smi` lists it, with its driver's version and its compute capability."""

    name: str
    driver: str
    capability: float


def refuse_unusable_gpus() -> None:
    """Raise `UserError` if the machine has GPUs that PyTorch cannot use.

    A run would otherwise go on, a hundred times as slowly, on the CPUs of a machine that was booked for its GPUs.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in NONE_VISIBLE or (torch.cuda.is_available() and _has_kernels()):
        return
    gpus = _installed_gpus()
    if gpus:
        gpu = _unusable(gpus)
        built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs only"
        raise UserError(
            f"PyTorch {torch.__version__}, built for {built}, cannot use this machine's {gpu.name} with driver "
            f"{gpu.driver}. {_cure(gpu)} To run on the CPU, set CUDA_VISIBLE_DEVICES to an empty value."
        )


def _has_kernels() -> bool:
    """Tell whether this build has kernels for the GPU, since `is_available` asks only the driver.

    A kernel (`sm_86`) runs on later GPUs of its major version, and portable code (`compute_86`) on all later ones.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    capability = torch.cuda.get_device_capability()
    return not built or any(
        capability >= (int(major), int(minor)) and (kind == "compute" or capability[0] == int(major))
        for kind, major, minor in built
    )


def _unusable(gpus: list[Gpu]) -> Gpu:
    """Return the GPU to name: the one that PyTorch sees and has no kernels for, or else the oldest."""
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        gpus = [gpu for gpu in gpus if gpu.capability == float(f"{major}.{minor}")] or gpus
    return min(gpus, key=lambda gpu: gpu.capability)


def _cure(gpu: Gpu) -> str:
    driver = int(gpu.driver.partition(".")[0])
    if driver < CUDA_12_DRIVER or gpu.capability < CUDA_12_CAPABILITY:
        return f"It needs driver {CUDA_12_DRIVER} or newer, and a compute capability of {CUDA_12_CAPABILITY} or more."
    if gpu.capability > CUDA_12_NEWEST_CAPABILITY and driver < CUDA_13_DRIVER:
        return f"It needs a build for CUDA 13, and for that driver {CUDA_13_DRIVER} or newer. Update the driver first."
    wheel = "13.0" if driver >= CUDA_13_DRIVER and gpu.capability >= CUDA_13_CAPABILITY else "12.6"
    if wheel == torch.version.cuda:
        return "That build fits, so check CUDA_VISIBLE_DEVICES, and what `torch.cuda.init()` raises."
    index = f"https://download.pytorch.org/whl/cu{wheel.replace('.', '')}"
    release = torch.__version__.partition("+")[0]
    return f"Install the right build with `pip install --force-reinstall torch=={release} torchvision -i {index}`."


@cache
def _installed_gpus() -> list[Gpu]:
    """List the GPUs by the driver's own tool. A login node often has the tool and no GPU."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, errors="replace")
    if listed.returncode:
        return []
    rows = [line.rsplit(", ", 2) for line in listed.stdout.splitlines()]
    return [Gpu(row[0], row[1], float(row[2])) for row in rows if len(row) == 3 and row[2].replace(".", "").isdecimal()]
