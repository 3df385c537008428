"""Other libraries' encoders. A file here that defines `read_checkpoint` adds a checkpoint format.

`read_checkpoint(checkpoint, path)` returns `None` for a checkpoint in another format. What the file does not say goes
into the encoder's `guesses`. The user's options are applied afterwards; a reader that needs one sooner takes `options`.
"""

import inspect
from pathlib import Path

from ge2ae.discovery import collect
from ge2ae.encoders.options import Options
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.errors import UserError, some_of


def read_checkpoint_file(path: Path, options: Options | None = None) -> StoredEncoder:
    from ge2ae.compat.checkpoints import load_checkpoint  # Imports OpenMMLab, which other sources do without.

    checkpoint = load_checkpoint(path)
    if key := (options or {}).get("key"):
        entries = [n for n, e in checkpoint.items() if isinstance(e, dict)] if isinstance(checkpoint, dict) else []
        if key not in entries:
            raise UserError(f"{path} has no entry {key!r}. Its entries are: {some_of(entries, 20) or 'none'}.")
    for read in collect(__name__, "read_checkpoint") if isinstance(checkpoint, dict) else ():
        takes_options = "options" in inspect.signature(read).parameters
        if (encoder := read(checkpoint, path, **({"options": options} if takes_options else {}))) is not None:
            return encoder
    raise UserError(
        f"{path} is no checkpoint that ge2ae can import. It reads the ViTs of MAE, DINO, DINOv2, iBOT and "
        "mmpretrain, GFNet, and its own. For other models, try hf:ORG/NAME or timm:NAME."
    )
