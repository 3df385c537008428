"""Defect: since PyTorch 2.6, mmengine cannot read its own checkpoints, which pickle `HistoryBuffer`.

Unrestricted unpickling would run any code in the file, and so would allowing the `getattr` that
`HistoryBuffer` pickles. Both map to inert stand-ins, at the price of the logged loss history, and so do
the paths among a training script's stored arguments.
"""

import argparse
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.runner import CheckpointLoader

from ge2ae.errors import UserError


class _Inert:
    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _harmless_globals() -> list[Any]:
    array, scalar = np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]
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
        *((array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
        *((scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    ]


def load_checkpoint(filename: str | Path, map_location: Any = "cpu") -> Any:
    """Read a local PyTorch checkpoint without running anything from it."""
    path = Path(filename).expanduser()
    if not path.is_file():
        raise UserError(f"The checkpoint {path} does not exist. Check the path.")
    try:
        with torch.serialization.safe_globals(_harmless_globals()):
            checkpoint = torch.load(path, map_location=map_location, weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        refused = re.search(r"GLOBAL (\S+)", str(error))
        problem = f"holds {refused[1]}, which could run code when loaded" if refused else "is damaged or no checkpoint"
        raise UserError(f"{path} {problem}. Use a checkpoint of tensors and plain values.") from error
    if isinstance(checkpoint, dict):
        checkpoint.get("message_hub", {}).get("log_scalars", {}).clear()
        # `Runner.resume` would execute `config` as Python, and leaves `cfg` alone.
        if "config" in (meta := checkpoint.get("meta", {})):
            meta.setdefault("cfg", meta.pop("config"))
    return checkpoint


def install() -> None:
    CheckpointLoader.register_scheme(prefixes="", loader=load_checkpoint, force=True)
