"""A model of `transformers`, as our ViT if that computes it, and else wrapped."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ge2ae.encoders.image_processors import of_processor
from ge2ae.encoders.importers import transformers_models
from ge2ae.encoders.importers.adapted_models import merge_into_transformers
from ge2ae.encoders.importers.adapters import Adapter
from ge2ae.encoders.importers.assembly import assemble_vit, mlp_ratio
from ge2ae.encoders.importers.model_files import CONFIG, ModelFiles
from ge2ae.encoders.importers.unmerged import is_unmerged, merge_state_dict
from ge2ae.encoders.keys import HF_DINOV2, HF_VIT, Tensors, pop_prefix, rename_keys, summarize_keys, with_fused_qkv
from ge2ae.encoders.spec import EncoderOptions
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.models.architecture import Normalization, ViTArchitecture, as_grid
from ge2ae.utils.errors import CheckpointError

#: The model types that our ViT computes.
MODEL_TYPES = ("vit", "vit_mae", "dinov2", "dinov2_with_registers", "ijepa")
#: The pooler is a head that no classifier uses. The mask token and SimMIM's decoder serve only masked pre-training.
NOT_THE_ENCODER = ("pooler.", "embeddings.mask_token", "decoder.")
#: transformers 4 saves the decoder's blocks under the first name, and 5 under the second.
PART_NAMES = {"decoder_layers": "decoder_blocks", "decoder_encoder.layer": "decoder_blocks", "classifier": "head"}
SWIGLU_NAMES = {"mlp.weights_in": "mlp.fc1", "mlp.weights_out": "mlp.fc2"}
#: transformers 5 runs its layers under these names, which an adapter or a state dict then has.
RUNNING_NAMES = {
    "layers": "blocks",
    "attention.q_proj": "attn.query",
    "attention.k_proj": "attn.key",
    "attention.v_proj": "attn.value",
    "attention.o_proj": "attn.proj",
    "mlp.down_proj": "mlp.fc2",
}
#: What an image processor may do to pixels, beyond a mean and a deviation.
OTHER_STEPS = ("do_flip_channel_order", "rescale_offset", "include_top")


def read(
    files: ModelFiles, options: EncoderOptions, adapter: Adapter | None = None, own: ModelFiles | None = None
) -> StoredEncoder:
    """Import a model.

    Args:
        files: Its files.
        options: The user's encoder options.
        adapter: An adapter to merge into it.
        own: The adapter's files. An image processor or a config among them is the one that training used.
    """
    source = str(files)
    places = [*(own.with_enclosing if own else ()), *files.with_enclosing]
    left_out: tuple[str, ...] = ()
    try:
        config = files.settings(CONFIG) or {}
        architecture = _architecture(config, source)
        processor = _processor(places)
        normalization = _normalization(processor, places, options)
        tensors = files.tensors()
        if is_unmerged(tensors):
            tensors = merge_state_dict(tensors, files, source, options)
        elif adapter:
            trained = next(filter(None, (each.settings(CONFIG) for each in places)))
            config |= {"id2label": trained.get("id2label")}
            config, tensors, left_out = merge_into_transformers(adapter, config, tensors, source)
            architecture = _architecture(config, source)
        size = _size(processor)
        preprocessing, side = of_processor(processor, str(config.get("model_type"))) if processor else (None, None)
        labels = config.get("id2label") or {}
        classes = [labels[key] for key in sorted(labels, key=int)] or None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{source} has a damaged file ({error!r}). Download it again.") from error
    if architecture is None:
        encoder = transformers_models.read(source, config, tensors, normalization, size, classes)
    else:
        encoder = _as_our_vit(source, config, tensors, architecture, normalization, classes)
    if size and not encoder.architecture.has_fixed_size:
        encoder = encoder.at_size(side or size)  # The processor's class may crop by default.
    encoder = replace(encoder, left_out=(*encoder.left_out, *left_out), preprocessing=preprocessing)
    return encoder.under_licence(files.licence())


def _as_our_vit(
    source: str,
    config: dict[str, Any],
    tensors: Tensors,
    architecture: ViTArchitecture,
    normalization: Normalization,
    classes: list[str] | None,
) -> StoredEncoder:
    is_dinov2 = config["model_type"].startswith("dinov2")
    is_mae = config["model_type"] == "vit_mae"
    for prefix in ("vit.", "dinov2.", "dinov2_with_registers.", "ijepa."):
        tensors |= pop_prefix(tensors, prefix)
    if is_mae:
        tensors |= pop_prefix(tensors, "decoder.")
    # DINOv2's classifier reads the class token and the patches' mean together, which ours cannot.
    others = (*NOT_THE_ENCODER, "classifier.") if is_dinov2 else NOT_THE_ENCODER
    own = {name: tensor for name, tensor in tensors.items() if not name.startswith(others)}
    names = (HF_DINOV2 | SWIGLU_NAMES if is_dinov2 else HF_VIT) | RUNNING_NAMES | PART_NAMES
    encoder = assemble_vit(
        with_fused_qkv(rename_keys(_with_fused_swiglu(own), names)),
        architecture,
        normalization,
        source,
        f"imported:{config['model_type']}",
        classes=classes,
        decoder={
            "heads": config.get("decoder_num_attention_heads", 16),
            "norm_pix": config.get("norm_pix_loss", False),
        },
    )
    return replace(encoder, left_out=summarize_keys(tensors.keys() - own.keys(), tensors))


def _with_fused_swiglu(tensors: Tensors) -> Tensors:
    fused = dict(tensors)
    for gate in [name for name in tensors if ".mlp.gate_proj." in name]:
        up = gate.replace("gate_proj", "up_proj")
        if up in fused:
            fused[gate.replace("gate_proj", "weights_in")] = torch.cat([fused.pop(gate), fused.pop(up)])
    return fused


def _architecture(config: dict[str, Any], source: str) -> ViTArchitecture | None:
    """Describe the model as our ViT, or return `None` if that does not compute it.

    A setting that the file leaves out has the default of `transformers`.
    """
    kind = config.get("model_type")
    if kind not in MODEL_TYPES:
        return None
    for setting, plain in {"hidden_act": "gelu", "qkv_bias": True, "num_channels": 3}.items():
        if config.get(setting, plain) != plain:
            if kind != "vit_mae" and setting != "num_channels":  # transformers' MAE always drops and shuffles patches.
                return None
            raise CheckpointError(
                f"{source} has {setting}={config[setting]!r}, which our ViT lacks. {transformers_models.OWN_CODE}"
            )
    is_dinov2 = kind.startswith("dinov2")
    width = config["hidden_size"]
    ratio = float(config.get("mlp_ratio", 4)) if is_dinov2 else mlp_ratio(config["intermediate_size"], width)
    swiglu = is_dinov2 and config.get("use_swiglu_ffn", False)
    if swiglu:  # Two thirds as wide, in eights, and twice.
        ratio = mlp_ratio(16 * math.ceil(int(width * ratio) * 2 // 3 / 8), width)
    has_trained_token = kind not in ("vit_mae", "ijepa") and not transformers_models.is_masked(config)
    return ViTArchitecture(
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        patch_size=config["patch_size"],
        image_size=as_grid(config["image_size"]),
        mlp_ratio=ratio,
        norm_eps=config.get("layer_norm_eps", 1e-6 if is_dinov2 else 1e-12),
        layer_scale=is_dinov2,
        registers=config.get("num_register_tokens", 4) if kind == "dinov2_with_registers" else 0,
        pooling=config.get("ge2ae_pooling", "cls" if has_trained_token else "mean"),
        antialias_positions=kind == "dinov2_with_registers",
        norm_after_pooling=config.get("ge2ae_norm_after_pooling", False),
        class_token=kind != "ijepa",
        swiglu=swiglu,
    )


def _processor(places: Sequence[ModelFiles]) -> dict[str, Any]:
    """Read the first image processor's settings. A processor of both images and text may keep them within its own."""
    for files in places:
        processor = files.settings("preprocessor_config.json")
        if processor := processor or (files.settings("processor_config.json") or {}).get("image_processor"):
            return processor
    return {}


def _size(processor: dict[str, Any]) -> int | None:
    size = (processor.get("do_center_crop") and processor.get("crop_size")) or processor.get("size")
    if isinstance(size, dict):
        return size.get("shortest_edge") or size.get("height")
    return size


def _normalization(processor: dict[str, Any], places: Sequence[ModelFiles], options: EncoderOptions) -> Normalization:
    source = places[0]
    if steps := [step for step in OTHER_STEPS if processor.get(step)]:
        raise CheckpointError(
            f"The image processor of {source} has {steps[0]}, which ge2ae lacks. {transformers_models.OWN_CODE}"
        )
    if options.mean and options.std:
        return Normalization(options.mean, options.std)
    if not processor:
        for files in places:
            files.check_reached()
        raise CheckpointError(
            f"{source} has no preprocessor_config.json, which says how its images are normalised. "
            "Save its image processor beside it, or give mean and std with --encoder-option."
        )
    normalises = processor.get("do_normalize", True)
    if normalises and None in (processor.get("image_mean"), processor.get("image_std")):
        raise CheckpointError(
            f"The image processor of {source} states no mean and std. Give them with --encoder-option."
        )
    scale = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255

    def per_channel(values: float | list[float]) -> tuple[float, ...]:
        channels = [values] * 3 if isinstance(values, int | float) else values
        return tuple(round(value / scale, 8) for value in channels)

    if not normalises:
        return Normalization(per_channel(0), per_channel(1))
    stated = Normalization(per_channel(processor["image_mean"]), per_channel(processor["image_std"]))
    if not processor.get("do_rescale", True) and max(stated.std) * 255 < 0.99:
        mean, std = (",".join(f"{255 * value:.4g}" for value in values) for values in (stated.mean, stated.std))
        raise CheckpointError(
            f"The image processor of {source} does not rescale, yet its std is for pixels from 0 to 1. If training "
            f"gave it such pixels, add --encoder-option mean={mean} --encoder-option std={std}. "
            "If it gave pixels up to 255, give these divided by 255."
        )
    return stated
