"""Other libraries' encoders. A file here, or a plug-in, that defines `read_checkpoint` adds a checkpoint format.

`read_checkpoint(checkpoint, path)` returns `None` for a checkpoint in another format. What the file does not say goes
into the encoder's `guesses`. The user's options are applied afterwards; a reader that needs one sooner takes `options`.
A checkpoint that no importer knows is searched for an encoder, by `state_dicts`.
"""

import inspect
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from safetensors.torch import load_file

from ge2ae.encoders.importers.state_dicts import read_state_dict
from ge2ae.encoders.importers.unmerged import with_merged_adapters
from ge2ae.encoders.spec import NO_OPTIONS, EncoderOptions
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.utils.errors import CheckpointError
from ge2ae.utils.plugins import broken_plugins, collect, skip_if_broken
from ge2ae.utils.torch_files import load_checkpoint


@runtime_checkable
class Importer(Protocol):
    """The `read_checkpoint` of a checkpoint format."""

    def __call__(self, checkpoint: dict[str, Any], path: Path, **options: EncoderOptions) -> StoredEncoder | None: ...


def read_checkpoint_file(path: Path, options: EncoderOptions = NO_OPTIONS) -> StoredEncoder:
    """Import the encoder from a checkpoint file, by the importer of its format or else by searching it."""
    checkpoint: dict[str, Any] = load_file(path) if path.suffix == ".safetensors" else load_checkpoint(path)
    checkpoint = with_merged_adapters(checkpoint, path, options)
    if isinstance(checkpoint, dict):
        is_at_top = options.key is None or isinstance(checkpoint.get(options.key), dict)
        is_plain = is_at_top and options.prefix is None and options.timm is None
        known = import_checkpoint(checkpoint, path, options) if is_plain else None
        encoder = known or read_state_dict(checkpoint, path, options)
        if encoder:
            return encoder
    beside = f"Since a config.json lies beside it, try hf:{path.parent} or timm:local-dir:{path.parent}. "
    raise CheckpointError(
        f"{path} is no checkpoint that ge2ae can import. It finds plain ViTs, ResNets and GFNets by itself. "
        f"{beside if path.with_name('config.json').is_file() else ''}For the weights of a timm model, add "
        f"--encoder-option timm=NAME. For other models, try hf:ORG/NAME or py:MODULE:FUNCTION.{broken_plugins()}"
    )


def import_checkpoint(
    checkpoint: dict[str, Any], path: Path, options: EncoderOptions = NO_OPTIONS
) -> StoredEncoder | None:
    """Import a loaded checkpoint by the first importer that knows its format. Return `None` if none does."""
    for read in collect(__name__, "read_checkpoint", Importer):  # type: ignore[type-abstract]
        keywords = {"options": options} if "options" in inspect.signature(read).parameters else {}
        with skip_if_broken(read, "read_checkpoint"):
            encoder = read(checkpoint, path, **keywords)
            if encoder is not None:
                return encoder
    return None
