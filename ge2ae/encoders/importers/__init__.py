"""Other libraries' encoders. A file here that defines `read_checkpoint` adds a checkpoint format.

`read_checkpoint(checkpoint, path)` returns `None` for a checkpoint in another format.
"""

from pathlib import Path

from ge2ae.discovery import collect
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.errors import UserError


def read_checkpoint_file(path: Path) -> StoredEncoder:
    from ge2ae.compat.checkpoints import load_checkpoint  # Imports OpenMMLab, which other sources do without.

    checkpoint = load_checkpoint(path)
    for read in collect(__name__, "read_checkpoint") if isinstance(checkpoint, dict) else ():
        if (encoder := read(checkpoint, path)) is not None:
            return encoder
    raise UserError(
        f"{path} is no checkpoint that ge2ae can import. It reads the ViTs of MAE, DINO, DINOv2, iBOT and "
        "mmpretrain, GFNet, and its own. For other models, try hf:ORG/NAME or timm:NAME."
    )
