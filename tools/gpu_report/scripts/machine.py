"""Describe the devices and the versions, and then fail if ge2ae cannot run with them."""

import json
import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

LIBRARIES = ("torchvision", "timm", "transformers", "mmengine", "numpy", "ge2ae")


def driver() -> str:
    """Return the version of NVIDIA's driver, or nothing."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, errors="replace")
    return "" if done.returncode else done.stdout.partition("\n")[0].strip()


def describe() -> dict[str, object]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.cuda.get_device_properties(index) for index in range(count)]
    cards = [f"{gpu.name} ({gpu.total_memory / 2**30:.0f} GiB)" for gpu in gpus]
    devices = ", ".join(f"{cards.count(card)} × {card}" for card in dict.fromkeys(cards)) or "No GPU"
    cores = len(os.sched_getaffinity(0))
    versions = [f"Python {platform.python_version()}", f"torch {torch.__version__}"]
    if gpus:
        versions += [f"CUDA {torch.version.cuda}", f"driver {driver() or 'unknown'}"]
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions.append(f"{library} {version(library)}")
    return {
        "description": f"{devices}, and {cores} {platform.machine()} cores. {', '.join(versions)}.",
        "gpu_memory": [gpu.total_memory for gpu in gpus],
        "cores": cores,
    }


def main() -> int:
    Path(sys.argv[1]).write_text(json.dumps(describe(), indent=2) + "\n")
    from ge2ae.utils.exits import exit_status
    from ge2ae.utils.gpus import refuse_unusable_gpus

    # mmengine imports yapf, for whose cache the stage's processes would otherwise race on a new machine.
    import mmengine  # noqa: F401  # isort: skip

    return exit_status(refuse_unusable_gpus)


if __name__ == "__main__":
    sys.exit(main())
