"""A folder that timm loads as `local-dir:`, and that can be uploaded to the Hub as it is."""

from pathlib import Path
from typing import Any

import timm
import torch

from ge2ae.encoders.importers.timm_models import NORM_EPS, is_noted_as_quick_gelu
from ge2ae.encoders.keys import Tensors, pop_prefix, rename_keys
from ge2ae.encoders.preprocessing import TIMM_MODES, Preprocessing, of_timm
from ge2ae.encoders.projection import write_exported
from ge2ae.encoders.stored import CLASSIFIER, StoredEncoder
from ge2ae.models.architecture import TimmArchitecture, ViTArchitecture, native_grid
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import warn
from ge2ae.utils.storage import write_json
from ge2ae.utils.torch_files import as_safetensors

TIMM_NORM_EPS = 1e-6


def write(encoder: StoredEncoder, path: Path, resizing: Preprocessing | None = None) -> str:
    """Write the encoder alone."""
    return _write(encoder, path, classes=[], head={}, resizing=resizing or encoder.own_preprocessing)


def write_classifier(encoder: StoredEncoder, path: Path) -> str:
    """Write the encoder with its classifier and the names of its classes."""
    classifier = encoder.parts[CLASSIFIER]
    classes = list(classifier.settings["classes"])
    head = dict(classifier.tensors)
    if isinstance(encoder.architecture, TimmArchitecture):
        head = rename_keys(head, {"head": _classifier_name(encoder.architecture, len(classes))})
    return _write(encoder, path, classes, head, encoder.own_preprocessing)


def _classifier_name(architecture: TimmArchitecture, classes: int) -> str:
    """Return timm's name for the one linear layer that reads the embedding."""
    with torch.device("meta"):
        bare = timm.create_model(architecture.name, num_classes=0, **architecture.arguments)
        whole = timm.create_model(architecture.name, num_classes=classes, **architecture.arguments)
    added = {name: tuple(t.shape) for name, t in whole.state_dict().items() if name not in bare.state_dict()}
    layer = next(iter(added), "").rpartition(".")[0]
    if added != {f"{layer}.weight": (classes, architecture.width), f"{layer}.bias": (classes,)}:
        raise ConfigError(f"The classifier of timm's {architecture.name} is not one linear layer. Use --format onnx.")
    return layer


def _write(encoder: StoredEncoder, path: Path, classes: list[str], head: Tensors, resizing: Preprocessing) -> str:
    architecture = encoder.architecture
    tensors = dict(encoder.tensors)
    extra = ""
    own: dict[str, object] = {}
    if not isinstance(architecture, ViTArchitecture | TimmArchitecture):
        raise ConfigError("timm has no GFNet, and no model of your own or of transformers. Use --format onnx or ge2ae.")
    if isinstance(architecture, ViTArchitecture):
        # A config cannot name the kind of MLP, but this model has SwiGLU.
        name = "vit_giant_patch14_dinov2" if architecture.swiglu else "vit_base_patch16_224"
        arguments, tensors = _vit(architecture, tensors)
        if architecture.norm_eps != TIMM_NORM_EPS:
            eps = architecture.norm_eps
            warn(f"timm's config cannot hold this model's norm epsilon of {eps}: pass norm_layer too.")
            extra = f", norm_layer=functools.partial(torch.nn.LayerNorm, eps={eps})"
            own[NORM_EPS] = eps
    else:
        name = architecture.name
        # Or else we would read it back with the activation that timm notes for the name.
        activation = {"act_layer": "gelu"} if is_noted_as_quick_gelu(name) else {}
        arguments = activation | architecture.arguments
        tensors = pop_prefix(tensors, "model.")
    name, _, tag = name.partition(".")
    inputs = {
        "input_size": [3, *native_grid(architecture)],
        "interpolation": resizing.interpolation,
        "crop_pct": resizing.crop_ratio,
        "mean": encoder.normalization.mean,
        "std": encoder.normalization.std,
        "tag": tag,
        "crop_mode": TIMM_MODES[resizing.mode],
    }
    labels = {"num_classes": len(classes), **({"label_names": classes} if classes else {})}
    config = {"architecture": name, **labels, "model_args": arguments, "pretrained_cfg": inputs | labels}
    own |= encoder.own_preprocessing.beyond(of_timm(inputs), resizing) | write_exported(encoder, path)
    write_json(path / "config.json", config | own)
    (path / "model.safetensors").write_bytes(as_safetensors(tensors | head, {}))
    return f'timm.create_model("local-dir:" + PATH, pretrained=True{extra})'


def _vit(architecture: ViTArchitecture, tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Return the arguments and the tensors with which timm's `VisionTransformer` computes our ViT."""
    if architecture.registers and architecture.class_token:  # timm gives all prefix tokens a position, or none.
        positions = tensors["pos_embed"]
        tensors |= {"cls_token": tensors["cls_token"] + positions[:, :1], "pos_embed": positions[:, 1:]}
    if architecture.norm_after_pooling:
        tensors = rename_keys(tensors, {"norm": "fc_norm"})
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
        **({} if architecture.class_token else {"class_token": False}),
    }
    return arguments, tensors
