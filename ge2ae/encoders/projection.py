"""CLIP's projection: the linear layer from its image tower's embedding to the space that it shares with text."""

import re
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models import get_arch_pretrained_cfgs

from ge2ae.encoders.keys import Tensors
from ge2ae.encoders.stored import CLASSIFIER, StoredEncoder
from ge2ae.models.architecture import TimmArchitecture, TransformersArchitecture
from ge2ae.utils.errors import CheckpointError
from ge2ae.utils.torch_files import as_safetensors

#: An export keeps the projection in this file, and says so under this key of its `config.json`.
EXPORTED_NAME = "ge2ae_projection.safetensors"
EXPORTED_KEY = "ge2ae_projection"
#: Those of timm's weights that are a CLIP's image tower, and were not fine-tuned on ImageNet.
TIMM_TOWER = re.compile(r"(?!.*_in1).*(clip|_pe_core_)")


def linear_layer(tensors: Tensors, layer: str, width: int) -> Tensors:
    """Return the `weight` and any `bias` of a linear layer that reads `width` channels, or else nothing."""
    found = {name: tensors[key].float() for name in ("weight", "bias") if (key := f"{layer}.{name}") in tensors}
    return found if "weight" in found and found["weight"].shape[1:] == (width,) else {}


def head_of_tower(encoder: StoredEncoder, name: str) -> Tensors | None:
    """Return the head of timm's model `name` if it is a CLIP's projection, which timm keeps as a classifier."""
    if CLASSIFIER not in encoder.parts:
        return None
    head = linear_layer(dict(encoder.parts[CLASSIFIER].tensors), "head", encoder.architecture.width)
    published = get_arch_pretrained_cfgs(name.partition(".")[0])
    widths = {weights.num_classes for each, weights in published.items() if TIMM_TOWER.match(each)}
    # A state dict has no tag, but the bias that timm makes up for a projection is zero.
    is_tower = len(head["weight"]) in widths and (TIMM_TOWER.match(name) or not head["bias"].any())
    return head if is_tower else None


def lacks_projection(encoder: StoredEncoder) -> bool:
    """Tell whether an encoder is a CLIP as published, but for its projection."""
    if isinstance(encoder.layer, int):  # Only the last layer is projected.
        return False
    if encoder.projection is not None:
        return not encoder.projection
    architecture = encoder.architecture
    if not encoder.is_imported or not isinstance(architecture, TimmArchitecture | TransformersArchitecture):
        return False
    if CLASSIFIER in encoder.parts:
        return head_of_tower(encoder, architecture.name) is not None
    return bool(re.search("clip|_pe_core_", architecture.name))


def write_exported(encoder: StoredEncoder, folder: Path) -> dict[str, bool]:
    """Write the projection beside an export, if there is one, and return the entry for its config."""
    if not encoder.projection:
        return {}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / EXPORTED_NAME).write_bytes(as_safetensors(encoder.projection_tensors(), {}))
    return {EXPORTED_KEY: True}


def with_exported(encoder: StoredEncoder, path: Path | None) -> StoredEncoder:
    """Return the encoder with the projection that `write_exported` wrote. `path` is `None` if that file is lost."""
    try:
        tensors = load_file(path) if path else {}
    except SafetensorError as error:
        raise CheckpointError(f"{path} is damaged ({error}). Copy it again.") from error
    return replace(encoder, projection=linear_layer(tensors, "projection", encoder.architecture.width))
