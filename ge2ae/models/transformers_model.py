"""The wrapper of the vision models of `transformers`."""

import importlib
import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ge2ae.models.architecture import TransformersArchitecture
from ge2ae.models.encoder import LayerOutput
from ge2ae.models.layers import is_plain, layer_maps
from ge2ae.models.patches import patchify
from ge2ae.models.wrapped import WrappedEncoder
from ge2ae.utils.errors import CheckpointError, UserError, format_list

#: The start of a parameter's name, up to the number of its block.
BLOCK = re.compile(r"(.*?\b(stages|layers?|blocks?)\.\d+\.){1,2}")
#: The parameters that get no weight decay.
UNDECAYED = re.compile(r"_tokens?$|position_embedding|relative_position_bias_table|logit_scale|probe$")
BEFORE_MERGING = "output_hidden_states_before_downsampling"
#: The names that a plain transformer's final norm may have.
FINAL_NORMS = ("post_layernorm", "layernorm", "norm")


class TransformersEncoder(WrappedEncoder):
    """A vision model of `transformers` as an encoder."""

    architecture: TransformersArchitecture

    def _build_model(self, drop_path: float, checkpointing: bool) -> None:
        architecture = self.architecture
        config = _config(architecture)
        if isinstance(getattr(config, "drop_path_rate", None), float):
            config.drop_path_rate = drop_path
        kind = library().MODEL_MAPPING[type(config)]
        self.model = kind(config, **accepted_by(kind.__init__, add_pooling_layer=architecture.has_pooler))
        if checkpointing and self.model.supports_gradient_checkpointing:
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
        for module in self.model.modules():
            if hasattr(module, "set_shift_and_window_size"):
                module.set_shift_and_window_size = partial(_set_shift, module, module.shift_size)
            if architecture.antialias_positions and hasattr(module, "interpolate_pos_encoding"):
                module.interpolate_pos_encoding = partial(_antialiased, module)

    def embedding(self, features: Tensor, pooling: str | None = None) -> Tensor:
        """Pool the output of `forward_features` by `"cls"`, `"mean"`, `"pooler"` or else its own pooling."""
        pooling = pooling or self.architecture.pooling
        if pooling == "cls":
            return features[:, 0]
        if pooling == "mean":
            return self.tokens(features)[:, self.architecture.prefix_tokens :].mean(1)
        if hasattr(self.model, "head"):  # SigLIP's attention pooling.
            return self.model.head(features)
        if features.ndim == 4:  # ConvNeXt's norm of the mean.
            return self.model.layernorm(features.mean((2, 3)))
        return self.model.pooler(features)

    def forward_features(self, images: Tensor) -> Tensor:
        return self._features_in(self._run(images))

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        states, _ = self._states(images)
        return [state if state.ndim == 4 else self._as_map(state, self._grid_of(images)) for state in states]

    def forward_layers(self, images: Tensor, layers: Sequence[int]) -> Iterator[LayerOutput]:
        states, features = self._states(images)
        indices = layer_maps(self.architecture)
        for layer in layers:
            state = states[indices[layer - 1]]
            if layer == len(indices):
                yield LayerOutput(features)
            elif state.ndim == 4:
                yield LayerOutput.of_map(state)
            else:
                yield LayerOutput(self._final_norm(state), self._grid_of(images))

    def layer_embedding(self, features: Tensor) -> Tensor:
        if not is_plain(self.architecture):
            return features.mean(1)
        # BEiT's pooler only norms the mean. Any other was trained on the last layer.
        is_norm_of_mean = getattr(getattr(self.model, "pooler", None), "layernorm", None) is not None
        keeps_pooling = self.architecture.pooling != "pooler" or is_norm_of_mean
        return self.embedding(features, None if keeps_pooling else "mean")

    def last_map(self, images: Tensor) -> Tensor:
        features = self.forward_features(images)
        stride = self.architecture.map_strides[-1]
        return features if features.ndim == 4 else self._as_map(features, [side // stride for side in images.shape[2:]])

    def report(self) -> dict[str, str]:
        return {"pooling": self.architecture.pooling, "transformers": library().__version__}

    def no_weight_decay(self) -> set[str]:
        return {name for name, _ in self.named_parameters() if UNDECAYED.search(name)}

    def layers_above(self, parameter: str) -> int:
        return max(self._layer_of.values()) - self._layer_of[parameter]

    @cached_property
    def _layer_of(self) -> dict[str, int]:
        """The layer of each parameter, from the bottom.

        Modules are declared in the order in which they run. What lies before or after the blocks is a layer each.
        """
        layers = {}
        layer = 0
        previous_block = None
        for name, _ in self.named_parameters():
            match = BLOCK.match(name)
            block = match[0] if match else None
            if block != previous_block:
                layer += 1
            previous_block = block
            layers[name] = layer
        return layers

    def _states(self, images: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        """Return the tokens or the map behind each of `forward_maps`, and `forward_features`, from one pass."""
        stages = getattr(self.model, "encoder", None)
        if stages is not None and accepted_by(stages.forward, **{BEFORE_MERGING: True}):
            # Swin's model gives each stage's output only after its patches are merged for the next.
            inputs = accepted_by(self.model.embeddings.forward, interpolate_pos_encoding=True)
            embedded = self.model.embeddings(images, **inputs)
            output = stages(*embedded, output_hidden_states=True, **{BEFORE_MERGING: True})
            return output.reshaped_hidden_states[1:], self._final_norm(output.last_hidden_state)
        output = self._run(images, output_hidden_states=True)
        states = output.hidden_states
        return states if states[0].ndim == 4 else states[1:], self._features_in(output)

    def _features_in(self, output: Any) -> Tensor:
        features = output.last_hidden_state
        # CLIP applies its final norm to the class token alone, where timm applies it to all.
        return self.model.post_layernorm(features) if hasattr(self.model, "pre_layrnorm") else features

    def _final_norm(self, tokens: Tensor) -> Tensor:
        norm = next(filter(None, (getattr(self.model, name, None) for name in FINAL_NORMS)), None)
        return norm(tokens) if norm else tokens

    def _grid_of(self, images: Tensor) -> list[int]:
        return [side // self.model.config.patch_size for side in images.shape[2:]]

    def _as_map(self, tokens: Tensor, grid: Sequence[int]) -> Tensor:
        return tokens[:, self.architecture.prefix_tokens :].mT.unflatten(2, grid)

    def _run(self, images: Tensor, **options: bool) -> Any:
        self._check_size(images, "transformers'")
        options |= accepted_by(self.model.forward, interpolate_pos_encoding=True)
        return self.model(**inputs_for(self.model, images), **options)


def library(user: str = "This encoder") -> Any:
    """Import `transformers`, which is optional. `user` names what needs it, for the message if it is missing."""
    try:
        return importlib.import_module("transformers")
    except ImportError as error:
        raise UserError(f"{user} runs on transformers' own code. Install it: pip install transformers") from error


def own_settings(config: Any) -> dict[str, Any]:
    """Return the settings of a config that describe its architecture. Others could name code or weights to fetch."""
    own = type(config)().to_dict().keys() - library().PreTrainedConfig().to_dict().keys()
    return {name: value for name, value in config.to_dict().items() if name in own}


def is_self_contained(kind: Any) -> bool:
    """Tell whether a config class is for an image model by itself. One that is made of others may fetch them."""
    is_image_model = kind in library().MODEL_MAPPING and not kind.sub_configs and "timm" not in kind.model_type
    return is_image_model and getattr(library().MODEL_MAPPING[kind], "main_input_name", None) == "pixel_values"


def inputs_for(model: Any, images: Tensor) -> dict[str, Tensor]:
    """Return the keyword arguments that pass images to a model. SigLIP 2's NaFlex models take them as patches."""
    if not accepted_by(model.forward, spatial_shapes=True):
        return {"pixel_values": images}
    patch = model.config.patch_size
    rows, columns = (side // patch for side in images.shape[2:])
    patches = patchify(images[..., : rows * patch, : columns * patch], patch)
    shapes = torch.tensor([[rows, columns]] * len(images), device=images.device)
    mask = patches.new_ones(patches.shape[:2], dtype=torch.long)
    return {"pixel_values": patches, "pixel_attention_mask": mask, "spatial_shapes": shapes}


def accepted_by(function: Callable[..., object], **arguments: bool) -> dict[str, bool]:
    """Keep the arguments that `function` has a parameter for."""
    return {name: value for name, value in arguments.items() if name in inspect.signature(function).parameters}


def _config(architecture: TransformersArchitecture) -> Any:
    """Build the model's config. An encoder file may come from anyone, so it may hold only `own_settings`."""
    transformers = library()
    name = architecture.name
    settings = json.loads(architecture.settings)
    cure = f"The encoder was read with transformers {architecture.version}."
    if name not in transformers.CONFIG_MAPPING or not is_self_contained(transformers.CONFIG_MAPPING[name]):
        raise CheckpointError(f"transformers {transformers.__version__} has no vision model {name!r}. {cure}")
    kind = transformers.CONFIG_MAPPING[name]
    if unknown := sorted(settings.keys() - own_settings(kind()).keys()):
        raise CheckpointError(
            f"The {name} of transformers {transformers.__version__} has no {format_list(unknown)}. {cure}"
        )
    try:
        return kind(**settings)
    except Exception as error:  # Its checks raise errors of their own kinds.
        raise CheckpointError(
            f"transformers {transformers.__version__} refuses the settings ({error}). {cure}"
        ) from error


def _set_shift(layer: Any, shift: int, grid: Sequence[int]) -> None:
    """Set a Swin layer's shift for a grid, and keep its window size, so that a smaller grid is padded.

    Swin's own method would let one small image change the layer for all that follow.
    """
    layer.shift_size = shift if min(grid) > layer.window_size else 0


def _antialiased(embeddings: nn.Module, *arguments: object, **keywords: object) -> Tensor:
    with _Antialiasing():
        return type(embeddings).interpolate_pos_encoding(embeddings, *arguments, **keywords)  # type: ignore[attr-defined]


class _Antialiasing(TorchFunctionMode):
    """Turns on antialiasing in each call of `F.interpolate`."""

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[object] = (), kwargs: dict[str, object] | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func is F.interpolate:
            kwargs = kwargs | {"antialias": True}
        return func(*args, **kwargs)
