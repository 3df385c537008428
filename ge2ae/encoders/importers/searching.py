"""Finds the encoders in a checkpoint by their own tensors' names, whatever training has put around them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from ge2ae.encoders.keys import Tensors, key_prefixes
from ge2ae.encoders.spec import EncoderOptions
from ge2ae.utils.errors import CheckpointError, format_list

#: What torch.compile, FSDP and activation checkpointing insert, also in the middle of a name.
WRAPPER = re.compile(r"(?<![^.])_\w+_mod(ule)?\.")
#: How many dictionaries deep an encoder may lie.
MAX_DEPTH = 4
#: The entries in which a training stores its settings. Tensors there are what it started from.
SETTINGS = ("args", "hyper_parameters", "hparams", "datamodule_hyper_parameters", "cfg", "config")
#: What training attaches to an encoder's output. Any other tensor under its prefix must be its own.
ATTACHED = re.compile(r"(\w+_)?(heads?|fc|classifier|projector|projection|predictor|prototypes|criterion|loss)\.")
#: Given the tensors in an entry, the prefixes under which an encoder lies.
Recogniser = Callable[[Tensors], list[str]]


@dataclass(frozen=True)
class Found:
    """An encoder that was found in a checkpoint.

    Attributes:
        key: The way to its entry through nested dictionaries, joined by dots. It is empty for the top of the file.
        prefix: The start of its tensors' names, which is empty or ends in a dot.
        tensors: Its tensors, without the prefix.
    """

    key: str
    prefix: str
    tensors: Tensors

    def as_options(self) -> str:
        """Return the encoder options that choose it."""
        prefix = f"prefix={self.prefix.rstrip('.')}"
        return f"key={self.key} {prefix}" if self.key else prefix

    def full_name(self, name: str) -> str:
        """Return the name that one of its tensors has in the whole checkpoint."""
        return joined(self.key, self.prefix + name)


def joined(key: str, name: str) -> str:
    """Join an entry's key, which may be empty, and a name within that entry."""
    return f"{key}.{name}" if key else name


def timm_name(checkpoint: Mapping[str, Any]) -> str | None:
    """Return the model's name that timm's and torchvision's training scripts store, if timm has that model."""
    arch = checkpoint.get("arch")
    return arch if isinstance(arch, str) and timm.is_model(arch) else None


def without_wrappers(tensors: Tensors) -> Tensors:
    """Remove `WRAPPER` from the tensors' names, unless two would then be the same."""
    plain = {WRAPPER.sub("", name): tensor for name, tensor in tensors.items()}
    return plain if len(plain) == len(tensors) else tensors


def entries(held: Mapping[Any, Any], key: str = "", depth: int = 0) -> Iterator[tuple[str, Tensors]]:
    """Yield each nested dictionary's key and tensors. An optimiser's state goes by numbers, and is passed over."""
    named = {name: value for name, value in held.items() if isinstance(name, str)}
    yield key, without_wrappers({name: value for name, value in named.items() if isinstance(value, Tensor)})
    for name, value in named.items():
        if isinstance(value, Mapping) and depth < MAX_DEPTH and name not in SETTINGS:
            # Lightning names a callback's entry with its arguments, which the option `key` could not spell.
            yield from entries(value, joined(key, re.sub(r"[^\w.-]+", "_", name)), depth + 1)


def having(*patterns: str) -> Recogniser:
    """Make a recogniser of the prefixes that each of the patterns follows in some name."""

    def prefixes(names: Collection[str]) -> list[str]:
        per_pattern = []
        for pattern in patterns:
            matches = (re.match(rf"((?:[^.]+\.)*?){pattern}", name) for name in names)
            per_pattern.append({match[1] for match in matches if match})
        return sorted(set.intersection(*per_pattern))

    return prefixes


def having_most_of(wanted: Collection[str]) -> Recogniser:
    """Make a recogniser of the prefixes that most `wanted` names follow. The strict check then names the rest."""

    def prefixes(names: Collection[str]) -> list[str]:
        votes = Counter(start for name in names for start in key_prefixes(name) if name[len(start) :] in wanted)
        return sorted(start for start, count in votes.items() if 2 * count > len(wanted))

    return prefixes


VIT = having(r"(patch_embed\.|pos_embed$)", r"blocks\.(\d+\.){1,2}attn\.qkv\.")
GFNET = having(r"patch_embed\.", r"blocks\.(\d+\.){1,2}filter\.complex_weight$")


def search(checkpoint: Mapping[str, Any], *recognisers: Recogniser) -> list[Found]:
    """List every encoder in a checkpoint that one of the recognisers finds."""
    found = []
    for key, tensors in entries(checkpoint):
        prefixes = sorted({prefix for recognise in recognisers for prefix in recognise(tensors)})
        for prefix in prefixes:
            # An encoder may hold another, such as its own moving average, in an attribute.
            inner = {other[len(prefix) :].partition(".")[0] for other in prefixes if other.startswith(prefix)}
            own = {name[len(prefix) :]: tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            found.append(Found(key, prefix, {n: t for n, t in own.items() if n.partition(".")[0] not in inner}))
    return found


def choose(found: Sequence[Found], path: Path, options: EncoderOptions) -> Found:
    """Return the encoder that the options `key` and `prefix` leave, and refuse none or several different ones.

    Whole words from a prefix will do, unless they are another encoder's prefix.
    """
    left = [each for each in found if options.key in (None, each.key)]
    if options.prefix is not None:
        wanted = WRAPPER.sub("", f"{options.prefix.strip('.')}.").lstrip(".")
        exact = [each for each in left if each.prefix == wanted]
        left = exact or [each for each in left if wanted and f".{wanted}" in f".{each.prefix}"]
        left = [each for each in left if not each.key] or left  # No `key` could name the top of the file.
    if not left:
        place = {"key": options.key, "prefix": options.prefix}
        asked = " ".join(f"{name}={value}" for name, value in place.items() if value is not None)
        raise CheckpointError(f"{path} has no encoder at {asked}. It has one at: {_listed(found)}.")
    if differ(left):
        raise CheckpointError(
            f"{path} holds several encoders, which would score differently: {_listed(left)}. "
            f"Choose one, as with --encoder-option {_suggest_option(left)}."
        )
    return left[0]


def differ(found: Sequence[Found]) -> bool:
    """Tell whether some of the encoders have other tensors than the first."""
    return not all(_are_equal(each.tensors, found[0].tensors) for each in found[1:])


def _listed(found: Sequence[Found]) -> str:
    return format_list((f"[{each.as_options()}]" for each in found), 12)


def _suggest_option(found: Sequence[Found]) -> str:
    """Suggest an option that chooses one encoder, if possible the one that MoCo v3, I-JEPA or DINO evaluate."""
    usual = [each for each in found if re.search("base_encoder|target_encoder|teacher", each.as_options())]
    example = (usual or found)[0]
    by_key = f"key={example.key}"
    by_prefix = f"prefix={example.prefix.rstrip('.')}"
    if sum(each.key == example.key for each in found) == 1 and example.key:
        option = by_key
    elif sum(each.prefix == example.prefix for each in found) == 1 or not example.key:
        option = by_prefix
    else:
        option = f"{by_key} --encoder-option {by_prefix}"
    return f"{option}, which self-supervised methods usually evaluate" if usual else option


def _are_equal(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
