"""The encoder file: safetensors with a JSON description. `docs/formats.md` specifies it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ge2ae.encoders.stored import Part, Provenance, StoredEncoder
from ge2ae.errors import UserError
from ge2ae.models.architecture import Normalization, ViTArchitecture
from ge2ae.storage import atomic_path, check_format_version

FORMAT_VERSION = 1
FILE_NAME = "encoder.safetensors"
METADATA_KEY = "ge2ae"


def write_encoder(encoder: StoredEncoder, path: Path) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "family": "vit",
        "architecture": asdict(encoder.architecture),
        "normalization": asdict(encoder.normalization),
        "provenance": asdict(encoder.provenance),
        "parts": {name: part.settings for name, part in encoder.parts.items()},
    }
    with atomic_path(path) as partial:
        # `save_file` would make the file private to its owner, whatever the umask.
        partial.write_bytes(save(encoder.all_tensors(), {METADATA_KEY: json.dumps(description)}))


def read_encoder(path: Path) -> StoredEncoder:
    cure = f"Give the {FILE_NAME} that a ge2ae run wrote."
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if METADATA_KEY not in metadata:
                raise UserError(f"{path} has no ge2ae description, so its architecture is unknown. {cure}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is damaged or is no encoder file ({error}). {cure}") from error
    try:
        description = json.loads(metadata[METADATA_KEY])
        check_format_version(path, description["format_version"], FORMAT_VERSION)
        encoder = _described(description, tensors, path)
        encoder.check(path)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError) as error:
        raise UserError(f"{path} has a damaged description ({error!r}). {cure}") from error
    return encoder


def _described(description: dict[str, Any], tensors: dict[str, Tensor], path: Path) -> StoredEncoder:
    if description["family"] != "vit":
        raise UserError(f"{path} holds a {description['family']!r} encoder, which needs a newer ge2ae.")
    parts = {}
    for name, settings in description["parts"].items():
        keys = [key for key in tensors if key.startswith(f"{name}.")]
        parts[name] = Part(settings, {key.removeprefix(f"{name}."): tensors.pop(key) for key in keys})
    try:
        architecture = ViTArchitecture(**_with_tuples(description["architecture"]))
        normalization = Normalization(**_with_tuples(description["normalization"]))
    except UserError as error:
        raise ValueError(str(error)) from error
    if architecture.depth > len(tensors):  # Building even an empty model takes time for each block.
        raise ValueError(f"{architecture.depth} blocks in {len(tensors)} tensors")
    return StoredEncoder(architecture, normalization, tensors, Provenance(**description["provenance"]), parts)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
