"""Findings about this machine, each with its cure. Libraries are imported late, since they may be the problem."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

from packaging.requirements import Requirement

from ge2ae.benchmark.executors.process import ONE_NODE, cause_of_failure
from ge2ae.diagnostics.finding import NETWORK_HINT, Finding
from ge2ae.tasks import all_tasks, built_in_tasks
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import ConfigError, UserError
from ge2ae.utils.launcher import Launcher
from ge2ae.utils.plugins import plugins
from ge2ae.utils.version import VERSION

SHOWN_LIBRARIES = ("torch", "torchvision", "timm", "mmengine", "mmcv-lite", "mmdet", "mmsegmentation", "mmpretrain")
#: Loaders take at most half. In pre-training, eight of them hold 24 batches of 128 crops each.
MIN_SHARED_GB = 8
SHARED_CURE = "Loaders will start fewer workers, and may be slow. Give a container more with --shm-size."
#: Three checkpoints of a ViT-L, which a run holds while it saves.
MIN_DISK_GB = 15
TRIAL_TIMEOUT_SECONDS = 900


def examine_machine(work_dir: Path, launcher: Launcher = "none", kinds: Sequence[str] = ()) -> Iterator[Finding]:
    """Check the installation and the machine, and then take one step of each task.

    Args:
        work_dir: Where runs will be written. Its free space is checked.
        launcher: What started the ranks, each of which calls this. With `none`, the trial starts its own.
        kinds: The tasks to try, by default all.
    """
    known = [task.kind for task in built_in_tasks()]
    unknown = [kind for kind in kinds if kind not in known]
    if unknown:
        raise ConfigError(f"The doctor has no trial of the task {unknown[0]!r}. Choose from: {', '.join(known)}.")
    yield from _versions()
    yield _free_space("shared memory", Path("/dev/shm"), MIN_SHARED_GB, SHARED_CURE)
    yield _free_space(
        "disk", work_dir, MIN_DISK_GB, "Checkpoints of large models need more. Write runs to another disk."
    )
    try:
        import ge2ae.plugin  # noqa: F401
    except Exception as error:  # A broken installation may raise anything.
        cure = "" if isinstance(error, UserError) else "Install into a new environment, as `make setup` does."
        yield Finding("PROBLEM", "import", f"{type(error).__name__}: {error}", cure)
        return
    yield from _plugins()
    devices = _devices()
    yield devices
    if devices.verdict == "PROBLEM":
        return
    if launcher == "none":
        yield _precision()
        yield _ops()
        yield from _trial_in_own_processes(kinds)
    else:  # Before a rank has chosen its GPU, nothing may touch one.
        from ge2ae.diagnostics.trial import try_tasks

        yield from try_tasks(launcher, kinds)


def _versions() -> Iterator[Finding]:
    installed = []
    for wanted in map(Requirement, requires("ge2ae") or ()):
        if wanted.marker is not None:  # It belongs to an extra, or to another platform.
            continue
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
            text = f"{plugin} is left out, since {plugin.problem}"
            yield Finding("warning", "plug-in", text, "Mend or uninstall it.")
        else:
            yield Finding("ok", "plug-in", str(plugin))


def _free_space(topic: str, folder: Path, min_gb: float, cure: str) -> Finding:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free / 1e9
    text = f"{free:.1f} GB free in {existing}"
    return Finding("ok", topic, text) if free >= min_gb else Finding("warning", topic, text, cure)


def _devices() -> Finding:
    import torch

    from ge2ae.utils.gpus import refuse_unusable_gpus

    try:
        refuse_unusable_gpus()
    except UserError as error:
        return Finding("PROBLEM", "devices", str(error))
    if not torch.cuda.is_available():
        return Finding("ok", "devices", f"{usable_cores()} cores, and no GPU")
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    listed = ", ".join(f"{gpu.name} ({gpu.total_memory / 2**30:.0f} GiB)" for gpu in gpus)
    return Finding("ok", "devices", f"{listed}; CUDA {torch.version.cuda}; {usable_cores()} cores")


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


def _trial_in_own_processes(kinds: Sequence[str]) -> Iterator[Finding]:
    """Run the trial under torchrun, with one process for each GPU, or two on a CPU."""
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 2
    command = [sys.executable, "-m", "ge2ae.cli.torchrun", *ONE_NODE, "--nproc-per-node", str(count), "--module"]
    command += ["--", "ge2ae.diagnostics.trial", *kinds]
    variables = {**os.environ, "GRACE_SECONDS": "5"}
    seen: list[Finding] = []
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True) as trial,
    ):
        watchdog = threading.Timer(TRIAL_TIMEOUT_SECONDS, trial.terminate)
        watchdog.daemon = True
        watchdog.start()
        for line in trial.stdout or ():
            if not line.startswith('{"verdict"'):
                continue
            finding = Finding(**json.loads(line))
            if finding not in seen:  # Every rank reports a problem.
                seen.append(finding)
                yield finding
        timed_out = watchdog.finished.is_set()
        status = trial.wait()
        watchdog.cancel()
        errors.seek(0)
        cause = f"It hung for {TRIAL_TIMEOUT_SECONDS} seconds." if timed_out else cause_of_failure(status, list(errors))
    if not status:
        yield trial_passed(count)
    elif all(finding.verdict != "PROBLEM" for finding in seen):
        yield Finding("PROBLEM", "processes", f"the trial failed. {cause.strip()}", NETWORK_HINT)


def trial_passed(ranks: int) -> Finding:
    """Return the doctor's last line for a trial that all of its ranks have finished."""
    subject = {1: "one process", 2: "both processes"}.get(ranks, f"all {ranks} processes")
    return Finding("ok", "processes", f"{subject} took every step")
