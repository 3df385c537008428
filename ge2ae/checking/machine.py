"""Findings about this machine, each with its cure. Libraries are imported late, since they may be the problem."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from ge2ae.jobs.attempt import ONE_NODE, cause_of_failure
from ge2ae.tasks import all_tasks
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import UserError
from ge2ae.utils.plugins import plugins
from ge2ae.utils.version import VERSION

SHOWN_LIBRARIES = ("torch", "torchvision", "timm", "mmengine", "mmcv-lite", "mmdet", "mmsegmentation", "mmpretrain")
#: A loader with 12 workers holds 24 batches of 128 crops, and eight of them share a node.
ENOUGH_SHARED_GB = 4
#: Three checkpoints of a ViT-L, which a run holds while it saves.
ENOUGH_DISK_GB = 15
TRIAL_SECONDS = 300


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warning", "PROBLEM"]
    topic: str
    text: str
    cure: str = ""


def examine_machine(work_dir: Path) -> Iterator[Finding]:
    yield from _versions()
    yield _free_space("shared memory", Path("/dev/shm"), ENOUGH_SHARED_GB, "Give a container more with --shm-size.")
    yield _free_space("disk", work_dir, ENOUGH_DISK_GB, "Checkpoints of large models need more. Use another --out.")
    try:
        import ge2ae.plugin  # noqa: F401
    except Exception as error:  # A broken installation may raise anything.
        cure = "" if isinstance(error, UserError) else "Install into a new environment, as `make setup` does."
        yield Finding("PROBLEM", "import", f"{type(error).__name__}: {error}", cure)
        return
    yield from _plugins()
    yield from (_devices(), _precision(), _ops())
    yield _two_processes()


def _versions() -> Iterator[Finding]:
    installed = []
    for wanted in (each for each in map(Requirement, requires("ge2ae") or ()) if each.marker is None):
        try:
            found = version(wanted.name)
        except PackageNotFoundError:
            found = None
        if found is None or not wanted.specifier.contains(found, prereleases=True):
            text = f"{wanted.name} is {found or 'not installed'}, and ge2ae is written for {wanted}."
            yield Finding("warning", "versions", text, f"Run: pip install '{wanted}'")
        if found and wanted.name in SHOWN_LIBRARIES:
            installed.append(f"{wanted.name} {found}")
    ours = [f"ge2ae {VERSION}", f"Python {platform.python_version()}"]
    yield Finding("ok", "versions", ", ".join([*ours, *installed]))


def _plugins() -> Iterator[Finding]:
    all_tasks()  # A task whose name is taken shows only then.
    for plugin in plugins():
        if plugin.problem:
            yield Finding(
                "warning", "plug-in", f"{plugin} is left out, since {plugin.problem}", "Mend or uninstall it."
            )
        else:
            yield Finding("ok", "plug-in", str(plugin))


def _free_space(topic: str, folder: Path, enough_gb: float, cure: str) -> Finding:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free / 1e9
    text = f"{free:.1f} GB free in {existing}"
    return Finding("ok", topic, text) if free >= enough_gb else Finding("warning", topic, text, cure)


def _devices() -> Finding:
    import torch

    if torch.cuda.is_available():
        gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
        listed = ", ".join(f"{gpu.name} ({gpu.total_memory / 2**30:.0f} GiB)" for gpu in gpus)
        return Finding("ok", "devices", f"{listed}; CUDA {torch.version.cuda}; {usable_cores()} cores")
    text = f"{usable_cores()} cores, and no GPU"
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return Finding("ok", "devices", text)
    built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs only"
    cure = f"This PyTorch is built for {built}. Install the build for the CUDA version that nvidia-smi shows."
    return Finding("warning", "devices", f"{text} that PyTorch can use", cure)


def _precision() -> Finding:
    from ge2ae.engine.devices import choose_precision

    return Finding("ok", "precision", f"training runs in {choose_precision('auto')}")


def _ops() -> Finding:
    from ge2ae.compat.mmcv_ops import NAME, TorchvisionOps

    import torch
    from mmcv.ops import nms, roi_align
    from mmengine.device import get_device

    source = "torchvision" if isinstance(sys.modules[NAME], TorchvisionOps) else "compiled mmcv"
    box = torch.tensor([[0.0, 0, 0, 2, 2]], device=get_device())
    try:
        nms(box[:, 1:], box[:, 0], 0.5)
        roi_align(box.new_ones(1, 1, 4, 4), box, 2)
    except RuntimeError as error:
        cure = "Install torch and torchvision together, from one index. Uninstall any compiled mmcv."
        return Finding("PROBLEM", "ops", f"{source} fails: {str(error).splitlines()[0]}", cure)
    return Finding("ok", "ops", f"NMS and RoIAlign come from {source}")


def _two_processes() -> Finding:
    import torch

    from ge2ae.data import synthetic

    on_gpus = torch.cuda.device_count() >= 2
    over = "NCCL" if on_gpus else "gloo"
    with tempfile.TemporaryDirectory() as folder:
        images = synthetic.generate(Path(folder), {"train": 4})["classes"]
        command = [sys.executable, "-m", "ge2ae.cli.torchrun", *ONE_NODE, "--nproc-per-node", "2", "--module", "--"]
        command += ["ge2ae", "pretrain", str(images), "--out", f"{folder}/run", "--arch", "micro", "--epochs", "1"]
        variables = {**os.environ, "GRACE_SECONDS": "5", **({} if on_gpus else {"CUDA_VISIBLE_DEVICES": ""})}
        with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True, errors="replace") as trial:
            try:
                lines = trial.communicate(timeout=TRIAL_SECONDS)[1].splitlines()
                cause = cause_of_failure(trial.returncode, lines) if trial.returncode else None
            except subprocess.TimeoutExpired:
                trial.terminate()
                cause = f"It hung for {TRIAL_SECONDS} seconds."
    if cause is None:
        return Finding("ok", "two processes", f"a pre-training step ran over {over}")
    cure = "Try NCCL_DEBUG=INFO, and NCCL_P2P_DISABLE=1." if on_gpus else "Try GLOO_SOCKET_IFNAME=lo."
    return Finding("PROBLEM", "two processes", f"a step over {over} failed. {cause}", cure)
