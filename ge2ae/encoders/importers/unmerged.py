"""State dicts that were saved with the layers of `peft` still in them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ge2ae.encoders.importers.adapters import (
    INNER_LAYER,
    METHODS,
    PEFT_PREFIX,
    Adapter,
    contains_update,
    merge,
    plain_name,
)
from ge2ae.encoders.importers.model_files import ADAPTER_CONFIG, ModelFiles
from ge2ae.encoders.importers.searching import MAX_DEPTH, without_wrappers
from ge2ae.encoders.keys import Tensors
from ge2ae.encoders.spec import HF, EncoderOptions
from ge2ae.utils.errors import CheckpointError, format_list

#: A tensor of an adapter: its layer and role, the adapter's name unless that was taken out, and the rest.
ADAPTED = re.compile(rf"(.+?\.(?:{'|'.join(METHODS.values())})\w+)(\.(?!(?:weight|bias)$)[^.]+)?(.*)")
#: What comes before the names of a model that `get_peft_model` has wrapped.
WRAPPED = re.compile(rf"(.*?){re.escape(PEFT_PREFIX)}")


def with_merged_adapters(checkpoint: Any, path: Path, options: EncoderOptions, depth: int = 0) -> Any:
    """Return a checkpoint in which each state dict has its adapter merged. One without any is returned as it is."""
    if path.stem == "adapter_model" and path.with_name(ADAPTER_CONFIG).is_file():
        raise CheckpointError(f"{path} holds an adapter without its base. Give its folder, as {HF}{path.parent}.")
    if not isinstance(checkpoint, Mapping) or depth > MAX_DEPTH:
        return checkpoint
    if isinstance(meta := checkpoint.get("meta"), Mapping) and "ge2ae" in meta:
        return checkpoint  # Such layers in our own checkpoint belong to the user's module, which runs them.
    tensors = {name: each for name, each in checkpoint.items() if isinstance(name, str) and isinstance(each, Tensor)}
    others = {name: each for name, each in checkpoint.items() if name not in tensors}
    inner = {name: with_merged_adapters(each, path, options, depth + 1) for name, each in others.items()}
    if is_unmerged(tensors):
        return inner | merge_state_dict(without_wrappers(tensors), ModelFiles(path.parent), path, options)
    return checkpoint if all(inner[name] is others[name] for name in inner) else {**checkpoint, **inner}


def is_unmerged(tensors: Tensors) -> bool:
    """Tell whether a state dict holds an adapter of `peft`."""
    matches = list(filter(None, map(ADAPTED.fullmatch, tensors)))
    # Other libraries of LoRA have neither mark, and may have added their update to the weights already.
    is_named = any(match[1].endswith(".lora_A") and match[2] for match in matches)
    return is_named or bool(matches and any(".base_layer." in name for name in tensors))


def merge_state_dict(tensors: Tensors, beside: ModelFiles, source: object, options: EncoderOptions) -> Tensors:
    """Merge the adapter in a state dict, and give all tensors the names that they have without one."""
    adapted = {name: match for name in tensors if (match := ADAPTED.fullmatch(name))}
    kept = (name for name in tensors if name not in adapted and ".original_module." not in name)
    base = {plain_name(name).replace(PEFT_PREFIX, ""): tensors[name] for name in kept}
    if options.adapter is False:
        originals = {name.replace(".original_module.", "."): each for name, each in tensors.items()}
        changed = (name.replace(".original_module.", ".") for name in tensors if ".original_module." in name)
        return base | {name.replace(PEFT_PREFIX, ""): originals[name] for name in changed}
    if len(names := sorted({match[2].lstrip(".") for match in adapted.values() if match[2]})) > 1:
        raise CheckpointError(
            f"{source} holds the adapters {format_list(names)}, and does not say which were active. "
            "Save the model with peft's save_pretrained, and give the folder of one adapter as hf:FOLDER."
        )

    by_model: dict[str, Tensors] = {}
    for name, match in adapted.items():
        start = wrapped[0] if (wrapped := WRAPPED.match(name)) else ""
        saved = (match[1] + match[3]).replace("lora_magnitude_vector.weight", "lora_magnitude_vector")
        by_model.setdefault(start, {})[saved.removeprefix(start)] = tensors[name]
    for start, own in by_model.items():
        adapter = Adapter(source, _settings(own, beside, source, options), own)
        places = {name: (start + name).replace(PEFT_PREFIX, "") for name in adapter.names}
        if adapter.replacements:
            raise adapter.refusal(f"the {ADAPTER_CONFIG} beside it is for another method")
        if lost := [place for place in places.values() if place not in base]:
            raise adapter.refusal(f"the file lacks the weights that it adapts, such as {lost[0]}")
        merged = merge(adapter, base, places)
        # After peft's `merge_adapter()`, a state dict has the same names, and the update is in its weights.
        if not (adapter.additive_part() and contains_update({each: base[each] for each in places.values()}, merged)):
            base = merged
    return base


def _settings(own: Tensors, beside: ModelFiles, source: object, options: EncoderOptions) -> dict[str, Any]:
    """Return an adapter's settings, from the user or else from the file beside it. Tensors do not show its scale."""
    ranks = {name.removesuffix(".lora_A.weight"): len(own[name]) for name in own if name.endswith(".lora_A.weight")}
    # `peft` has changed how it scales attention, so only a config, which names its release, will do for that.
    is_plain = ranks and not any(INNER_LAYER in name for name in own)
    if options.lora_alpha and is_plain:
        return {
            "peft_type": "LORA",
            "r": max(ranks.values()),
            "rank_pattern": {f"^{re.escape(layer)}": rank for layer, rank in ranks.items()},
            "lora_alpha": options.lora_alpha,
            "use_dora": any(name.endswith("lora_magnitude_vector") for name in own),
            "lora_bias": any(name.endswith("lora_B.bias") for name in own),
        }
    if settings := beside.settings(ADAPTER_CONFIG):
        return settings | {"init_lora_weights": True}  # What an initialisation did to the base is in the file.
    option = "Or, without rsLoRA and alpha_pattern, add --encoder-option lora_alpha=N." if is_plain else ""
    raise CheckpointError(
        f"{source} holds an adapter that is not merged, and its tensors do not show its scale. Put its "
        f"{ADAPTER_CONFIG} beside it, which the save_pretrained of its peft config writes. {option}".rstrip()
    )
