"""A folder that timm loads as `local-dir:`, and that can be uploaded to the Hub as it is."""

from pathlib import Path
from typing import Any

from safetensors.torch import save

from ge2ae.console import say
from ge2ae.encoders.keys import Tensors, renamed, take
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.errors import UserError
from ge2ae.models.architecture import RESIZING, GFNetArchitecture, ViTArchitecture
from ge2ae.storage import write_json

TIMM_NORM_EPS = 1e-6


def write(encoder: StoredEncoder, path: Path) -> str:
    architecture, tensors, extra = encoder.architecture, dict(encoder.tensors), ""
    if isinstance(architecture, GFNetArchitecture):
        raise UserError("timm has no GFNet. Use --format onnx or ge2ae.")
    if isinstance(architecture, ViTArchitecture):
        name, (arguments, tensors) = "vit_base_patch16_224", _vit(architecture, tensors)
        if architecture.norm_eps != TIMM_NORM_EPS:
            say(f"timm's config cannot hold this model's norm epsilon of {architecture.norm_eps}: pass norm_layer too.")
            extra = f", norm_layer=functools.partial(torch.nn.LayerNorm, eps={architecture.norm_eps})"
    else:
        name, arguments, tensors = architecture.name, RESIZING[architecture.resizing], take(tensors, "model.")
    name, _, tag = name.partition(".")
    inputs = {"input_size": [3, *architecture.image_size], "interpolation": "bicubic", "crop_pct": 0.875}
    inputs |= {"mean": encoder.normalization.mean, "std": encoder.normalization.std, "num_classes": 0, "tag": tag}
    write_json(
        path / "config.json",
        {"architecture": name, "num_classes": 0, "model_args": arguments, "pretrained_cfg": inputs},
    )
    (path / "model.safetensors").write_bytes(save({key: tensor.contiguous() for key, tensor in tensors.items()}))
    return f'timm.create_model("local-dir:" + PATH, pretrained=True{extra})'


def _vit(architecture: ViTArchitecture, tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    if architecture.registers:  # timm gives all prefix tokens a position, or none.
        positions = tensors["pos_embed"]
        tensors |= {"cls_token": tensors["cls_token"] + positions[:, :1], "pos_embed": positions[:, 1:]}
    if architecture.norm_after_pooling:
        tensors = renamed(tensors, {"norm": "fc_norm"})
    arguments = {
        "img_size": architecture.image_size,
        "patch_size": architecture.patch_size,
        "embed_dim": architecture.width,
        "depth": architecture.depth,
        "num_heads": architecture.heads,
        "mlp_ratio": architecture.mlp_ratio,
        "init_values": 1.0 if architecture.layer_scale else None,
        "reg_tokens": architecture.registers,
        "no_embed_class": architecture.registers > 0,
        "global_pool": "token" if architecture.pooling == "cls" else "avg",
        "fc_norm": architecture.norm_after_pooling,
        "dynamic_img_size": True,
    }
    return arguments, tensors
