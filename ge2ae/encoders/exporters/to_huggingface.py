"""A folder for `transformers`: its own model, or a ViT, a DINOv2 or a BEiT, whichever computes the same function."""

from pathlib import Path

import torch

from ge2ae.data.options import PAD
from ge2ae.encoders.image_processors import as_processor
from ge2ae.encoders.keys import HF_DINOV2, HF_VIT, Tensors, rename_keys, with_split_qkv
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.projection import write_exported
from ge2ae.encoders.stored import CLASSIFIER, StoredEncoder
from ge2ae.models.architecture import TransformersArchitecture, ViTArchitecture, native_grid, native_size
from ge2ae.models.transformers_model import TransformersEncoder, accepted_by
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import warn
from ge2ae.utils.storage import write_json
from ge2ae.utils.torch_files import as_safetensors

Settings = dict[str, object]
NO_SUCH_MODEL = "transformers has no model that computes exactly this. Use --format timm or onnx."
POSITION_TABLES = ("embeddings.position_embeddings", "embeddings.position_embedding.weight")
HF_BEIT = {**HF_VIT, "lambda_1": "ls1.gamma", "lambda_2": "ls2.gamma"}


def write(encoder: StoredEncoder, path: Path, resizing: Preprocessing | None = None) -> str:
    """Write the encoder alone, for `AutoModel`."""
    if resizing:
        _check_can_resize(resizing)
    vit = encoder.architecture
    if isinstance(vit, TransformersArchitecture):
        return _write_wrapped(encoder, resizing, path)
    if not isinstance(vit, ViTArchitecture) or (vit.norm_after_pooling and encoder.provenance.method != "finetune"):
        raise ConfigError(NO_SUCH_MODEL)
    is_plain = not (vit.layer_scale or vit.registers)
    convert = _as_vit if is_plain else _as_dinov2
    config, tensors = convert(vit, with_split_qkv(encoder.tensors))
    if vit.norm_after_pooling:
        config["ge2ae_norm_after_pooling"] = True
        warn(
            "transformers applies the final norm to each token, and this encoder was fine-tuned with it after their "
            "mean. For the trained embedding, apply `layernorm` to the mean of the last block's patch tokens."
        )
    _write_files(encoder, config, tensors, resizing or encoder.own_preprocessing, path)
    return f"transformers.AutoModel.from_pretrained(PATH{', add_pooling_layer=False' if is_plain else ''})"


def write_classifier(encoder: StoredEncoder, path: Path) -> str:
    """Write the encoder with its classifier, for `AutoModelForImageClassification`.

    ViT's classifier reads the class token, DINOv2's that and the patches' mean, and BEiT's the mean's norm.
    """
    vit = encoder.architecture
    classifier = encoder.parts[CLASSIFIER]
    if isinstance(vit, TransformersArchitecture):
        raise ConfigError(f"ge2ae writes transformers' {vit.name} only without a classifier. Try --format onnx.")
    if not isinstance(vit, ViTArchitecture):
        raise ConfigError(NO_SUCH_MODEL)
    _check_can_resize(encoder.own_preprocessing)
    tensors = with_split_qkv(encoder.tensors)
    weight = classifier.tensors["head.weight"]
    if vit.pooling == "mean" and vit.norm_after_pooling:
        config, tensors = _as_beit(vit, tensors)
    elif vit.pooling == "mean" or vit.layer_scale or vit.registers:
        config, tensors = _as_dinov2(vit, tensors)
        weight = torch.cat([weight, 0 * weight] if vit.pooling == "cls" else [0 * weight, weight], dim=1)
    else:
        config, tensors = _as_vit(vit, tensors)
    tensors = {f"{config['model_type']}.{name}": tensor for name, tensor in tensors.items()}
    tensors |= {"classifier.weight": weight, "classifier.bias": classifier.tensors["head.bias"]}
    labels = dict(enumerate(classifier.settings["classes"]))
    config |= {"id2label": labels, "label2id": {name: index for index, name in labels.items()}}
    _write_files(encoder, config, tensors, encoder.own_preprocessing, path)
    return "transformers.AutoModelForImageClassification.from_pretrained(PATH)"


def _check_can_resize(resizing: Preprocessing) -> None:
    if resizing.mode == PAD:
        raise ConfigError("This run pads its images, which transformers' processors do not. Use --format timm or onnx.")


def _write_wrapped(encoder: StoredEncoder, resizing: Preprocessing | None, path: Path) -> str:
    wrapper = encoder.build()
    assert isinstance(wrapper, TransformersEncoder)
    architecture = wrapper.architecture
    if resizing and native_grid(architecture) != architecture.image_size:
        _fix_positions(wrapper)
    wrapper.model.config.update(write_exported(encoder, path))
    wrapper.model.save_pretrained(path)
    _write_processor(encoder, resizing or encoder.own_preprocessing, path)
    warn(f"The folder does not say that this encoder's pooling is {architecture.pooling!r}.")
    is_bare = not architecture.has_pooler and accepted_by(type(wrapper.model).__init__, add_pooling_layer=False)
    return f"transformers.AutoModel.from_pretrained(PATH{', add_pooling_layer=False' if is_bare else ''})"


@torch.no_grad()
def _fix_positions(wrapper: TransformersEncoder) -> None:
    """Give the model the very positions that it has at its native size. CLIP would else refuse that size."""
    model = wrapper.model
    embeddings = getattr(model, "embeddings", None)
    names = [name for name, _ in model.named_parameters()]
    table = next((name for name in POSITION_TABLES if name in names), None)
    has_other_tables = any("relative_position" in name for name in names)  # They are for the size in the config.
    if table is None or has_other_tables or not hasattr(embeddings, "interpolate_pos_encoding"):
        return
    side = native_size(wrapper.architecture)
    own = model.get_parameter(table)
    count = wrapper.architecture.prefix_tokens + (side // model.config.patch_size) ** 2
    positions = model.embeddings.interpolate_pos_encoding(torch.zeros(1, count, own.shape[-1]), side, side)
    own.data = positions.reshape(*own.shape[:-2], -1, own.shape[-1]).contiguous()
    model.config.image_size = side


def _write_processor(encoder: StoredEncoder, resizing: Preprocessing, path: Path) -> None:
    settings = as_processor(resizing, *native_grid(encoder.architecture), encoder.own_preprocessing)
    normalization = {"image_mean": encoder.normalization.mean, "image_std": encoder.normalization.std}
    write_json(path / "preprocessor_config.json", settings | normalization)


def _as_vit(vit: ViTArchitecture, tensors: Tensors) -> tuple[Settings, Tensors]:
    return {"model_type": "vit", **_sizes(vit)}, _named(tensors, HF_VIT)


def _as_dinov2(vit: ViTArchitecture, tensors: Tensors) -> tuple[Settings, Tensors]:
    if vit.image_size[0] != vit.image_size[1] or vit.mlp_ratio % 1:
        raise ConfigError("transformers' DINOv2 needs a square input and a whole MLP ratio. Use --format timm.")
    config = {"model_type": "dinov2", **_sizes(vit), "mlp_ratio": int(vit.mlp_ratio)}
    if vit.registers:
        config |= {"model_type": "dinov2_with_registers", "num_register_tokens": vit.registers}
    tensors = {**_unit_scales(vit), "embeddings.mask_token": torch.zeros(1, vit.width), **tensors}
    return config, _named(tensors, HF_DINOV2)


def _as_beit(vit: ViTArchitecture, tensors: Tensors) -> tuple[Settings, Tensors]:
    if vit.registers:
        raise ConfigError(NO_SUCH_MODEL)
    config = {"model_type": "beit", **_sizes(vit), "layer_scale_init_value": 1.0, "drop_path_rate": 0.0}
    config |= {"use_mean_pooling": True, "use_absolute_position_embeddings": True}
    # BEiT's keys have no bias, which adds the same to all of a query's scores and so changes no attention.
    kept = {name: tensor for name, tensor in tensors.items() if not name.endswith(".key.bias")}
    return config, rename_keys(_named(_unit_scales(vit) | kept, HF_BEIT), {"layernorm": "pooler.layernorm"})


def _sizes(vit: ViTArchitecture) -> Settings:
    if vit.swiglu or not vit.class_token:
        raise ConfigError(
            "ge2ae writes no ViT with SwiGLU or without a class token for transformers. Use --format timm."
        )
    height, width = vit.image_size
    return {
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


def _unit_scales(vit: ViTArchitecture) -> Tensors:
    """Return LayerScale weights that change nothing, for a model that must have some."""
    return {f"blocks.{index}.ls{half}.gamma": torch.ones(vit.width) for index in range(vit.depth) for half in "12"}


def _named(tensors: Tensors, names: dict[str, str]) -> Tensors:
    return rename_keys(tensors, {ours: theirs for theirs, ours in names.items()})


def _write_files(
    encoder: StoredEncoder, config: Settings, tensors: Tensors, resizing: Preprocessing, path: Path
) -> None:
    write_json(path / "config.json", config | write_exported(encoder, path))
    _write_processor(encoder, resizing, path)
    (path / "model.safetensors").write_bytes(as_safetensors(tensors, {"format": "pt"}))
