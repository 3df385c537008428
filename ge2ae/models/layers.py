"""How an encoder's layers are numbered. Nothing here imports torch.

A layer is a block of a plain transformer or a GFNet, a stage of a hierarchical model, or a map of a user's module.
They count from 1, as in the `hidden_states` of `transformers`, so a stem is none.
"""

import json
from dataclasses import replace
from itertools import accumulate
from typing import Final, Literal

from ge2ae.models.architecture import (
    STRIDES,
    Architecture,
    GFNetArchitecture,
    ModuleArchitecture,
    TransformersArchitecture,
    ViTArchitecture,
)
from ge2ae.utils.errors import ConfigError

#: Stands for the layer that a task chooses on its training images.
BEST: Final = "best"
Layer = int | Literal["best"]


def layer_maps(architecture: Architecture) -> range:
    """Return the index of each layer's map among those of `forward_maps`, which may begin with a stem's."""
    strides = architecture.map_strides
    first = 0
    if isinstance(architecture, TransformersArchitecture) and (
        stages := json.loads(architecture.settings).get("depths")
    ):
        first = max(len(strides) - len(stages), 0)
    elif not isinstance(architecture, GFNetArchitecture | ModuleArchitecture) and not is_plain(architecture):
        first = next((index for index, stride in enumerate(strides) if stride >= STRIDES[0]), 0)
    return range(first, len(strides))


def layer_count(architecture: Architecture) -> int:
    """Count the layers that can be read. An encoder that gives only a vector has none."""
    return len(layer_maps(architecture))


def layers_needed(architecture: Architecture, layer: Layer | None) -> list[int]:
    """List the layers that a pass must give for `layer`: that one, the last for `None`, or all to choose from."""
    count = layer_count(architecture)
    return list(range(1, count + 1)) if layer == BEST else [layer or count]


def is_plain(architecture: Architecture) -> bool:
    """Tell whether all maps of an encoder have one width and one stride."""
    return len(set(zip(architecture.map_widths, architecture.map_strides, strict=True))) == 1


def resolve_layer(architecture: Architecture, layer: Layer, name: str) -> Layer | None:
    """Return a layer's number from 1, or `BEST`, or `None` for the last one. `name` is the encoder's, for messages."""
    count = layer_count(architecture)
    if not count:
        raise ConfigError(f"{name} gives only a vector, and so has no layer to read. Leave out the option layer.")
    if layer == BEST:
        return BEST if count > 1 else None
    if not 1 <= abs(layer) <= count:
        raise ConfigError(
            f"{name} has no layer {layer}. Its layers go from 1 to {count}, or from -{count} to -1, "
            f"and layer={count} is its usual embedding."
        )
    number = layer if layer > 0 else count + 1 + layer
    return number if number < count else None


def ending_at(architecture: Architecture, layer: int) -> Architecture:
    """Describe an encoder that ends at a layer before its last. Only our own families can be built from that."""
    if isinstance(architecture, ViTArchitecture):
        return replace(architecture, depth=layer)
    if isinstance(architecture, GFNetArchitecture):
        starts = [start for start in accumulate(architecture.depths, initial=0) if start < layer]
        depths = (*architecture.depths[: len(starts) - 1], layer - starts[-1])
        return replace(architecture, widths=architecture.widths[: len(depths)], depths=depths)
    end = layer_maps(architecture)[layer - 1] + 1
    widths = architecture.map_widths[:end]
    return replace(architecture, width=widths[-1], map_widths=widths, map_strides=architecture.map_strides[:end])
