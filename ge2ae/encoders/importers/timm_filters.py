"""Converts tensors to timm's names with timm's own checkpoint filters, and traces what a filter did to them.

A filter is made for adapting weights: it drops and resamples whatever does not fit, so a wrong model would pass.
"""

import inspect
import io
import re
import threading
from collections.abc import Collection
from contextlib import redirect_stdout
from functools import cache
from typing import Any
from unittest.mock import patch

import timm
import torch
from timm.models import _builder, load_pretrained
from torch import Tensor, nn

from ge2ae.encoders.keys import Tensors

#: timm's filters know a CLIP's image tower only under this prefix.
CLIP_PREFIX = "visual."
#: RADIO stores its positions for its largest input, and its own code always resamples them.
MEANT_TO_BE_RESAMPLED = "patch_generator.pos_embed"
NO_WEIGHTS = {"url": None, "file": None, "hf_hub_id": None}

#: Held while something of the whole process is replaced.
_patching = threading.Lock()


def filtered(tensors: Tensors, name: str, model: nn.Module) -> Tensors:
    """Return the tensors as the filter of timm's model `name` converts them for `model`, or else as they are."""
    convert = _filter_of(name)
    wanted = model.state_dict().keys()
    results = []
    for prefix in ("", CLIP_PREFIX) if convert else ():
        try:
            with _patching, redirect_stdout(io.StringIO()):  # Some filters print.
                results.append(convert({prefix + each: tensor for each, tensor in tensors.items()}, model))
        except Exception:  # A filter fails in any way on another model's tensors. The strict check names those.
            continue
        if wanted <= results[-1].keys():
            break
    return dict(max([*results, tensors], key=lambda result: len(wanted & result.keys())))


class Conversion:
    """One pass through a filter, in which autograd records where each tensor goes.

    Attributes:
        tensors: The tensors under timm's names.
    """

    def __init__(self, tensors: Tensors, name: str, model: nn.Module) -> None:
        self._sources = tensors
        with torch.inference_mode(False), torch.enable_grad():
            self._leaves = {each: t.detach().float().requires_grad_() for each, t in tensors.items() if _is_real(t)}
            # Copies, since some filters work in place.
            self._inputs = {each: self._leaves.get(each, tensor).clone() for each, tensor in tensors.items()}
            self.tensors = filtered(self._inputs, name, model)

    def is_invented(self, name: str) -> bool:
        """Tell whether the filter made a tensor up, as it does a bias for CLIP's projection."""
        return _is_real(self.tensors[name]) and not self.tensors[name].requires_grad

    def trace(self, names: Collection[str]) -> tuple[set[str], set[str]]:
        """Return the source tensors that the converted ones of `names` come from, and those that were resampled."""
        outputs = [self.tensors[name] for name in names]
        source_of = {id(tensor): name for name, tensor in self._inputs.items()}
        used = {source_of[id(output)] for output in outputs if id(output) in source_of}
        computed = [output for output in outputs if id(output) not in source_of and output.requires_grad]
        if not computed:
            return used, set()
        # A value that was only moved gets back one of these signs, and one that was mixed with others does not.
        generator = torch.Generator().manual_seed(0)
        signs = [torch.randint(2, output.shape, generator=generator) * 2.0 - 1 for output in computed]
        gradients = torch.autograd.grad(computed, [*self._leaves.values()], signs, retain_graph=True, allow_unused=True)
        reached = {name: each for name, each in zip(self._leaves, gradients, strict=True) if each is not None}
        mixed = {name for name, each in reached.items() if not torch.equal(each, each.sign())}
        return used | reached.keys(), {name for name in mixed if not name.endswith(MEANT_TO_BE_RESAMPLED)}

    def lost(self) -> list[str]:
        """List the weights that the filter dropped from a kind of layer which it keeps, unless they are all zero.

        What else it drops is no part of the encoder: buffers that timm computes, and heads for training.
        """
        used, _ = self.trace(self.tensors)
        kept_layers = {_kind_of_layer(name) for name in used}
        dropped = (name for name in self._sources if name not in used and name.endswith((".weight", ".bias")))
        return sorted(name for name in dropped if _kind_of_layer(name) in kept_layers and self._sources[name].any())


def _is_real(tensor: Tensor) -> bool:
    return tensor.is_floating_point()


def _kind_of_layer(name: str) -> str:
    return re.sub(r"\.\d+(?=\.|$)", ".", name.rpartition(".")[0])


@cache
def _filter_of(name: str) -> Any:
    """Return the filter that timm's builder is given for a model, or `None`. Only its loader gets to see that."""
    filters = [None]
    thread = threading.get_ident()

    def record(*arguments: Any, **keywords: Any) -> None:
        if threading.get_ident() != thread:
            return load_pretrained(*arguments, **keywords)
        return filters.append(keywords.get("filter_fn"))

    for device in ("meta", "cpu"):  # Some models compute with tensors while they are built.
        try:
            with (
                _patching,
                patch.object(_builder, "load_pretrained", record),
                torch.device(device),
                torch.random.fork_rng(devices=[]),
            ):
                timm.create_model(name, pretrained=True, pretrained_cfg_overlay=NO_WEIGHTS)
            break
        except RuntimeError:
            continue
    # A hybrid's stem is built first. Like timm, allow for a filter that takes no model.
    convert: Any = filters[-1]
    if convert and len(inspect.signature(convert).parameters) == 1:
        return lambda tensors, _: convert(tensors)
    return convert
