"""The encoder file: safetensors with a JSON description. `docs/reference/formats.md` specifies it."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ge2ae.encoders.importers.own_module import with_present_code
from ge2ae.encoders.keys import pop_prefix
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.stored import FAMILIES, PROJECTION_PREFIX, Part, Provenance, StoredEncoder, check_tensors
from ge2ae.models.architecture import ModuleArchitecture, Normalization, stated_fields
from ge2ae.models.decoders import FrequencyDecoder, PixelDecoder
from ge2ae.models.layers import layer_count
from ge2ae.utils.errors import CheckpointError, UserError
from ge2ae.utils.storage import check_format_version, write_bytes
from ge2ae.utils.torch_files import as_safetensors

FORMAT_VERSION = 1
METADATA_KEY = "ge2ae"
CHECKSUM_KEY = "ge2ae_crc32"


def describe(encoder: StoredEncoder) -> str:
    """Return all that an encoder file holds beside the tensors, as JSON."""
    architecture = encoder.architecture
    # A release that knows no layer refuses one among the architecture's fields. Elsewhere it would overlook it.
    layer = {"layer": encoder.layer} if encoder.layer else {}
    description = {
        "format_version": FORMAT_VERSION,
        "family": architecture.family,
        "architecture": {f.name: getattr(architecture, f.name) for f in stated_fields(architecture)} | layer,
        "normalization": asdict(encoder.normalization),
        "provenance": asdict(encoder.provenance),
        "parts": {name: part.settings for name, part in encoder.parts.items()},
    }
    if encoder.guesses:
        description["guesses"] = dict(encoder.guesses)
    if encoder.preprocessing:
        description["preprocessing"] = asdict(encoder.preprocessing)
    if encoder.projection is not None:
        description["projection"] = sorted(encoder.projection)
    return json.dumps(description)


def write_encoder(encoder: StoredEncoder, path: Path) -> None:
    """Write an encoder file."""
    tensors = encoder.all_tensors() | encoder.projection_tensors()
    write_bytes(path, as_safetensors(tensors, {METADATA_KEY: describe(encoder), CHECKSUM_KEY: checksum(tensors)}))


def is_ge2ae_file(path: Path) -> bool:
    """Tell whether ge2ae wrote a safetensors file. An unreadable one counts, so that `read_encoder` reports it."""
    try:
        with safe_open(path, framework="pt") as file:
            return any(key.startswith(METADATA_KEY) for key in file.metadata() or {})
    except (SafetensorError, OSError):
        return True


def read_encoder(path: Path, function: str | None = None) -> StoredEncoder:
    """Read and check an encoder file. If it holds a user's own module, `function` must name the code that builds it."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if METADATA_KEY not in metadata:
                raise CheckpointError(
                    f"{path} has no ge2ae description, so its architecture is unknown. If a config.json lies "
                    f"beside it, give hf:{path.parent} or timm:local-dir:{path.parent}."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise CheckpointError(f"{path} is damaged or is no encoder file ({error}). Copy it again.") from error
    encoder = from_description(metadata[METADATA_KEY], tensors, path, function)
    if CHECKSUM_KEY in metadata and metadata[CHECKSUM_KEY] != checksum(tensors):
        raise CheckpointError(
            f"The tensors in {path} have changed since it was written, so copy it again. "
            f"If you edited them, save it without the entry {CHECKSUM_KEY} of its metadata."
        )
    return encoder


def checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return the CRC-32 of the tensors' bytes, in the order of their names."""
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def from_description(
    text: str, tensors: Mapping[str, Tensor], path: Path, function: str | None = None
) -> StoredEncoder:
    """Rebuild and check an encoder from the results of `describe`, `all_tensors` and `projection_tensors`.

    Args:
        text: The description, as JSON.
        tensors: The tensors of the encoder and its parts.
        path: The file that they came from, for messages.
        function: The code that builds a user's own module. The function that the description names is never run.
    """
    try:
        description = json.loads(text)
        check_format_version(path, description["format_version"], FORMAT_VERSION)
        if description["family"] not in FAMILIES:
            raise CheckpointError(f"{path} holds a {description['family']!r} encoder, which needs a newer ge2ae.")
        encoder = _assembled(description, dict(tensors))
        if isinstance(encoder.architecture, ModuleArchitecture):
            encoder = replace(encoder, architecture=_built_by(function, encoder.architecture, path))
        encoder.check(path)
        _check_decoders(encoder, path)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError, ArithmeticError, AssertionError) as error:
        raise CheckpointError(f"{path} has a damaged description ({error!r}). Copy it again.") from error
    return encoder


def _built_by(function: str | None, architecture: ModuleArchitecture, path: Path) -> ModuleArchitecture:
    if function is None:
        raise CheckpointError(
            f"{path} holds the weights of py:{architecture.function}, and opening a file runs no code. If you trust "
            f"that code, add --encoder-option py={architecture.function}."
        )
    return with_present_code(replace(architecture, function=function), path)


def _assembled(description: dict[str, Any], tensors: dict[str, Tensor]) -> StoredEncoder:
    parts = {}
    for name, settings in description["parts"].items():
        parts[name] = Part(settings, pop_prefix(tensors, f"{name}."))
    names = description.get("projection")
    projection = None if names is None else {name: tensors.pop(PROJECTION_PREFIX + name) for name in names}
    architecture_class, _ = FAMILIES[description["family"]]
    layer = msgspec.convert(description["architecture"].pop("layer", None), int | None)
    try:
        architecture = architecture_class(**_with_tuples(description["architecture"]))
        normalization = Normalization(**_with_tuples(description["normalization"]))
    except UserError as error:
        raise ValueError(str(error)) from error
    if getattr(architecture, "depth", 0) > len(tensors):  # Building even an empty model takes time for each block.
        raise ValueError(f"{architecture.depth} blocks in {len(tensors)} tensors")
    provenance = msgspec.convert(description["provenance"], Provenance)
    guesses = msgspec.convert(description.get("guesses", {}), dict[str, str])
    preprocessing = msgspec.convert(description.get("preprocessing"), Preprocessing | None)
    encoder = StoredEncoder(architecture, normalization, tensors, provenance, parts, guesses)
    if layer is not None and not 0 < layer < layer_count(architecture):
        raise ValueError(f"the layer is {layer}")
    return replace(encoder, preprocessing=preprocessing, projection=projection, layer=layer)


def _check_decoders(encoder: StoredEncoder, path: Path) -> None:
    for name, kind in (("pixel_decoder", PixelDecoder), ("frequency_decoder", FrequencyDecoder)):
        if part := encoder.parts.get(name):
            settings = dict(part.settings)
            if type(settings.pop("norm_pix")) is not bool or settings["depth"] > len(part.tensors):
                raise ValueError(f"the {name} is {part.settings}")
            with torch.device("meta"):
                decoder = kind(encoder.architecture, **settings)  # type: ignore[arg-type]
            check_tensors(decoder, part.tensors, f"the {name} in {path}")


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
