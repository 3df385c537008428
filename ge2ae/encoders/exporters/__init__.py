"""Writes an encoder in another library's format.

Each format is a module with `write` and, if it can hold a classifier, `write_classifier`. Both return the line of
Python that loads the result, with `PATH` in place of its path.
"""

import importlib
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ge2ae.utils.errors import ConfigError

if TYPE_CHECKING:
    from ge2ae.encoders.preprocessing import Preprocessing
    from ge2ae.encoders.stored import StoredEncoder

MODULES = {"timm": "to_timm", "hf": "to_huggingface", "onnx": "to_onnx", "ge2ae": "to_file"}


def export(
    encoder: "StoredEncoder", kind: str, path: Path, keep_head: bool = False, resizing: "Preprocessing | None" = None
) -> str:
    """Export an encoder, and return the line of Python that loads it.

    Args:
        encoder: The encoder to export.
        kind: The format, a key of `MODULES`.
        path: The new file or folder.
        keep_head: Whether the classifier is kept, which must read the encoder's own embedding.
        resizing: How the encoder alone was brought to its native size when it was scored, which the export repeats.
            Without it, the export is as its publisher has it.
    """
    module = importlib.import_module(f"{__name__}.{MODULES[kind]}")
    write = module.write_classifier if keep_head else module.write
    options = {"resizing": resizing} if resizing else {}
    return write_atomically(partial(write, encoder, **options), path)


def check_is_new(path: Path) -> None:
    """Refuse a path that is a file, or a folder with anything in it."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise ConfigError(f"{path} exists already. Give a new --out.")


def write_atomically(write: Callable[[Path], str], path: Path) -> str:
    """Run `write` in a scratch folder and move its files to `path`, so that only a whole export appears."""
    check_is_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as scratch:
        usage = write(Path(scratch, path.name))
        names = [written.name for written in Path(scratch).iterdir()]  # A large ONNX model is two files.
        for name in names:
            check_is_new(path.parent / name)
        if path.is_dir():
            path.rmdir()
        for name in names:
            shutil.move(Path(scratch, name), path.parent / name)
    return usage.replace("PATH", repr(str(path)))
