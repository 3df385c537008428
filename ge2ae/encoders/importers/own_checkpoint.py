"""Our own training checkpoints, which say where in their tensors the encoder lies."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ge2ae.encoders.file import from_description
from ge2ae.encoders.keys import move_prefixes
from ge2ae.encoders.spec import NO_OPTIONS, EncoderOptions
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.utils.storage import fingerprint


def read_checkpoint(
    checkpoint: dict[str, Any], path: Path, options: EncoderOptions = NO_OPTIONS
) -> StoredEncoder | None:
    """Take the encoder out of a run's checkpoint, or return `None` for a checkpoint in another format."""
    details = (checkpoint.get("meta") or {}).get("ge2ae", {})
    if "encoder_description" not in details:
        return None
    tensors = move_prefixes(checkpoint[options.key or "state_dict"], details["encoder_prefixes"])
    encoder = from_description(details["encoder_description"], tensors, path, options.py)
    # Two moments of one run are two encoders, and not two seeds of one.
    group = fingerprint([encoder.provenance.group, checkpoint["meta"]["iter"] // details["accumulation"]])
    epochs = encoder.provenance.epochs and checkpoint["meta"]["epoch"]
    return replace(encoder, provenance=replace(encoder.provenance, group=group, epochs=epochs))
