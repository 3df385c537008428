"""Other libraries' encoders. A file here, or a plug-in, that defines `read_checkpoint` adds a checkpoint format.

`read_checkpoint(checkpoint, path)` returns `None` for a checkpoint in another format. What the file does not say goes
into the encoder's `guesses`. The user's options are applied afterwards; a reader that needs one sooner takes `options`.
"""

import inspect
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ge2ae.encoders.options import Options
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.utils.errors import UserError, some_of
from ge2ae.utils.plugins import broken_plugins, collect, passed_over_if_broken
from ge2ae.utils.torch_files import load_checkpoint


@runtime_checkable
class Importer(Protocol):
    def __call__(self, checkpoint: dict[str, Any], path: Path, **options: Options | None) -> StoredEncoder | None: ...


def read_checkpoint_file(path: Path, options: Options | None = None) -> StoredEncoder:
    checkpoint = load_checkpoint(path)
    if key := (options or {}).get("key"):
        entries = [n for n, e in checkpoint.items() if isinstance(e, dict)] if isinstance(checkpoint, dict) else []
        if key not in entries:
            raise UserError(f"{path} has no entry {key!r}. Its entries are: {some_of(entries, 20) or 'none'}.")
    if isinstance(checkpoint, dict) and (encoder := import_checkpoint(checkpoint, path, options)):
        return encoder
    raise UserError(
        f"{path} is no checkpoint that ge2ae can import. It reads the ViTs of MAE, DINO, DINOv2, iBOT and "
        f"mmpretrain, GFNet, and its own. For other models, try hf:ORG/NAME or timm:NAME.{broken_plugins()}"
    )


def import_checkpoint(checkpoint: dict[str, Any], path: Path, options: Options | None = None) -> StoredEncoder | None:
    """By the first importer that knows its format."""
    for read in collect(__name__, "read_checkpoint", Importer):  # type: ignore[type-abstract]
        takes_options = "options" in inspect.signature(read).parameters
        with passed_over_if_broken(read, "read_checkpoint"):
            if (encoder := read(checkpoint, path, **({"options": options} if takes_options else {}))) is not None:
                return encoder
    return None
