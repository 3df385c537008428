"""ViTs under timm's names, as the code of MAE, DINO, DINOv2, iBOT, MoCo v3 and I-JEPA saves them."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ge2ae.encoders.importers.assembly import assemble_vit, guessing, measure_vit
from ge2ae.encoders.importers.preferred import has_average
from ge2ae.encoders.importers.searching import VIT, differ, entries, search, timm_name
from ge2ae.encoders.importers.stated import Stated
from ge2ae.encoders.keys import Tensors, rename_keys, summarize_keys
from ge2ae.encoders.spec import NO_OPTIONS, EncoderOptions
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.models.architecture import Normalization, ViTArchitecture
from ge2ae.utils.errors import CheckpointError

#: The self-distillation heads and the masks of DINO, DINOv2 and iBOT, which are no part of the encoder.
DISTILLATION_ONLY = ("head.mlp.", "head.last_layer", "head.last_norm", "head.patch_mlp.", "masked_embed", "mask_token")
#: How every name in a published file starts. A file with any other is searched, as one from someone's own training.
PUBLISHED = (
    *("patch_embed.", "pos_embed", "cls_token", "reg_token", "register_tokens", "blocks.", "norm.", "fc_norm."),
    *("decoder_", "head.weight", "head.bias", *DISTILLATION_ONLY),
)
DINOV2_NAMES = {"register_tokens": "reg_token", "mlp.w12": "mlp.fc1", "mlp.w3": "mlp.fc2"}
MAE_DECODER_HEADS = 16
#: The options that are guessed, since these files are bare tensors. `antialias` is not among them: runs resample
#: positions by a rule of their own, so that guess changes no score.
UNSTATED = ("heads", "pooling", "mean", "std")


def read_checkpoint(
    checkpoint: dict[str, Any], path: Path, options: EncoderOptions = NO_OPTIONS
) -> StoredEncoder | None:
    """Import a ViT as its authors publish it, or return `None` for a checkpoint in another format."""
    holder = options.key or next((key for key in ("teacher", "model", "state_dict") if key in checkpoint), None)
    tensors = _vit_tensors(checkpoint[holder] if holder else checkpoint)
    if "meta" in checkpoint or tensors is None or path.suffix == ".safetensors" or timm_name(checkpoint):
        return None
    if not options.key and differ(search(checkpoint, VIT)):
        return None  # The search lists them.
    try:
        encoder = read_vit(tensors, path, options, checkpoint, is_under_model=holder == "model")
    except CheckpointError:
        return None  # The search tries timm's variants, and else gives this error with advice.
    others = {key.partition(".")[0] for key, held in entries(checkpoint) if held} - {"", holder}
    return replace(encoder, left_out=(*encoder.left_out, *(f"{key}.*" for key in sorted(others))))


def read_vit(
    tensors: Tensors,
    path: Path,
    options: EncoderOptions,
    checkpoint: Mapping[str, Any],
    is_under_model: bool,
    usual_heads: int | None = None,
) -> StoredEncoder:
    """Import a ViT's bare tensors, and tell from them which method trained it.

    Args:
        tensors: The ViT's weights, without a prefix.
        path: The checkpoint's file.
        options: The user's encoder options.
        checkpoint: The whole checkpoint, which may hold the settings of its training.
        is_under_model: Whether the tensors lie where the code of MAE and DeiT puts them.
        usual_heads: The number of heads that its method uses, if that is not the usual one for its width.
    """
    stated = Stated(checkpoint, path, options)
    channels = stated.normalization()
    normalization = Normalization(**channels)
    width = tensors.get("blocks.0.norm1.weight", torch.empty(0)).numel()
    stated_heads = stated.heads(width)
    heads = options.heads or stated_heads or usual_heads
    class_token = _has_class_token(tensors)
    layout = {
        "swiglu": any(".mlp.w12." in name for name in tensors),
        "class_token": class_token,
        "norm_eps": stated.eps() or ViTArchitecture.norm_eps,
    }
    has_registers = "register_tokens" in tensors
    tensors = rename_keys(_unchunked(tensors), DINOV2_NAMES)

    # The tensors have the first word, so that the same weights are read alike under any key.
    fine_tuned = any(name.startswith("fc_norm.") for name in tensors)
    stated_pooling = stated.pooling() if class_token and not fine_tuned else None
    known = {**channels, "heads": stated_heads and stated.has_width(width), "pooling": stated_pooling}
    unstated = [name for name in UNSTATED if not known.get(name)]
    is_dinov2 = has_registers or "blocks.0.ls1.gamma" in tensors
    has_head = "head.weight" in tensors
    is_averaged = has_average(checkpoint)
    is_deit = has_head and (is_under_model or (is_averaged and "model" in checkpoint))
    # MAE's code keeps no average.
    is_pretrained_mae = (is_under_model and not (is_dinov2 or is_averaged)) or "decoder_pos_embed" in tensors
    if fine_tuned or is_deit or is_pretrained_mae:
        pooling = stated_pooling or ("cls" if has_head and not fine_tuned and class_token else "mean")
        architecture = measure_vit(tensors, path, heads, pooling=pooling, norm_after_pooling=fine_tuned, **layout)
        # The published checkpoints that keep their decoder carry no arguments, and predict raw pixels.
        decoder = {"heads": MAE_DECODER_HEADS, "norm_pix": True in stated.values("norm_pix_loss")}
        encoder = assemble_vit(tensors, architecture, normalization, path, "imported:mae", decoder=decoder)
        return guessing(encoder, *unstated)

    if has_head and not all(name in channels or getattr(options, name) for name in ("mean", "std")):
        raise CheckpointError(
            f"{path} is a classifier that does not say how its images were normalised. With --encoder-option, give "
            "timm=NAME, or its mean and std. ImageNet's are mean=0.485,0.456,0.406 and std=0.229,0.224,0.225."
        )
    left_out = summarize_keys((name for name in tensors if name.startswith(DISTILLATION_ONLY)), tensors)
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(DISTILLATION_ONLY)}
    is_masked = bool(stated.values("norm_pix_loss")) and not has_head  # An MAE whose decoder lies elsewhere.
    pooling = stated_pooling or ("cls" if class_token and not is_masked else "mean")
    method = "imported:dino" if class_token else "imported:ijepa"
    architecture = measure_vit(
        tensors, path, heads, pooling=pooling, antialias_positions="reg_token" in tensors, **layout
    )
    encoder = assemble_vit(tensors, architecture, normalization, path, method)
    return guessing(replace(encoder, left_out=left_out), *unstated)


def _has_class_token(tensors: Tensors) -> bool:
    """Tell whether a ViT has a class token. One position more than a square grid shows one, even if it is missing."""
    positions = tensors.get("pos_embed")
    if "cls_token" in tensors or positions is None or positions.ndim != 3:
        return True
    return math.isqrt(positions.shape[1]) ** 2 != positions.shape[1]


def _unchunked(tensors: Tensors) -> Tensors:
    """Undo DINOv2's grouping of blocks in chunks, within which each keeps its number in the whole model."""
    plain = {re.sub(r"^blocks\.\d+\.(?=\d+\.)", "blocks.", name): tensor for name, tensor in tensors.items()}
    return plain if len(plain) == len(tensors) else tensors


def _vit_tensors(held: object) -> Tensors | None:
    """Return an entry's tensors without their prefixes, or `None` unless they are just those of a published ViT."""
    if not isinstance(held, Mapping) or not all(isinstance(tensor, Tensor) for tensor in held.values()):
        return None
    tensors = {str(name).removeprefix("module.").removeprefix("backbone."): tensor for name, tensor in held.items()}
    is_vit = any(re.match(r"blocks\.\d+\.attn\.qkv\.", name) for name in tensors)
    is_published = all(name.startswith(PUBLISHED) and "._" not in name for name in tensors)
    return tensors if is_vit and _has_class_token(tensors) and is_published and len(tensors) == len(held) else None
