"""Hugging Face's ViT, ViT-MAE and DINOv2, from the Hub or a folder. `transformers` is not needed."""

import json
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import hf_hub_download, metadata_load
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from ge2ae.encoders.importers.assembly import assemble_vit
from ge2ae.encoders.keys import HF_DINOV2, HF_VIT, Tensors, renamed, take, with_fused_qkv
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.models.architecture import Normalization, ViTArchitecture, as_grid
from ge2ae.utils.errors import UserError
from ge2ae.utils.torch_files import load_checkpoint

MODEL_TYPES = ("vit", "vit_mae", "dinov2", "dinov2_with_registers")
#: The pooler is a head that no classifier uses, and the mask token serves only masked pre-training.
NOT_THE_ENCODER = ("pooler.", "embeddings.mask_token")
#: transformers 4 saves the decoder's blocks under the first name, and 5 under the second.
PART_NAMES = {"decoder_layers": "decoder_blocks", "decoder_encoder.layer": "decoder_blocks", "classifier": "head"}


def read(name: str) -> StoredEncoder:
    try:
        config = json.loads(_needed(name, "config.json").read_bytes())
        architecture = _architecture(config, name)
        normalization = _normalization(json.loads(_needed(name, "preprocessor_config.json").read_bytes()))
        tensors = _weights(name)
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise UserError(f"hf:{name} has a damaged file ({error!r}). Download it again.") from error

    is_dinov2 = config["model_type"].startswith("dinov2")
    for prefix in ("vit.", "dinov2.", "dinov2_with_registers.", "decoder."):
        tensors |= take(tensors, prefix)
    # DINOv2's classifier reads the class token and the patches' mean together, which ours cannot.
    for prefix in (*NOT_THE_ENCODER, "classifier.") if is_dinov2 else NOT_THE_ENCODER:
        take(tensors, prefix)
    names = (HF_DINOV2 if is_dinov2 else HF_VIT) | PART_NAMES
    labels = config.get("id2label") or {}
    return assemble_vit(
        with_fused_qkv(renamed(tensors, names)),
        architecture,
        normalization,
        f"hf:{name}",
        f"imported:{config['model_type']}",
        classes=[labels[key] for key in sorted(labels, key=int)] or None,
        decoder={
            "heads": config.get("decoder_num_attention_heads", 16),
            "norm_pix": config.get("norm_pix_loss", False),
        },
    ).under_licence(_licence(name))


def _licence(name: str) -> str | None:
    """From the model card. One that is absent or cannot be read states none."""
    try:
        card = metadata_load(path) or {} if (path := _find(name, "README.md")) else {}
    except (OSError, ValueError, yaml.YAMLError):
        return None
    stated = card.get("license_name") or card.get("license") or []
    return ", ".join(map(str, stated if isinstance(stated, list) else [stated]))


def _architecture(config: dict[str, Any], name: str) -> ViTArchitecture:
    """A setting that the file leaves out has `transformers`' default."""
    kind = config.get("model_type")
    if kind not in MODEL_TYPES:
        raise UserError(
            f"hf:{name} is a {kind!r} model. ge2ae reads {', '.join(MODEL_TYPES)}; for others try timm:NAME."
        )
    for setting, plain in {"hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False, "num_channels": 3}.items():
        if config.get(setting, plain) != plain:
            raise UserError(f"hf:{name} has {setting}={config[setting]!r}, which our ViT lacks. Try its timm:NAME.")
    is_dinov2, width = kind.startswith("dinov2"), config["hidden_size"]
    return ViTArchitecture(
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        patch_size=config["patch_size"],
        image_size=as_grid(config["image_size"]),
        mlp_ratio=float(config.get("mlp_ratio", 4)) if is_dinov2 else config["intermediate_size"] / width,
        norm_eps=config.get("layer_norm_eps", 1e-6 if is_dinov2 else 1e-12),
        layer_scale=is_dinov2,
        registers=config.get("num_register_tokens", 4) if kind == "dinov2_with_registers" else 0,
        pooling=config.get("ge2ae_pooling", "mean" if kind == "vit_mae" else "cls"),
        antialias_positions=kind == "dinov2_with_registers",
        norm_after_pooling=config.get("ge2ae_norm_after_pooling", False),
    )


def _normalization(processor: dict[str, Any]) -> Normalization:
    scale = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255
    mean, std = (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize", True) else (0, 1)
    channels = ([values] * 3 if isinstance(values, int | float) else values for values in (mean, std))
    return Normalization(*(tuple(round(value / scale, 8) for value in values) for values in channels))


def _weights(name: str) -> Tensors:
    if path := _find(name, "model.safetensors"):
        return load_file(path)
    if index := _find(name, "model.safetensors.index.json"):
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        return {key: tensor for shard in shards for key, tensor in load_file(_needed(name, shard)).items()}
    return load_checkpoint(_find(name, "pytorch_model.bin") or _needed(name, "model.safetensors"))


def _needed(name: str, file: str) -> Path:
    if (path := _find(name, file)) is None:
        raise UserError(
            f"hf:{name} has no {file}, or the Hub cannot be reached. Give a model's name on huggingface.co, "
            "or a folder into which both the model and its image processor were saved."
        )
    return path


def _find(name: str, file: str) -> Path | None:
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    try:
        return Path(hf_hub_download(name, file))
    except (EntryNotFoundError, HfHubHTTPError, HFValidationError):
        return None
