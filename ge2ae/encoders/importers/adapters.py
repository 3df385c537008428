"""Merges a PEFT adapter, such as LoRA, into a model's tensors.

`peft` does the arithmetic, on stand-ins for the adapted layers. These bear the names that the layers had in training,
so the adapter's patterns of names hold, whatever the model's library calls those layers today.
"""

import json
import re
import tempfile
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor, nn

from ge2ae.encoders.importers.model_files import ADAPTER_CONFIG, ModelFiles
from ge2ae.encoders.keys import Tensors
from ge2ae.utils.errors import CheckpointError, UserError, format_list

ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
#: The methods that change each layer by itself, with the start of the names of their tensors.
METHODS = {
    "LORA": "lora_",
    "ADALORA": "lora_",
    "LOHA": "hada_",
    "LOKR": "lokr_",
    "IA3": "ia3_",
    "OFT": "oft_",
    "HRA": "hra_",
    "FOURIERFT": "fourierft_",
    "LN_TUNING": "ln_tuning_",
}
#: The settings with which an adapter changes more than the weights of its layers, or `peft` would import other code.
UNMERGEABLE = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "megatron_config",
    "target_parameters",
    "trainable_token_indices",
    "use_qalora",
)
#: LoRA's initialisations that leave the base as it is, and those whose change to it `peft` can repeat exactly.
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
REPEATABLE_STARTS = ("pissa", "olora")
#: The settings that choose layers. An adapter's tensors show which they chose.
CHOOSING = ("exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save", "task_type")
#: How far training may move the slope in `contains_update`, since it does not leave an update quite orthogonal.
SLOPE_BIAS = 0.25
PEFT_PREFIX = "base_model.model."
#: `nn.MultiheadAttention` is adapted as a whole, and this is its inner layer.
INNER_LAYER = ".base_layer.out_proj"
CONVOLUTIONS: dict[int, Any] = {3: nn.Conv1d, 4: nn.Conv2d, 5: nn.Conv3d}


@dataclass(frozen=True)
class Adapter:
    """An adapter, as `peft` saves it.

    Attributes:
        source: Where it is from, for messages.
        settings: The content of its `adapter_config.json`.
        tensors: Its tensors, by the names in its file, without `base_model.model.`.
    """

    source: object
    settings: Mapping[str, Any]
    tensors: Tensors

    @classmethod
    def read(cls, files: ModelFiles) -> "Adapter | None":
        """Read the adapter among a model's files, if there is one."""
        if files.find(ADAPTER_CONFIG, *ADAPTER_WEIGHTS) is None:
            return None
        files.needed(ADAPTER_CONFIG)
        tensors = {name.removeprefix(PEFT_PREFIX): each for name, each in files.tensors(ADAPTER_WEIGHTS).items()}
        return cls(files, files.settings(ADAPTER_CONFIG) or {}, tensors)

    @cached_property
    def layers(self) -> dict[str, Tensors]:
        """The method's own tensors, by the name of the layer that they adapt."""
        method = self.settings.get("peft_type")
        if not isinstance(method, str) or method not in METHODS:
            raise self.refusal(f"its method is {method}, and ge2ae merges {format_list(METHODS, 20)}")
        layers: dict[str, Tensors] = {}
        for name, tensor in self.tensors.items():
            layer, mark, _ = name.partition(f".{METHODS[method]}")
            if mark:
                layers.setdefault(layer.removesuffix(INNER_LAYER), {})[name] = tensor
        return layers

    @cached_property
    def replacements(self) -> Tensors:
        """The tensors that were trained in full, such as biases and a classifier, by their names in the base."""
        own = {name for tensors in self.layers.values() for name in tensors}
        names = (name for name in self.tensors if name not in own and ".original_module." not in name)
        return {plain_name(name): self.tensors[name] for name in names}

    @property
    def names(self) -> list[str]:
        """The names of all tensors of the base that it changes, as they were in training."""
        return [*map(self.weight_of, self.layers), *self.replacements]

    def weight_of(self, layer: str) -> str:
        """Return the name of an adapted layer's weight."""
        is_attention = any(INNER_LAYER in name for name in self.layers[layer])
        return f"{layer}.in_proj_weight" if is_attention else f"{layer}.weight"

    def additive_part(self) -> "Adapter | None":
        """Return a plain LoRA without its `replacements`, or `None` if its update depends on the base."""
        is_lora = self.settings.get("peft_type") == "LORA" and not self.settings.get("use_dora")
        if not is_lora or self.settings.get("init_lora_weights", True) not in PLAIN_STARTS:
            return None
        return replace(self, tensors={name: each for layer in self.layers.values() for name, each in layer.items()})

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"The adapter of {self.source} cannot be merged: {reason}. Merge it with peft's merge_and_unload() and "
            "give the saved model, or give a function that builds it, as py:MODULE:FUNCTION."
        )


def plain_name(name: str) -> str:
    """Remove from a tensor's name what `peft` puts in when it wraps a layer."""
    return re.sub(r"\.(base_layer|modules_to_save(\.(?!(weight|bias)$)[^.]+)?)(?=\.)", "", name)


def merge(adapter: Adapter, base: Tensors, places: Mapping[str, str]) -> Tensors:
    """Return a model's tensors with an adapter merged in.

    Args:
        adapter: The adapter.
        base: The tensors of the model that it was trained on.
        places: The name in `base` of each of `adapter.names`. What this lacks is left out.
    """
    merged = base | {places[name]: each for name, each in adapter.replacements.items() if name in places}
    weights = {layer: places[name] for layer in adapter.layers if (name := adapter.weight_of(layer)) in places}
    owners = {layer: weight.rpartition(".")[0] for layer, weight in weights.items()}
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about the stand-ins, which the user does not know of.
            stand_ins = {layer: _stand_in(merged, owner, adapter.layers[layer]) for layer, owner in owners.items()}
            for layer, module in _merged_by_peft(adapter, stand_ins).items():
                merged |= {f"{owners[layer]}.{name}": each for name, each in module.state_dict().items()}
    except UserError:
        raise
    except Exception as error:  # `peft` raises errors of any kind.
        raise adapter.refusal(" ".join(str(error).split())[:300].rstrip(".")) from error
    return merged


def contains_update(weights: Mapping[str, Tensor], updated: Mapping[str, Tensor]) -> bool | None:
    """Tell whether `weights` already hold the update that turns them into `updated`, or return `None` if in doubt.

    An update is nearly orthogonal to its base. So the slope of the weights on it is near 0, or once merged near 1.
    """
    pairs = [(each.float(), updated[name].float() - each) for name, each in weights.items() if each.ndim > 1]
    size = sum(update.square().sum().item() for _, update in pairs)
    if not size:
        return False
    slope = sum((weight * update).sum().item() for weight, update in pairs) / size
    error = sum((weight.square().mean() * update.square().sum()).item() for weight, update in pairs) ** 0.5 / size
    plausible = [holds for holds in (False, True) if abs(slope - holds) < SLOPE_BIAS + 3 * error]
    return plausible[0] if len(plausible) == 1 else None


def check_layers(adapter: Adapter, model: nn.Module, names: Collection[str]) -> None:
    """Refuse adapted layers that standardise their weights, as BiT's do. They would standardise the update too."""
    modules = dict(model.named_modules())
    if found := [name for name in names if re.search("StdConv|Standardized", type(modules.get(name)).__name__)]:
        raise CheckpointError(
            f"The adapter of {adapter.source} changes layers that standardise their weights, such as {found[0]}, "
            "so no merged weights compute the same. Give a function that builds it, as py:MODULE:FUNCTION."
        )


def _stand_in(base: Tensors, owner: str, own: Collection[str]) -> nn.Module:
    """Build a layer with the weights under `owner`. Strides and heads play no part in merging."""
    start = f"{owner}."
    tensors = {name.removeprefix(start): each.float().clone() for name, each in base.items() if name.startswith(start)}
    with torch.device("meta"):
        layer = _blank_layer(tensors, is_embedding=any("_embedding_A" in name for name in own))
    layer.load_state_dict({name: tensors[name] for name in layer.state_dict()}, assign=True)
    return layer


def _blank_layer(tensors: Mapping[str, Tensor], is_embedding: bool) -> nn.Module:
    if "in_proj_weight" in tensors:
        return nn.MultiheadAttention(tensors["in_proj_weight"].shape[1], 1, bias="in_proj_bias" in tensors)
    shape = tensors["weight"].shape
    has_bias = "bias" in tensors
    if is_embedding:
        return nn.Embedding(shape[0], shape[1])
    if len(shape) == 1:
        return nn.LayerNorm(shape[0], bias=has_bias)
    if len(shape) == 2:
        return nn.Linear(shape[1], shape[0], bias=has_bias)
    return CONVOLUTIONS[len(shape)](shape[1], shape[0], shape[2:], bias=has_bias)


def _merged_by_peft(adapter: Adapter, layers: Mapping[str, nn.Module]) -> dict[str, nn.Module]:
    import peft

    if not layers:
        return {}
    tree = nn.Module()
    for name, layer in layers.items():
        *path, last = name.split(".")
        parent = tree
        for word in path:
            if not hasattr(parent, word):
                parent.add_module(word, nn.Module())
            parent = getattr(parent, word)
        parent.add_module(last, layer)

    config = _config(adapter)
    config.target_modules = "|".join(map(re.escape, layers))
    model = peft.get_peft_model(tree, config)
    tensors = {PEFT_PREFIX + name: each.float() for layer in layers for name, each in adapter.layers[layer].items()}
    wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    own = {name for name in wanted if f".{METHODS[adapter.settings['peft_type']]}" in name}
    if faulty := sorted(own ^ tensors.keys()):
        raise ValueError(f"its tensors do not fit its {ADAPTER_CONFIG}, such as {faulty[0].removeprefix(PEFT_PREFIX)}")
    peft.set_peft_model_state_dict(model, tensors)
    merged = model.eval().merge_and_unload()
    return {name: merged.get_submodule(name) for name in layers}


def _config(adapter: Adapter) -> Any:
    """Build the adapter's config, and refuse the settings that merging would not honour."""
    import peft

    settings = dict(adapter.settings)
    if used := [name for name in UNMERGEABLE if settings.get(name)]:
        raise ValueError(f"it sets {used[0]}")
    start = settings.get("init_lora_weights", True)
    if start not in (*PLAIN_STARTS, *REPEATABLE_STARTS, None):
        raise ValueError(f"its initialisation {start} changed the base in a way that cannot be repeated")
    known = {each.name for each in fields(peft.PEFT_TYPE_TO_CONFIG_MAPPING[settings["peft_type"]])}
    written_by = str(settings.get("peft_version") or "0").partition("@")[0]
    unknown = [name for name, value in settings.items() if value and name not in known]
    if unknown and Version(written_by) > Version(peft.__version__):
        raise CheckpointError(
            f"The adapter of {adapter.source} sets {unknown[0]}, which peft {peft.__version__} lacks. "
            f"Upgrade it: pip install 'peft>={written_by}'"
        )
    kept = {name: value for name, value in settings.items() if name in known and name not in CHOOSING}
    with tempfile.TemporaryDirectory() as folder:  # Only from a file does `peft` allow for its own older releases.
        Path(folder, ADAPTER_CONFIG).write_text(json.dumps(kept))
        return peft.PeftConfig.from_pretrained(folder)
