"""Reads PyTorch's files without running anything from them, and without OpenMMLab.

Unrestricted unpickling would run any code in the file, and so would allowing the `getattr` that mmengine's
`HistoryBuffer` pickles. Both map to inert stand-ins, at the price of the logged loss history, and so do
the paths among a training script's stored arguments.
"""

import argparse
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import save, save_file
from torch.serialization import MAP_LOCATION

from ge2ae.utils.errors import CheckpointError
from ge2ae.utils.inert_pickles import is_torchscript, load_inertly
from ge2ae.utils.storage import atomic_path


class _Inert:
    """Stands in for an object that must not be built from a pickle."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _harmless_globals() -> list[Any]:
    rebuild_array = np.zeros(1).__reduce__()[0]
    rebuild_scalar = np.float64().__reduce__()[0]
    return [
        (_Inert, "mmengine.logging.history_buffer.HistoryBuffer"),
        (_Inert, "builtins.getattr"),
        (dict, "mmengine.config.config.ConfigDict"),
        *(
            (_Inert, f"{module}.{system}Path")
            for module in ("pathlib", "pathlib._local")
            for system in ("Posix", "Windows")
        ),
        argparse.Namespace,
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
        *((rebuild_array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
        *((rebuild_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    ]


def load_checkpoint(filename: str | Path, map_location: MAP_LOCATION = "cpu", mmap: bool = False) -> dict[str, Any]:
    """Read a local PyTorch checkpoint without running anything from it."""
    path = Path(filename).expanduser()
    if not path.is_file():
        raise CheckpointError(f"The checkpoint {path} does not exist. Check the path.")
    try:
        with torch.serialization.safe_globals(_harmless_globals()):
            checkpoint = torch.load(path, map_location=map_location, weights_only=True, mmap=mmap)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        refused = re.search(r"GLOBAL (\S+)", str(error))
        problem = f"holds {refused[1]}, which could run code when loaded" if refused else "is damaged or no checkpoint"
        raise CheckpointError(f"{path} {problem}. Use a checkpoint of tensors and plain values.") from error
    return _defused(checkpoint)


def load_foreign_checkpoint(path: Path) -> Any:
    """Read another program's checkpoint without running anything from it, whatever objects it also holds."""
    try:
        if not is_torchscript(path):
            try:
                return load_checkpoint(path)
            except CheckpointError as error:
                # Any other cause may be a tar file, which PyTorch would unpack.
                if not isinstance(error.__cause__, pickle.UnpicklingError):
                    raise
        return _defused(load_inertly(path))
    except CheckpointError:
        raise
    except Exception as error:  # A damaged pickle raises errors of any kind.
        raise CheckpointError(f"{path} is damaged or no checkpoint. Copy it again.") from error


def _defused(checkpoint: Any) -> Any:
    if isinstance(checkpoint, dict):
        ((checkpoint.get("message_hub") or {}).get("log_scalars") or {}).clear()
        # `Runner.resume` would execute `config` as Python, and leaves `cfg` alone.
        meta = checkpoint.get("meta")
        if isinstance(meta, dict) and "config" in meta:
            meta.setdefault("cfg", meta.pop("config"))
    return checkpoint


def as_safetensors(tensors: Mapping[str, torch.Tensor], metadata: dict[str, str]) -> bytes:
    """Serialise tensors as safetensors."""
    return save(_untied(tensors), metadata)


def write_safetensors(path: Path, tensors: Mapping[str, torch.Tensor], metadata: dict[str, str]) -> None:
    """Write tensors as safetensors atomically, without the two copies in memory that `as_safetensors` makes."""
    with atomic_path(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(_untied(tensors), partial, metadata)
        except SafetensorError:  # Python's own write names a full disk as such.
            partial.write_bytes(as_safetensors(tensors, metadata))
        partial.chmod(mode)  # `save_file` makes the file private to its owner, whatever the umask.


def _untied(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the tensors on the host, with copies of tied weights, which safetensors refuses."""
    untied = {}
    seen = set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        untied[name] = tensor.clone() if storage in seen else tensor
        seen.add(storage)
    return untied
