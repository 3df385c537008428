"""Our own training checkpoints, which say where in their tensors the encoder lies."""

from pathlib import Path
from typing import Any

from ge2ae.encoders.file import from_description
from ge2ae.encoders.keys import Tensors, take
from ge2ae.encoders.stored import StoredEncoder


def read_checkpoint(checkpoint: dict[str, Any], path: Path) -> StoredEncoder | None:
    details = checkpoint.get("meta", {}).get("ge2ae", {})
    if "encoder_description" not in details:
        return None
    tensors = encoder_tensors(checkpoint["state_dict"], details["encoder_prefixes"])
    return from_description(details["encoder_description"], tensors, path)


def encoder_tensors(model_tensors: Tensors, prefixes: dict[str, str]) -> Tensors:
    """`prefixes` maps the start of a name in a task's model to its start in the encoder file."""
    rest = dict(model_tensors)
    return {new + name: tensor for old, new in prefixes.items() for name, tensor in take(rest, old).items()}
