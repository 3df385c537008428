"""Finding, reading, writing and adapting the checkpoints of a run."""

import re
import zipfile
from pathlib import Path
from typing import Any

import ge2ae.compat  # noqa: F401

import torch
from mmengine.device import get_device
from mmengine.runner import CheckpointLoader, save_checkpoint
from torch import Tensor, nn
from torch.serialization import MAP_LOCATION

from ge2ae.records.result import LAST_CHECKPOINT_NAME
from ge2ae.utils.errors import CheckpointError, format_list
from ge2ae.utils.logging import warn
from ge2ae.utils.storage import atomic_path, check_format_version
from ge2ae.utils.torch_files import load_checkpoint

FORMAT_VERSION = 1
#: The layers with a row for each class, as mmpretrain's, mmdet's and mmseg's heads name them.
CLASS_LAYER = re.compile(r"head\b.*\b(fc|head|fc_cls|fc_reg|conv_logits|conv_seg|\w+_cls)(\.\d+)?\.(weight|bias)$")


def read_checkpoint(filename: str, map_location: MAP_LOCATION = "cpu") -> dict[str, Any]:
    """Read a training checkpoint, and check its format version.

    For a GPU, the file is mapped, so that a node's ranks share one copy of it in the page cache.
    """
    if filename.endswith(".safetensors"):
        raise CheckpointError(f"{filename} holds weights alone. Give a .pth checkpoint, or a finished run's folder.")
    if get_device() != "cpu" and zipfile.is_zipfile(filename):
        checkpoint = load_checkpoint(filename, map_location, mmap=True)
    else:
        checkpoint = CheckpointLoader.load_checkpoint(filename, map_location, logger="silent")
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise CheckpointError(f"{filename} has no state_dict. Give a checkpoint that a training run wrote.")
    details = checkpoint.get("meta", {}).get("ge2ae")
    if details:
        check_format_version(Path(filename), details.get("format_version"), FORMAT_VERSION)
    return checkpoint


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write a checkpoint atomically, so that a run which is killed leaves no partial one."""
    with atomic_path(path) as unfinished:
        save_checkpoint(checkpoint, str(unfinished))


def plain_copy(value: Any) -> Any:
    """Copy a checkpoint to the host, without ConfigDict and NumPy values, which a bare `torch.load` refuses."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: plain_copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain_copy(item) for item in value]
    if isinstance(value, tuple):
        return tuple(plain_copy(item) for item in value)
    return value.tolist() if type(value).__module__ == "numpy" else value


def reset_class_layers(tensors: dict[str, Tensor], model: nn.Module, source: str) -> dict[str, Tensor]:
    """Return `tensors` with the model's own, untrained class layers in place of those for another number of classes."""
    untrained = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if CLASS_LAYER.search(name) and name in tensors
        if tensors[name].shape != tensor.shape and tensors[name].shape[1:] == tensor.shape[1:]
    }
    if untrained:
        warn(f"{source} has another number of classes, so these start untrained: {format_list(untrained, 10)}.")
    return {**tensors, **untrained}


def last_checkpoint(folder: Path) -> Path | None:
    """Return the checkpoint that the folder's pointer file names, or `None` without a pointer.

    Only its name is used, since the pointer holds an absolute path and the folder may have moved.
    """
    pointer = folder / LAST_CHECKPOINT_NAME
    if not pointer.is_file():
        return None
    return folder / Path(pointer.read_text(errors="replace").strip()).name


def checkpoints_in(folder: Path) -> list[Path]:
    """List a folder's checkpoints, the newest first."""
    found = [path for path in folder.glob("*.pth") if re.fullmatch(r"(epoch|iter)_\d+\.pth", path.name)]
    return sorted(found, key=lambda path: (path.stat().st_mtime_ns, len(path.name), path.name), reverse=True)


def newest_valid_checkpoint(folder: Path) -> Path | None:
    """Return the checkpoint to resume from: the last one, or if that is damaged, the one before it."""
    last = last_checkpoint(folder)
    candidates = [path for path in checkpoints_in(folder) if path != last]
    if last:  # A copy of a folder may lack the pointer.
        candidates.insert(0, last)
    for path in candidates:
        if _is_intact(path):
            return _last_or_successor(path) if path == last else path
        warn(f"Warning: the checkpoint {path} is damaged or missing.")
    if last:
        raise CheckpointError(
            f"{folder} has no whole checkpoint. Restore one, or delete {LAST_CHECKPOINT_NAME} there to start again."
        )
    return None


def _last_or_successor(last: Path) -> Path:
    """Return `last`, or a later checkpoint that the pointer does not name yet.

    A run may be killed between a checkpoint and its pointer. Nothing would ever delete that file.
    """
    pointed_at = (last.parent / LAST_CHECKPOINT_NAME).stat().st_mtime_ns
    later = [
        path
        for path in checkpoints_in(last.parent)
        if path != last and path.stat().st_mtime_ns >= pointed_at and _is_intact(path)
    ]
    if not later:
        return last
    # The times of a folder that was copied say nothing.
    return max(last, *later, key=lambda path: load_checkpoint(path, mmap=True).get("meta", {}).get("iter", 0))


def _is_intact(path: Path) -> bool:
    """Verify the checksums that `torch.save` writes, which `torch.load` does not."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile, ValueError, RuntimeError, EOFError):
        return False
