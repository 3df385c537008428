"""An encoder in another library's format. Each module's `write(encoder, path)` returns how to load the result."""

import importlib
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ge2ae.errors import UserError

if TYPE_CHECKING:
    from ge2ae.encoders.stored import StoredEncoder

MODULES = {"timm": "to_timm", "hf": "to_huggingface", "onnx": "to_onnx", "ge2ae": "to_file"}


def export(encoder: "StoredEncoder", kind: str, path: Path) -> str:
    """Nothing is overwritten, and nothing appears unless the export is whole."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise UserError(f"{path} exists already. Give a new --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as scratch:
        usage = importlib.import_module(f"{__name__}.{MODULES[kind]}").write(encoder, Path(scratch, path.name))
        if path.is_dir():
            path.rmdir()
        for written in Path(scratch).iterdir():  # A large ONNX model has its weights beside it.
            shutil.move(written, path.parent / written.name)
    return usage.replace("PATH", repr(str(path)))
