"""The checkpoints that the authors of MAE, DINO, DINOv2 and iBOT publish, which all use timm's names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ge2ae.encoders.importers.assembly import assemble_vit, guessing, measure_vit
from ge2ae.encoders.keys import Tensors, renamed, take
from ge2ae.encoders.options import Options
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.models.architecture import Normalization
from ge2ae.utils.errors import UserError

#: The self-distillation heads and the masks of DINO, DINOv2 and iBOT, which are no part of the encoder.
DISTILLATION_ONLY = ("head.mlp.", "head.last_layer", "head.last_norm", "head.patch_mlp.", "masked_embed", "mask_token")
MAE_DECODER_HEADS = 16
#: These files are bare tensors. Runs resample positions by a rule of their own, so that guess changes no score.
UNSTATED = ("heads", "pooling", "mean", "std")


def read_checkpoint(checkpoint: dict[str, Any], path: Path, options: Options | None = None) -> StoredEncoder | None:
    # Of DINO's and iBOT's two networks, the teacher is the one that their results use.
    options = options or {}
    holder = options.get("key") or next((key for key in ("teacher", "model", "state_dict") if key in checkpoint), None)
    tensors = _vit_tensors(checkpoint[holder] if holder else checkpoint)
    if "meta" in checkpoint or tensors is None:
        return None
    heads = int(options["heads"]) if "heads" in options else None
    has_rivals = sum(_vit_tensors(entry) is not None for entry in checkpoint.values()) > 1
    choice = {"key": holder} if holder and has_rivals else {}

    # The tensors have the first word, so that the same weights are read alike under any key.
    fine_tuned = any(name.startswith("fc_norm.") for name in tensors)
    is_dinov2 = "register_tokens" in tensors or "blocks.0.ls1.gamma" in tensors
    if (
        fine_tuned
        or "decoder_pos_embed" in tensors
        or (holder == "model" and ("head.weight" in tensors or not is_dinov2))
    ):
        pooling = "cls" if "head.weight" in tensors and not fine_tuned else "mean"
        architecture = measure_vit(tensors, path, heads, pooling=pooling, norm_after_pooling=fine_tuned)
        # The published checkpoints that keep their decoder carry no arguments, and predict raw pixels.
        decoder = {"heads": MAE_DECODER_HEADS, "norm_pix": getattr(checkpoint.get("args"), "norm_pix_loss", False)}
        encoder = assemble_vit(tensors, architecture, Normalization(), path, "imported:mae", decoder=decoder)
        return guessing(encoder, *UNSTATED, **choice)

    if "head.weight" in tensors and not options.keys() >= {"mean", "std"}:
        raise UserError(
            f"{path} is a classifier that does not say how its images were normalised. "
            "Use timm:NAME, or give mean and std with --encoder-option."
        )
    for prefix in DISTILLATION_ONLY:
        take(tensors, prefix)
    tensors = renamed(tensors, {"register_tokens": "reg_token"})
    architecture = measure_vit(tensors, path, heads, pooling="cls", antialias_positions="reg_token" in tensors)
    return guessing(assemble_vit(tensors, architecture, Normalization(), path, "imported:dino"), *UNSTATED, **choice)


def _vit_tensors(held: object) -> Tensors | None:
    if not isinstance(held, Mapping) or not all(isinstance(tensor, Tensor) for tensor in held.values()):
        return None
    tensors = {str(name).removeprefix("module.").removeprefix("backbone."): tensor for name, tensor in held.items()}
    return tensors if any(name.startswith("blocks.") and ".attn.qkv." in name for name in tensors) else None
