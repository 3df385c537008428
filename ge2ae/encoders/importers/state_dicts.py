"""Checkpoints from people's own training: a ViT, a ResNet, a GFNet or any timm model, under any key and prefix."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch

from ge2ae.encoders.importers import gfnet, official, timm_models
from ge2ae.encoders.importers.assembly import guessing
from ge2ae.encoders.importers.searching import VIT, Found, choose, entries, having, having_most_of, joined, search
from ge2ae.encoders.keys import Tensors, grouped
from ge2ae.encoders.options import Options
from ge2ae.encoders.stored import StoredEncoder, check_tensors
from ge2ae.models.architecture import ViTArchitecture
from ge2ae.utils.console import log
from ge2ae.utils.errors import UserError, some_of

RESNET = having(r"conv1\.weight$", r"bn1\.", r"layer4\.0\.conv1\.")
GFNET = having(r"patch_embed\.", r"blocks\.(\d+\.){1,2}filter\.complex_weight$")
#: What training attaches to an encoder's output. Any other tensor under its prefix must be its own.
ATTACHED = re.compile(r"(\w+_)?(heads?|fc|classifier|projector|projection|predictor|prototypes|criterion|loss)\.")
#: torchvision's ResNets, by the blocks of the third stage and the first two sizes of layer1.0.conv2.weight.
RESNETS: dict[tuple[int, ...], str] = {
    (2, 64, 64): "resnet18",
    (6, 64, 64): "resnet50",
    (23, 64, 64): "resnet101",
    (36, 64, 64): "resnet152",
    (6, 128, 128): "wide_resnet50_2",
    (23, 128, 128): "wide_resnet101_2",
    (6, 128, 4): "resnext50_32x4d",
    (23, 256, 8): "resnext101_32x8d",
    (23, 256, 4): "resnext101_64x4d",
}
MOCO_PREFIX, MOCO_WIDTHS, MOCO_HEADS = r"\b(base|momentum)_encoder\.", (384, 768), 12


def read_state_dict(checkpoint: dict[str, Any], path: Path, options: Options) -> StoredEncoder | None:
    """`None` if it holds no encoder that can be recognised."""
    held = dict(entries(checkpoint))
    if options.get("key", "") not in held:
        known = some_of(filter(None, held), 20) or "none"
        raise UserError(f"{path} has no entry {options['key']!r}. Its entries are: {known}.")
    # timm's and torchvision's training scripts store the model's name.
    arch = checkpoint.get("arch")
    name = options.get("timm") or (arch if isinstance(arch, str) and timm.is_model(arch) else None)
    found = search(checkpoint, having_most_of(_names_in(name))) if name else []
    if not found and "timm" in options:
        raise UserError(
            f"{path} lacks most tensors of timm's {name}, such as {some_of(_names_in(options['timm']), 3)}. "
            "Give the name of the model that it was trained as."
        )
    if not found:
        name, found = None, search(checkpoint, VIT, RESNET, GFNET)
    if not found:
        return None
    chosen = choose(found, path, options)
    encoder, dropped = _read(chosen, name, checkpoint, path, options)

    everything = [joined(key, each) for key, tensors in held.items() for each in tensors]
    kept = {chosen.full_name(each) for each in chosen.tensors if each not in dropped}
    if left_out := grouped(set(everything) - kept, everything):
        log(f"Left out of {path}: {some_of(left_out, 10)}.")
    return replace(encoder, left_out=left_out)


def _read(
    found: Found, name: str | None, checkpoint: dict[str, Any], path: Path, options: Options
) -> tuple[StoredEncoder, Collection[str]]:
    """The encoder, and the tensors under its prefix that are no part of it."""
    if name or "" in RESNET(found.tensors):
        return _as_timm(found.tensors, name or _resnet_name(found.tensors, path), path, options)
    is_mae = "decoder_pos_embed" in found.tensors
    dropped = {
        each
        for each in found.tensors
        if (ATTACHED.match(each) and each not in ("head.weight", "head.bias"))
        or (each.startswith(official.DISTILLATION_ONLY) and not is_mae)
    }
    tensors = {each: tensor for each, tensor in found.tensors.items() if each not in dropped}
    if encoder := gfnet.read_checkpoint(tensors, path):
        return encoder, dropped
    is_moco = bool(re.search(MOCO_PREFIX, found.prefix))
    heads = MOCO_HEADS if is_moco and tensors.get("norm.weight", torch.empty(0)).numel() in MOCO_WIDTHS else None
    try:
        encoder = official.read_vit(tensors, path, options, checkpoint, found.key == "model" and not is_moco, heads)
    except UserError as error:
        if "--encoder-option" in str(error):
            raise
        raise UserError(f"{error} If it is a variant that timm has, add --encoder-option timm=NAME.") from error
    if is_moco:
        encoder = replace(encoder, provenance=replace(encoder.provenance, method="imported:moco"))
    return guessing(encoder, *official.UNSTATED, "eps", "antialias"), dropped


def _resnet_name(tensors: Tensors, path: Path) -> str:
    blocks = len({name.split(".")[1] for name in tensors if name.startswith("layer3.")})
    name = RESNETS.get((blocks, *tensors.get("layer1.0.conv2.weight", torch.empty(0)).shape[:2]))
    if name is None:
        raise UserError(f"{path} holds a ResNet of an unusual size. Name it with --encoder-option timm=NAME.")
    return "resnet34" if name == "resnet50" and "layer1.0.conv3.weight" not in tensors else name


def _as_timm(tensors: Tensors, name: str, path: Path, options: Options) -> tuple[StoredEncoder, Collection[str]]:
    bare = _created(name, "meta")
    heads = bare.pretrained_cfg.get("classifier") or ()
    heads = (heads,) if isinstance(heads, str) else tuple(heads)
    settings: dict[str, Any] = {}
    if heads and (weight := tensors.get(f"{heads[0]}.weight")) is not None and weight.ndim > 1:
        settings["num_classes"] = len(weight)
    if "size" in options:
        settings["pretrained_cfg_overlay"] = {"input_size": (3, int(options["size"]), int(options["size"]))}
    model = _created(name, "cpu", **settings)

    wanted = model.state_dict()
    own_words = {each.partition(".")[0] for each in bare.state_dict()}
    dropped = {
        each
        for each in tensors.keys() - wanted.keys()
        if each.startswith((*(f"{head}." for head in heads), "mask_token"))
        or (ATTACHED.match(each) and each.partition(".")[0] not in own_words)
    }
    # Older files lack this count of batches, which changes no output.
    counts = {each: tensor for each, tensor in wanted.items() if each.endswith(".num_batches_tracked")}
    own = counts | {each: tensor for each, tensor in tensors.items() if each not in dropped}
    try:
        check_tensors(model, own, f"{path}, read as timm's {name},")
    except UserError as error:
        raise UserError(f"{error} The options timm=NAME and size=N choose another.") from error
    model.load_state_dict(own)
    encoder = timm_models.from_model(model.eval(), name, path)
    is_vit = isinstance(encoder.architecture, ViTArchitecture)
    others = {"timm": name}
    if "size" in options or not is_vit:  # A ViT's positions show its size.
        others["size"] = str(min(encoder.architecture.image_size))
    return guessing(encoder, *(["pooling"] if is_vit else []), "mean", "std", **others), dropped


def _names_in(name: str) -> Collection[str]:
    return _created(name, "meta").state_dict().keys()


def _created(name: str, device: str, num_classes: int = 0, **settings: Any) -> Any:
    """Only a registered name, which sends timm to no hub or folder."""
    if not timm.is_model(name):
        raise UserError(f"timm {timm.__version__} has no model {name!r}. `timm.list_models()` names them.")
    try:
        with torch.device(device), torch.random.fork_rng(devices=[]):
            return timm.create_model(name, num_classes=num_classes, **settings)
    except (
        Exception
    ) as error:  # timm raises anything, and some of its models compute with tensors while they are built.
        if device == "meta":
            return _created(name, "cpu", num_classes, **settings)
        raise UserError(f"timm's {name} cannot be built ({error}). Check the options timm and size.") from error
