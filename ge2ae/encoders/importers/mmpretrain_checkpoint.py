"""mmpretrain's `VisionTransformer` and `MAEViT` checkpoints. Their stored config is parsed, never run."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ge2ae.encoders.importers.assembly import assemble_vit, guessing, measure_vit
from ge2ae.encoders.keys import move_prefixes, rename_keys
from ge2ae.encoders.spec import NO_OPTIONS, EncoderOptions
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.models.architecture import Normalization
from ge2ae.utils.errors import CheckpointError

BLOCK_NAMES = {
    "ffn.layers.0.0": "mlp.fc1",
    "ffn.layers.1": "mlp.fc2",
    "attn.gamma1.weight": "ls1.gamma",
    "ffn.gamma2.weight": "ls2.gamma",
    "ln1": "norm1",
    "ln2": "norm2",
}
#: Where each tensor that is ours to keep lies in the model. The longer prefix comes first.
PREFIXES = {
    "backbone.layers.": "blocks.",
    "backbone.patch_embed.projection.": "patch_embed.proj.",
    "backbone.ln1.": "norm.",
    "backbone.ln2.": "fc_norm.",
    "backbone.": "",
}
MAE_PREFIXES = {"neck.ln1.": "decoder_norm.", "neck.": ""}
HEAD_PREFIXES = {"head.fc.": "head.", "head.layers.head.": "head."}
#: Backbone options that would change its function and leave no trace in its tensors.
UNSUPPORTED = ("layer_cfgs", "patch_cfg")
#: The number of heads in each size that mmpretrain names. Asking it would import all of OpenMMLab.
HEADS = {
    **dict.fromkeys(("deit-t", "deit-tiny"), 3),
    **dict.fromkeys(("deit-s", "deit-small", "dinov2-s", "dinov2-small"), 6),
    **dict.fromkeys(("s", "small"), 8),
    **dict.fromkeys(("b", "base", "deit-b", "deit-base"), 12),
    **dict.fromkeys(("l", "large", "h", "huge", "eva-g", "eva-giant"), 16),
    **dict.fromkeys(("dinov2-g", "dinov2-giant"), 24),
}


def read_checkpoint(
    checkpoint: dict[str, Any], path: Path, options: EncoderOptions = NO_OPTIONS
) -> StoredEncoder | None:
    """Import an mmpretrain ViT, or return `None` for a checkpoint in another format."""
    held = checkpoint.get(options.key or "state_dict", checkpoint) or {}
    state = {str(name).removeprefix("module."): tensor for name, tensor in held.items()}
    meta = checkpoint.get("meta") or {}
    if not any(str(name).startswith("backbone.layers.") and ".attn.qkv." in name for name in state):
        return None
    config = stored_config(meta, path)
    backbone, neck, head = (config.get("model", {}).get(part) or {} for part in ("backbone", "neck", "head"))
    kind = backbone.get("type", "VisionTransformer").rpartition(".")[2]
    norm = backbone.get("norm_cfg", {})
    unusual = [option for option in UNSUPPORTED if backbone.get(option)]
    if (
        kind not in ("VisionTransformer", "MAEViT")
        or unusual
        or backbone.get("interpolate_mode", "bicubic") != "bicubic"
    ):
        raise CheckpointError(f"{path} holds a ViT variant that ge2ae would only approximate: {backbone}.")

    is_mae = any(name.startswith("neck.decoder_") for name in state)
    # A classifier after a neck or a hidden layer is no linear map of the embedding, and is left behind.
    is_linear = not any(name.startswith(("neck.", "head.layers.pre_logits.")) for name in state)
    prefixes = dict(PREFIXES)
    if is_mae:
        prefixes |= MAE_PREFIXES
    elif is_linear:
        prefixes |= HEAD_PREFIXES
    tensors = rename_keys(move_prefixes(state, prefixes), BLOCK_NAMES)
    after_pooling = "fc_norm.weight" in tensors
    if after_pooling and "norm.weight" in tensors:
        raise CheckpointError(f"{path} has a norm both before and after pooling, which ge2ae would only approximate.")

    heads = _heads(backbone.get("arch"))
    normalization = stated_normalization(config, path)
    reads_mean = after_pooling or is_mae or kind == "MAEViT" or backbone.get("out_type") == "featmap"
    reads_class_token = bool(backbone) and backbone.get("out_type", "cls_token") == "cls_token"
    stated = {"heads": heads, "pooling": reads_mean or reads_class_token, "mean": normalization, "std": normalization}
    architecture = measure_vit(
        tensors,
        path,
        heads=heads or options.heads,
        norm_eps=norm.get("eps", 1e-5) if norm else 1e-6,
        pooling="mean" if reads_mean else "cls",
        antialias_positions=False,
        norm_after_pooling=after_pooling,
    )
    encoder = assemble_vit(
        tensors,
        architecture,
        normalization or Normalization(),
        source=path,
        method="imported:mmpretrain",
        classes=meta.get("dataset_meta", {}).get("classes"),
        decoder={"heads": neck.get("decoder_num_heads", 16), "norm_pix": head.get("norm_pix", False)},
    )
    return guessing(encoder, *(name for name, value in stated.items() if not value))


def _heads(arch: str | dict[str, int] | None) -> int | None:
    return HEADS.get(arch.lower()) if isinstance(arch, str) else (arch or {}).get("num_heads")


def stated_normalization(config: dict[str, Any], path: Path) -> Normalization | None:
    """Return the normalisation in a config of OpenMMLab's, and refuse one for BGR images."""
    in_model = (config.get("model") or {}).get("data_preprocessor")
    settings = in_model or config.get("data_preprocessor") or config.get("img_norm_cfg") or {}
    if not settings.get("mean"):
        return None
    # mmpretrain's CIFAR sets and our crops yield RGB, where files load as BGR.
    dataset = str(config.get("train_dataloader") or config.get("dataset_type"))
    loads_rgb = "CIFAR" in dataset or settings.get("type") == "Ge2AECropPreprocessor"
    if bool(settings.get("to_rgb") or settings.get("bgr_to_rgb")) == loads_rgb:
        raise CheckpointError(f"{path} was trained on BGR images, and ge2ae gives every encoder RGB.")
    mean = tuple(round(value / 255, 8) for value in settings["mean"])
    std = tuple(round(value / 255, 8) for value in settings["std"])
    return Normalization(mean, std)


def stored_config(meta: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Parse a dumped config, which assigns literals and `dict(...)` calls. Anything else reads as `None`."""
    text = meta.get("cfg")
    if not isinstance(text, str):
        return {}

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Call):
            return {keyword.arg: value(keyword.value) for keyword in node.keywords}
        if isinstance(node, ast.List | ast.Tuple):
            return [value(item) for item in node.elts]
        try:
            return ast.literal_eval(node)
        except ValueError:
            return None

    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise CheckpointError(f"The config stored in {path} cannot be parsed ({error}).") from error
    return {ast.unparse(line.targets[0]): value(line.value) for line in statements if isinstance(line, ast.Assign)}
