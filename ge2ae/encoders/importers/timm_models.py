"""timm's models. A ViT becomes ours if ours computes the same function; anything else is wrapped."""

from dataclasses import replace
from itertools import product
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch import Tensor, nn

from ge2ae.encoders.importers.assembly import assemble_vit, classifier, is_same, measure_vit
from ge2ae.encoders.stored import CLASSIFIER, Provenance, StoredEncoder, check_finite
from ge2ae.models.architecture import Normalization, TimmArchitecture, as_grid, evaluated_size
from ge2ae.models.wrapped import TimmEncoder
from ge2ae.utils.errors import CheckpointError, UserError

METHOD = "imported:timm"


def create(name: str, pretrained: bool = True, hub_id: str | None = None) -> Any:
    """Create the model that `timm:name` names, in eval mode. `hub_id` is its repository at one commit."""
    overlay = {"hf_hub_id": hub_id} if hub_id else None
    with torch.random.fork_rng(devices=[]):
        try:
            return timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=overlay).eval()
        except Exception as error:  # timm raises anything from a bare assertion to an HTTP error.
            raise CheckpointError(
                f"timm:{name} cannot be loaded ({error}). Check the name, and the network."
            ) from error


@torch.no_grad()
def from_model(model: Any, name: str, source: object) -> StoredEncoder:
    """Import a timm model that is built already and in eval mode. `name` and `source` are for messages."""
    with torch.random.fork_rng(devices=[]):
        check_finite(model.state_dict(), source)  # Before the trials, which would fail for no clear reason.
        data = timm.data.resolve_model_data_config(model)
        if data["input_size"][0] != 3:
            raise CheckpointError(f"timm:{name} does not take RGB images.")
        normalization = Normalization(tuple(data["mean"]), tuple(data["std"]))
        vit = _as_our_vit(model, normalization, name) if isinstance(model, VisionTransformer) else None
        if vit:
            return vit.at_size(evaluated_size(min(data["input_size"][1:])))
        return _wrapped(model, torch.randn(1, *data["input_size"]), normalization, name)


def _as_our_vit(model: Any, normalization: Normalization, name: str) -> StoredEncoder | None:
    """Convert a `VisionTransformer` to our ViT, or return `None` unless a trial pass gives the same embedding."""
    tensors = dict(model.state_dict())
    ramp = torch.linspace(-3, 3, 13)
    try:
        block = model.blocks[0]
        size = as_grid(model.patch_embed.img_size)
        if model.global_pool not in ("token", "avg") or not torch.allclose(block.mlp.act(ramp), F.gelu(ramp)):
            return None
        # We give the class token a position and the registers none. Either is a constant that can be moved.
        prefix = 0 if model.no_embed_class else model.num_prefix_tokens
        positions = tensors["pos_embed"]
        first = positions[:, :1] if prefix else torch.zeros_like(positions[:, :1])
        tensors["pos_embed"] = torch.cat([first, positions[:, prefix:]], dim=1)
        if prefix > 1:
            tensors["reg_token"] = tensors["reg_token"] + positions[:, 1:prefix]
        architecture = measure_vit(
            tensors,
            name,
            heads=block.attn.num_heads,
            image_size=size,
            norm_eps=block.norm1.eps,
            pooling="cls" if model.global_pool == "token" else "mean",
            norm_after_pooling="fc_norm.weight" in tensors,
        )
        classes = model.pretrained_cfg.get("label_names")
        ours = assemble_vit(tensors, architecture, normalization, name, METHOD, classes)
    except (UserError, KeyError, AttributeError):
        return None
    images = torch.randn(1, 3, *size)
    expected = model.forward_head(model.forward_features(images), pre_logits=True)
    if not is_same(ours.build().eval()(images), expected):
        return None
    # An MAE gets the same embedding from every source, and its class token was never trained on a target.
    if model.pretrained_cfg.get("tag") == "mae":
        return replace(ours, architecture=replace(architecture, pooling="mean"))
    return ours


def _wrapped(model: Any, images: Tensor, normalization: Normalization, name: str) -> StoredEncoder:
    """Wrap a model in the first way that passes a trial, and keep its classifier if that is one linear layer."""
    tag = model.pretrained_cfg.get("tag")
    registered = model.pretrained_cfg["architecture"] + (f".{tag}" if tag else "")
    refusal = None
    sizes = (False, True) if model.pretrained_cfg.get("fixed_input_size") else (False,)
    for is_resized, resizing in product(sizes, ("native", "unchecked", "dynamic", "fixed")):
        try:
            architecture = TimmArchitecture(
                name=registered,
                image_size=(images.shape[2], images.shape[3]),
                resizing=resizing,
                is_resized=is_resized,
                # The trial measures these four.
                width=1,
                has_drop_path=False,
                map_strides=(),
                map_widths=(),
            )
            encoder = _tried(model, images, architecture, normalization)
            break
        except Exception as error:  # Whatever a trial raises, this is not the way to wrap the model.
            refusal = error
    else:
        raise CheckpointError(
            f"timm:{name} cannot be an encoder: its trial forward pass failed ({refusal})."
        ) from refusal

    head = model.get_classifier()
    parts = {}
    is_linear = isinstance(head, nn.Linear) and head.bias is not None and head.in_features == encoder.architecture.width
    if is_linear and is_same(head(encoder(images)), model(images)):
        parts[CLASSIFIER] = classifier(head.state_dict(), model.pretrained_cfg.get("label_names"))
    return StoredEncoder.of(encoder, Provenance(METHOD), parts)


def _tried(model: Any, images: Tensor, architecture: TimmArchitecture, normalization: Normalization) -> TimmEncoder:
    """Build the wrapper with `model`'s weights, and fill in its architecture from what it does."""
    encoder = TimmEncoder(architecture, normalization).eval()
    tensors = model.state_dict()
    encoder.model.load_state_dict({name: tensors[name] for name in encoder.model.state_dict()})
    embedding = encoder(images)
    expected = model.forward_head(model.forward_features(images), pre_logits=True)
    if embedding.ndim != 2 or not is_same(embedding, expected):
        raise ValueError("it gives no embedding like timm's own")
    maps = encoder.forward_maps(images) if hasattr(model, "forward_intermediates") else []
    strides = tuple(round(images.shape[-1] / features.shape[-1]) for features in maps)
    if not architecture.has_fixed_size:
        step = max(strides, default=32)
        encoder(torch.zeros(1, 3, images.shape[2] + step, images.shape[3] + 2 * step))
    encoder.architecture = replace(
        architecture,
        width=embedding.shape[1],
        has_drop_path=_takes_drop_path(architecture.name),
        map_strides=strides,
        map_widths=tuple(features.shape[1] for features in maps),
    )
    return encoder


def _takes_drop_path(name: str) -> bool:
    try:
        timm.create_model(name, drop_path_rate=0.1)
    except TypeError:
        return False
    return True
