"""The checkpoints that the authors of MAE, DINO, DINOv2 and iBOT publish, which all use timm's names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ge2ae.encoders.importers.assembly import assemble_vit, measure_vit
from ge2ae.encoders.keys import renamed, take
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.errors import UserError
from ge2ae.models.architecture import Normalization

#: The self-distillation heads and the masks of DINO, DINOv2 and iBOT, which are no part of the encoder.
DISTILLATION_ONLY = ("head.mlp.", "head.last_layer", "head.last_norm", "head.patch_mlp.", "masked_embed", "mask_token")
MAE_DECODER_HEADS = 16


def read_checkpoint(checkpoint: dict[str, Any], path: Path) -> StoredEncoder | None:
    # Of DINO's and iBOT's two networks, the teacher is the one that their results use.
    holder = next((key for key in ("teacher", "model", "state_dict") if key in checkpoint), None)
    held = checkpoint[holder] if holder else checkpoint
    if "meta" in checkpoint or not isinstance(held, Mapping) or not all(isinstance(t, Tensor) for t in held.values()):
        return None
    tensors = {name.removeprefix("module.").removeprefix("backbone."): tensor for name, tensor in held.items()}
    if not any(name.startswith("blocks.") and ".attn.qkv." in name for name in tensors):
        return None

    if holder == "model":
        fine_tuned = any(name.startswith("fc_norm.") for name in tensors)
        pooling = "cls" if "head.weight" in tensors and not fine_tuned else "mean"
        architecture = measure_vit(tensors, path, pooling=pooling, norm_after_pooling=fine_tuned)
        # The published checkpoints that keep their decoder carry no arguments, and predict raw pixels.
        decoder = {"heads": MAE_DECODER_HEADS, "norm_pix": getattr(checkpoint.get("args"), "norm_pix_loss", False)}
        return assemble_vit(tensors, architecture, Normalization(), path, "imported:mae", decoder=decoder)

    if "head.weight" in tensors:
        raise UserError(f"{path} is a classifier that does not say how its images were normalised. Use timm:NAME.")
    for prefix in DISTILLATION_ONLY:
        take(tensors, prefix)
    tensors = renamed(tensors, {"register_tokens": "reg_token"})
    architecture = measure_vit(tensors, path, pooling="cls", antialias_positions="reg_token" in tensors)
    return assemble_vit(tensors, architecture, Normalization(), path, "imported:dino")
