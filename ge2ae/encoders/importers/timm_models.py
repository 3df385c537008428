"""timm's models. A ViT becomes ours if ours computes the same function; anything else is wrapped."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers import GluMlp
from timm.models import VisionTransformer, get_arch_pretrained_cfgs, get_model_args
from torch import Tensor, nn

from ge2ae.encoders.importers.assembly import assemble_vit, classifier, is_same, measure_vit
from ge2ae.encoders.preprocessing import of_timm
from ge2ae.encoders.projection import head_of_tower
from ge2ae.encoders.stored import CLASSIFIER, Provenance, StoredEncoder, check_finite
from ge2ae.models.architecture import RESIZING, Normalization, TimmArchitecture, as_grid, evaluated_size
from ge2ae.models.uninitialised import WithoutRandomWeights
from ge2ae.models.wrapped import LOADING_ARGUMENTS, TimmEncoder
from ge2ae.utils.errors import CheckpointError, UserError

METHOD = "imported:timm"
QUICK_GELU = {"act_layer": "quick_gelu"}
#: The key under which our exports state a ViT's norm epsilon in their config. timm does not read it.
NORM_EPS = "ge2ae_norm_eps"
POOLINGS = {"token": "cls", "avg": "mean"}
#: The arguments that the wrapper sets by itself.
WRAPPERS_ARGUMENTS = {"num_classes", "in_chans", "img_size", *(name for each in RESIZING.values() for name in each)}


def create(name: str, pretrained: bool = True, hub_id: str | None = None) -> Any:
    """Create the model that `timm:name` names, in eval mode. `hub_id` is its repository at one commit."""
    overlay = {"hf_hub_id": hub_id} if hub_id else None
    with torch.random.fork_rng(devices=[]), WithoutRandomWeights() if pretrained else nullcontext():
        try:
            return _with_native_activation(name, pretrained=pretrained, pretrained_cfg_overlay=overlay).eval()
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
        images = torch.randn(1, *data["input_size"])
        settings = _needed_settings(model, images)
        is_vit = isinstance(model, VisionTransformer)
        vit = _as_our_vit(model, normalization, name, is_custom=bool(settings)) if is_vit else None
        if vit:
            encoder = vit.at_size(evaluated_size(min(data["input_size"][1:])))
        else:
            encoder = _wrapped(model, images, normalization, name, settings)
        return replace(encoder, preprocessing=of_timm(data), projection=head_of_tower(encoder, _name_of(model)))


def created(name: str, device: str, **settings: Any) -> Any:
    """Create a timm model to load weights into. Only a registered name will do, which sends timm to no hub."""
    if not timm.is_model(name):
        raise CheckpointError(f"timm {timm.__version__} has no model {name!r}. `timm.list_models()` names them.")
    try:
        with torch.device(device), torch.random.fork_rng(devices=[]), WithoutRandomWeights():
            return timm.create_model(name, **settings)
    except Exception as error:  # timm raises errors of any kind.
        if device == "meta":  # Some of its models compute with tensors while they are built.
            return created(name, "cpu", **settings)
        raise CheckpointError(f"timm's {name} cannot be built ({error}). Check the options timm and size.") from error


def outline(name: str, **settings: Any) -> Any:
    """Return a timm model for its names and shapes alone. It is shared, and must not be changed."""
    return _outline(name, json.dumps(settings, sort_keys=True))


def registered_name(name: str) -> str:
    """Return `MODEL.TAG` if timm knows that tag, and else `MODEL`."""
    model = name.partition(".")[0]
    return name if name in get_arch_pretrained_cfgs(model) else model


def model_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `create_model`'s arguments that make one architecture of a name differ from another."""
    others = WRAPPERS_ARGUMENTS | LOADING_ARGUMENTS
    return {name: value for name, value in arguments.items() if name not in others and not name.endswith("_rate")}


def is_noted_as_quick_gelu(name: str) -> bool:
    """Tell whether timm notes that the weights of `MODEL.TAG` were trained with QuickGELU, and builds it without."""
    published = get_arch_pretrained_cfgs(name.partition(".")[0]).get(name)
    return published is not None and "quickgelu" not in name and _mentions_quick_gelu(published.notes)


def pooling_of(model: Any) -> str | None:
    """Return `cls` or `mean` for a model whose tensors would serve for either, and else `None`."""
    has_choice = getattr(model, "cls_token", None) is not None and isinstance(getattr(model, "fc_norm", 0), nn.Identity)
    return POOLINGS.get(model.global_pool) if has_choice else None


def with_pooling(encoder: StoredEncoder, pooling: str) -> StoredEncoder | None:
    """Return a wrapped model with that embedding, or `None` if it is no model that offers the choice."""
    architecture = encoder.architecture
    if not isinstance(architecture, TimmArchitecture):
        return None
    present = pooling_of(outline(architecture.name, **architecture.arguments))
    if present is None or pooling in (present, "trained"):
        return encoder if present else None
    settings = json.loads(architecture.settings) | {"global_pool": "token" if pooling == "cls" else "avg"}
    model = outline(architecture.name, **settings)
    if pooling_of(model) is None:  # For the mean, timm moves the final norm behind the pooling.
        if not isinstance(model, VisionTransformer):
            return None
        settings["fc_norm"] = False
    # Its classifier was trained on the other embedding.
    return replace(encoder, architecture=replace(architecture, settings=json.dumps(settings, sort_keys=True)), parts={})


@lru_cache(maxsize=64)
def _outline(name: str, settings: str) -> Any:
    return created(name, "meta", **json.loads(settings))


def _with_native_activation(name: str, **arguments: Any) -> Any:
    """Create a model as timm does, but with QuickGELU if that is what its weights were trained with."""
    model = timm.create_model(name, **arguments)
    config = model.pretrained_cfg
    registered = _name_of(model)
    # The configs on the Hub lack the notes that timm itself has.
    is_noted = is_noted_as_quick_gelu(registered) or _mentions_quick_gelu(config.get("notes"))
    if not is_noted or "quickgelu" in registered or "act_layer" in get_model_args(model):
        return model
    # A new classifier shows that it was fine-tuned in timm, and so with the activation that timm gave it.
    if model.num_classes not in (0, timm.get_pretrained_cfg(registered).num_classes):
        return model
    return timm.create_model(name, **arguments, **QUICK_GELU)


def _mentions_quick_gelu(notes: object) -> bool:
    return "quickgelu" in str(notes).lower()


def _name_of(model: Any) -> str:
    return registered_name(f"{model.pretrained_cfg['architecture']}.{model.pretrained_cfg.get('tag')}")


def _embedding(model: Any, images: Tensor) -> Tensor:
    return model.forward_head(model.forward_features(images), pre_logits=True)


def _needed_settings(model: Any, images: Tensor) -> dict[str, Any]:
    """Return the settings that a model was built with, or none if its name alone builds one that computes the same."""
    name = _name_of(model)
    arguments = get_model_args(model)
    sizes = {key: value for key, value in arguments.items() if key in WRAPPERS_ARGUMENTS}
    plain = outline(name, **sizes)
    usual = get_model_args(plain)
    settings = {key: value for key, value in model_settings(arguments).items() if usual.get(key) != value}
    tensors = model.state_dict()
    if not settings or _shapes(plain.state_dict()) != _shapes(tensors):
        return settings
    plain = created(name, "cpu", **sizes).eval()
    plain.load_state_dict(tensors)
    return {} if is_same(_embedding(plain, images), _embedding(model, images)) else settings


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _as_our_vit(model: Any, normalization: Normalization, name: str, is_custom: bool) -> StoredEncoder | None:
    """Convert a `VisionTransformer` to our ViT, or return `None` unless a trial pass gives the same embedding.

    One with SwiGLU or without a class token is converted only if it `is_custom`, as our exports are. Those that timm
    publishes stay wrapped, and so keep their content hashes.
    """
    tensors = dict(model.state_dict())
    ramp = torch.linspace(-3, 3, 13)
    try:
        block = model.blocks[0]
        size = as_grid(model.patch_embed.img_size)
        swiglu = is_custom and isinstance(block.mlp, GluMlp)
        class_token = not is_custom or model.cls_token is not None
        activation = F.silu if swiglu else F.gelu
        if model.global_pool not in POOLINGS or not torch.allclose(block.mlp.act(ramp), activation(ramp)):
            return None
        # We give the class token a position and the registers none. Either is a constant that can be moved.
        prefix = 0 if model.no_embed_class else model.num_prefix_tokens
        positions = tensors["pos_embed"]
        first = positions[:, :1] if prefix else torch.zeros_like(positions[:, :1])
        tensors["pos_embed"] = torch.cat([first[:, : int(class_token)], positions[:, prefix:]], dim=1)
        if prefix > class_token:
            tensors["reg_token"] = tensors["reg_token"] + positions[:, int(class_token) : prefix]
        architecture = measure_vit(
            tensors,
            name,
            heads=block.attn.num_heads,
            image_size=size,
            norm_eps=block.norm1.eps,
            pooling=POOLINGS[model.global_pool],
            norm_after_pooling="fc_norm.weight" in tensors,
            class_token=class_token,
            swiglu=swiglu,
        )
        classes = model.pretrained_cfg.get("label_names")
        ours = assemble_vit(tensors, architecture, normalization, name, METHOD, classes)
    except (UserError, KeyError, AttributeError):
        return None
    images = torch.randn(1, 3, *size)
    if not is_same(ours.build().eval()(images), _embedding(model, images)):
        return None
    # An MAE gets the same embedding from every source, and its class token was never trained on a target.
    if model.pretrained_cfg.get("tag") == "mae":
        return replace(ours, architecture=replace(architecture, pooling="mean"))
    return ours


def _wrapped(
    model: Any, images: Tensor, normalization: Normalization, name: str, settings: dict[str, Any]
) -> StoredEncoder:
    """Wrap a model in the first way that passes a trial, and keep its classifier if that is one linear layer."""
    refusal = None
    sizes = (
        (False, True)
        if model.pretrained_cfg.get("fixed_input_size") or "img_size" in get_model_args(model)
        else (False,)
    )
    for is_resized, resizing in product(sizes, ("native", "unchecked", "dynamic", "fixed")):
        try:
            architecture = TimmArchitecture(
                name=_name_of(model),
                image_size=(images.shape[2], images.shape[3]),
                resizing=resizing,
                is_resized=is_resized,
                settings=json.dumps(settings, sort_keys=True),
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
    with WithoutRandomWeights():
        encoder = TimmEncoder(architecture, normalization).eval()
    tensors = model.state_dict()
    encoder.model.load_state_dict({name: tensors[name] for name in encoder.model.state_dict()})
    embedding = encoder(images)
    if embedding.ndim != 2 or not is_same(embedding, _embedding(model, images)):
        raise ValueError("it gives no embedding like timm's own")
    maps = encoder.forward_maps(images) if hasattr(model, "forward_intermediates") else []
    strides = tuple(round(images.shape[-1] / features.shape[-1]) for features in maps)
    if not architecture.has_fixed_size:
        step = max(strides, default=32)
        encoder(torch.zeros(1, 3, images.shape[2] + step, images.shape[3] + 2 * step))
    encoder.architecture = replace(
        architecture,
        width=embedding.shape[1],
        has_drop_path=_takes_drop_path(architecture),
        map_strides=strides,
        map_widths=tuple(features.shape[1] for features in maps),
    )
    return encoder


def _takes_drop_path(architecture: TimmArchitecture) -> bool:
    try:
        outline(architecture.name, **architecture.arguments, drop_path_rate=0.1)
    except CheckpointError:
        return False
    return True
