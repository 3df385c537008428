"""`Ge2AEViT`: the encoder that pre-training starts from."""

from dataclasses import replace
from typing import Any

from ge2ae.encoders.sources import open_encoder
from ge2ae.models.architecture import Grid, ViTArchitecture, as_grid
from ge2ae.models.vit import ViT


def build_vit(
    arch: str = "base",
    image_size: int | Grid = 224,
    init: str | None = None,
    drop_path: float = 0.0,
    checkpointing: bool = False,
    **changes: Any,
) -> ViT:
    """A new ViT of size `arch` with `changes` to its architecture, or else the encoder `init` as it is."""
    if init is None:
        return ViT(ViTArchitecture.named(arch, image_size, **changes), None, drop_path, checkpointing)
    stored = open_encoder(init)
    resized = replace(stored.architecture, image_size=as_grid(image_size))
    tensors = {**stored.tensors, "pos_embed": stored.build().positions(resized.grid)}
    return replace(stored, architecture=resized, tensors=tensors).build(drop_path, checkpointing)
