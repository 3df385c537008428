"""Other libraries' encoders. A file here, or a plug-in, that defines `read_checkpoint` adds a checkpoint format.

`read_checkpoint(checkpoint, path)` returns `None` for a checkpoint in another format. What the file does not say goes
into the encoder's `guesses`. The user's options are applied afterwards; a reader that needs one sooner takes `options`.
A checkpoint that no importer knows is searched for an encoder, by `state_dicts`.
"""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import msgspec
from safetensors.torch import load_file

from ge2ae.encoders.importers.preferred import (
    best_key,
    is_self_distilled,
    refuse_other_teacher,
    refuse_unreadable_average,
)
from ge2ae.encoders.importers.state_dicts import read_state_dict
from ge2ae.encoders.importers.unmerged import with_merged_adapters
from ge2ae.encoders.spec import NO_OPTIONS, EncoderOptions
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.utils.errors import CheckpointError
from ge2ae.utils.logging import log
from ge2ae.utils.plugins import broken_plugins, collect, skip_if_broken
from ge2ae.utils.torch_files import load_foreign_checkpoint


@runtime_checkable
class Importer(Protocol):
    """The `read_checkpoint` of a checkpoint format."""

    def __call__(self, checkpoint: dict[str, Any], path: Path, **options: EncoderOptions) -> StoredEncoder | None: ...


def read_checkpoint_file(path: Path, options: EncoderOptions = NO_OPTIONS) -> StoredEncoder:
    """Import the encoder from a checkpoint file, by the importer of its format or else by searching it."""
    checkpoint: dict[str, Any] = load_file(path) if path.suffix == ".safetensors" else load_foreign_checkpoint(path)
    checkpoint = with_merged_adapters(checkpoint, path, options)
    if isinstance(checkpoint, dict) and (encoder := _preferred_encoder(checkpoint, path, options)):
        return encoder
    beside = f"Since a config.json lies beside it, try hf:{path.parent} or timm:local-dir:{path.parent}. "
    raise CheckpointError(
        f"{path} is no checkpoint that ge2ae can import. It finds plain ViTs, ResNets and GFNets by itself. "
        f"{beside if path.with_name('config.json').is_file() else ''}For the weights of a timm model, add "
        f"--encoder-option timm=NAME. For other models, try hf:ORG/NAME or py:MODULE:FUNCTION. "
        f"If it holds a pickled model, save that model's state_dict() instead.{broken_plugins()}"
    )


def _preferred_encoder(checkpoint: dict[str, Any], path: Path, options: EncoderOptions) -> StoredEncoder | None:
    """Import the entry that the user names, or else the one that the checkpoint or its method prefers."""
    if options.key is not None:
        return _encoder(checkpoint, path, options)
    if key := best_key(checkpoint, path):
        log(f"{path} holds plain and averaged weights. Its training validated those in {key}, so they are read.")
        return _encoder(checkpoint, path, msgspec.structs.replace(options, key=key))
    refuse_unreadable_average(checkpoint, path)
    if options.prefix is None and is_self_distilled(checkpoint):
        # Of DINO's and iBOT's two networks, the teacher is the one that their results use.
        teacher = _encoder(checkpoint, path, msgspec.structs.replace(options, key="teacher"))
        return teacher and replace(teacher, guesses={**teacher.guesses, "key": "teacher"})
    if options.prefix is None and options.timm is None:
        refuse_other_teacher(checkpoint, path)
    return _encoder(checkpoint, path, options)


def _encoder(checkpoint: dict[str, Any], path: Path, options: EncoderOptions) -> StoredEncoder | None:
    is_at_top = options.key is None or isinstance(checkpoint.get(options.key), dict)
    is_plain = is_at_top and options.prefix is None and options.timm is None
    known = import_checkpoint(checkpoint, path, options) if is_plain else None
    return known or read_state_dict(checkpoint, path, options)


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
