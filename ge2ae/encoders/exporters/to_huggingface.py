"""A folder for `transformers`: a ViT, or a DINOv2 where there is LayerScale or there are registers."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from ge2ae.console import say
from ge2ae.encoders.keys import HF_DINOV2, HF_VIT, renamed, with_split_qkv
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.errors import UserError
from ge2ae.models.architecture import ViTArchitecture
from ge2ae.storage import write_json


def write(encoder: StoredEncoder, path: Path) -> str:
    vit = encoder.architecture
    if not isinstance(vit, ViTArchitecture) or (vit.norm_after_pooling and encoder.provenance.method != "finetune"):
        raise UserError("transformers has no model that computes exactly this encoder. Use --format timm or onnx.")
    height, width = vit.image_size
    config: dict[str, Any] = {
        "model_type": "vit",
        "hidden_size": vit.width,
        "num_hidden_layers": vit.depth,
        "num_attention_heads": vit.heads,
        "intermediate_size": int(vit.width * vit.mlp_ratio),
        "hidden_act": "gelu",
        "layer_norm_eps": vit.norm_eps,
        "patch_size": vit.patch_size,
        "image_size": height if height == width else [height, width],
        "ge2ae_pooling": vit.pooling,
    }
    if vit.norm_after_pooling:
        config["ge2ae_norm_after_pooling"] = True
        say(
            "transformers applies the final norm to each token, and this encoder was fine-tuned with it after their "
            "mean. For the trained embedding, apply `layernorm` to the mean of the last block's patch tokens."
        )
    tensors, names, extra = with_split_qkv(encoder.tensors), HF_VIT, ", add_pooling_layer=False"
    if vit.layer_scale or vit.registers:
        if height != width or vit.mlp_ratio % 1:
            raise UserError("transformers' DINOv2 needs a square input and a whole MLP ratio. Use --format timm.")
        config |= {"model_type": "dinov2", "mlp_ratio": int(vit.mlp_ratio)}
        if vit.registers:
            config |= {"model_type": "dinov2_with_registers", "num_register_tokens": vit.registers}
        scales = {
            f"blocks.{index}.ls{half}.gamma": torch.ones(vit.width) for index in range(vit.depth) for half in "12"
        }
        tensors, names, extra = {**scales, "embeddings.mask_token": torch.zeros(1, vit.width), **tensors}, HF_DINOV2, ""
    tensors = renamed(tensors, {ours: theirs for theirs, ours in names.items()})

    processor = {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": height, "width": width},
        "resample": 3,  # Pillow's bicubic
        "image_mean": encoder.normalization.mean,
        "image_std": encoder.normalization.std,
    }
    write_json(path / "config.json", config)
    write_json(path / "preprocessor_config.json", processor)
    (path / "model.safetensors").write_bytes(
        save({key: t.contiguous() for key, t in tensors.items()}, {"format": "pt"})
    )
    return f"transformers.AutoModel.from_pretrained(PATH{extra})"
