"""Checkpoints from people's own training: a ViT, a ResNet, a GFNet or any timm model, under any key and prefix."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ge2ae.encoders.importers import gfnet, official, timm_state_dicts
from ge2ae.encoders.importers.assembly import guessing
from ge2ae.encoders.importers.clip import find_projection, read_clip
from ge2ae.encoders.importers.searching import (
    ATTACHED,
    GFNET,
    VIT,
    Found,
    choose,
    entries,
    having,
    joined,
    search,
    timm_name,
)
from ge2ae.encoders.importers.stated import Stated
from ge2ae.encoders.importers.timm_models import outline
from ge2ae.encoders.importers.timm_state_dicts import Fit, MisfitError
from ge2ae.encoders.keys import Tensors, summarize_keys
from ge2ae.encoders.preprocessing import UNSTATED, Preprocessing
from ge2ae.encoders.spec import EncoderOptions
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.utils.errors import CheckpointError, UserError, format_list
from ge2ae.utils.logging import log

RESNET = having(r"conv1\.weight$", r"bn1\.", r"layer4\.0\.conv1\.")
#: `nn.Sequential(*resnet.children())`, the usual way to cut the classifier off, numbers the layers.
NUMBERED_RESNET = having(r"0\.weight$", r"1\.running_mean$", r"4\.0\.conv1\.", r"7\.0\.conv1\.")
RESNET_LAYERS = {"0": "conv1", "1": "bn1", "4": "layer1", "5": "layer2", "6": "layer3", "7": "layer4"}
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
#: The prefixes in the published files. Under `model`, any other shows that it was not MAE's code that wrote it.
PLAIN_PREFIX = r"(module\.)?(backbone\.)?"
MOCO_PREFIX = r"\b(base|momentum)_encoder\."
#: MoCo v3's ViT-S has as many heads as its ViT-B.
MOCO_WIDTHS = (384, 768)
MOCO_HEADS = 12


#: An encoder, where it was found, and the names of the tensors under its prefix that are no part of it.
Reading = tuple[StoredEncoder, Found, Collection[str]]


def read_state_dict(checkpoint: dict[str, Any], path: Path, options: EncoderOptions) -> StoredEncoder | None:
    """Search a checkpoint for an encoder and import it. Return `None` if it holds none that can be recognised."""
    held = dict(entries(checkpoint))
    if (options.key or "") not in held:
        known = format_list(filter(None, held), 20) or "none"
        raise CheckpointError(f"{path} has no entry {options.key!r}. Its entries are: {known}.")
    reading = _Search(checkpoint, path, options).read()
    if reading is None:
        return None
    encoder, chosen, dropped = reading
    everything = [joined(key, each) for key, tensors in held.items() for each in tensors]
    kept = {chosen.full_name(each) for each in chosen.tensors if each not in dropped}
    projection, names = find_projection(held[chosen.key], chosen.prefix, encoder)
    if projection is not None:
        encoder = replace(encoder, projection=projection)
        kept |= {joined(chosen.key, each) for each in names}
    left_out = summarize_keys(set(everything) - kept, everything)
    if left_out:
        kinds = dict.fromkeys(re.sub(r"\.\d+\.", ".N.", name) for name in left_out)
        log(f"Left out of {path}: {format_list(kinds, 10)}.")
    return replace(encoder, left_out=left_out)


class _Search:
    """Tries the timm model that is named, then the models that ge2ae knows, and then timm's likely ones."""

    def __init__(self, checkpoint: dict[str, Any], path: Path, options: EncoderOptions) -> None:
        self.checkpoint = checkpoint
        self.path = path
        self.options = options
        self.stated = Stated(checkpoint, path, options)

    def read(self) -> Reading | None:
        if self.options.timm:
            return self._as_given(self.options.timm)
        name = timm_name(self.checkpoint)
        found = self._found_as(name) if name else []
        if not found:
            name = None
            found = search(self.checkpoint, VIT, RESNET, NUMBERED_RESNET, GFNET)
        if not found:
            return self._as_identified()
        chosen = choose(found, self.path, self.options)
        try:
            return self._as_timm(chosen, name) if name else self._as_known(chosen)
        except UserError as error:
            if reading := self._as_identified():
                return reading
            if "--encoder-option" in str(error):
                raise
            raise CheckpointError(
                f"{error} If it is a variant that timm has, add --encoder-option timm=NAME."
            ) from error

    def _as_given(self, name: str) -> Reading:
        try:
            found = self._found_as(name)
            if not found:
                examples = format_list(outline(name).state_dict(), 3)
                raise MisfitError(f"{self.path} lacks most tensors of timm's {name}, such as {examples}.")
            return self._as_timm(choose(found, self.path, self.options), name)
        except MisfitError as error:
            if names := self._identified():
                raise CheckpointError(f"{error} Its tensors are those of {_as_choice(names)}.") from error
            raise CheckpointError(
                f"{error} Give the model that it was trained as with timm=NAME, and any other input size with size=N."
            ) from error

    def _as_identified(self) -> Reading | None:
        names = self._identified()
        if len(names) > 1:
            raise CheckpointError(
                f"{self.path} fits several of timm's models, which differ in what no tensor shows, such as the "
                f"activation. Name the one that it was trained as, with --encoder-option {_as_choice(names)}."
            )
        if not names:
            return None
        return self._as_timm(choose(self._found_as(names[0]), self.path, self.options), names[0])

    def _identified(self) -> list[str]:
        """List the models of timm's that fit: those that the settings name, or else those of the likely families."""
        fits = list(self._fits(self.stated.timm_names()))
        fits = fits or list(self._fits(timm_state_dicts.likely_names(self.checkpoint)))
        return timm_state_dicts.best_fits(fits, self.checkpoint, self.path)

    def _fits(self, names: Iterable[str]) -> Iterator[Fit]:
        for name in names:
            for found in self._found_as(name):
                with suppress(MisfitError):
                    yield replace(self._fit(found, name), tensors={})  # Each may hold a copy of the weights.
                    break

    def _found_as(self, name: str) -> list[Found]:
        numbered = [NUMBERED_RESNET] if "" in RESNET(outline(name).state_dict()) else []
        return search(self.checkpoint, timm_state_dicts.recogniser(name), *numbered)

    def _fit(self, found: Found, name: str) -> Fit:
        return timm_state_dicts.fit(_with_named_layers(found.tensors), name, self.checkpoint, self.path, self.options)

    def _as_timm(self, found: Found, name: str) -> Reading:
        fit = self._fit(found, name)
        encoder = fit.encoder(self.path, self.options)
        return replace(encoder, preprocessing=self._preprocessing(encoder, name)), found, fit.dropped

    def _preprocessing(self, encoder: StoredEncoder, name: str) -> Preprocessing:
        """Return CLIP's preprocessing, or else timm's. Without a tag or timm's own script, that is a guess."""
        if clip := read_clip(self.checkpoint, self.path):
            return clip.preprocessing
        is_stated = "." in name or timm_name(self.checkpoint)
        return encoder.own_preprocessing if is_stated else replace(encoder.own_preprocessing, doubt=UNSTATED)

    def _as_known(self, found: Found) -> Reading:
        named = _with_named_layers(found.tensors)
        if "" in RESNET(named):
            # Some variants, such as the antialiased ones, have the tensors of a plain ResNet.
            stated = [each.name for each in self._fits(self.stated.timm_names())]
            return self._as_timm(found, stated[0] if len(stated) == 1 else _resnet_name(named, self.path))
        last_norm = named.get("norm.weight", named.get("fc_norm.weight", torch.empty(0)))
        has_classifier = _is_classifier(named, "head", last_norm.numel())
        is_mae = "decoder_pos_embed" in named
        dropped = {
            each
            for each in named
            if (ATTACHED.match(each) and not (has_classifier and each in ("head.weight", "head.bias")))
            or (each.startswith(official.DISTILLATION_ONLY) and not is_mae)
        }
        tensors = {each: tensor for each, tensor in named.items() if each not in dropped}
        return gfnet.read_checkpoint(tensors, self.path) or self._as_vit(found, tensors), found, dropped

    def _as_vit(self, found: Found, tensors: Tensors) -> StoredEncoder:
        is_moco = bool(re.search(MOCO_PREFIX, found.prefix))
        heads = MOCO_HEADS if is_moco and tensors.get("norm.weight", torch.empty(0)).numel() in MOCO_WIDTHS else None
        is_under_model = found.key == "model" and bool(re.fullmatch(PLAIN_PREFIX, found.prefix))
        encoder = official.read_vit(tensors, self.path, self.options, self.checkpoint, is_under_model, heads)
        if is_moco:
            encoder = replace(encoder, provenance=replace(encoder.provenance, method="imported:moco"))
        return guessing(encoder, *encoder.guesses, *([] if self.stated.eps() else ["eps"]), "antialias")


def _as_choice(names: Iterable[str]) -> str:
    return " or ".join(f"timm={name}" for name in names)


def _with_named_layers(tensors: Tensors) -> Tensors:
    if "" not in NUMBERED_RESNET(tensors):
        return tensors
    words = ((name.partition("."), tensor) for name, tensor in tensors.items())
    return {RESNET_LAYERS.get(first, first) + dot + rest: tensor for (first, dot, rest), tensor in words}


def _is_classifier(tensors: Tensors, layer: str, width: int) -> bool:
    """Tell whether `layer` is linear, has a bias and reads the embedding. Any other head is left out."""
    weight = tensors.get(f"{layer}.weight", torch.empty(0))
    return f"{layer}.bias" in tensors and weight.shape[1:2] == (width,)


def _resnet_name(tensors: Tensors, path: Path) -> str:
    blocks = len({name.split(".")[1] for name in tensors if name.startswith("layer3.")})
    name = RESNETS.get((blocks, *tensors.get("layer1.0.conv2.weight", torch.empty(0)).shape[:2]))
    if name is None:
        raise CheckpointError(f"{path} holds a ResNet of an unusual size.")
    return "resnet34" if name == "resnet50" and "layer1.0.conv3.weight" not in tensors else name
