"""The base of the encoders that wrap another library's model, and the wrapper of timm's models."""

import inspect
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import timm
import torch
from timm.models import build_model_with_cfg, group_parameters
from timm.models.hiera import Hiera
from torch import Tensor

from ge2ae.models.architecture import Architecture, Normalization, TimmArchitecture
from ge2ae.models.encoder import Encoder, LayerOutput
from ge2ae.models.layers import is_plain, layer_maps
from ge2ae.utils.errors import CheckpointError, ConfigError

#: The arguments that timm takes for itself and not for the model. Some would make it load a file.
LOADING_ARGUMENTS = {
    name for function in (timm.create_model, build_model_with_cfg) for name in inspect.signature(function).parameters
}


class WrappedEncoder(Encoder):
    """An encoder around a `model` that its own library's code runs, so that nothing is approximated.

    Args:
        architecture: Which model to build, and what trial passes showed of it.
        normalization: The mean and std that its images are normalised with.
        drop_path: The rate of stochastic depth, if the model offers it.
        checkpointing: Whether to use activation checkpointing, if the model offers it.
    """

    model: Any

    def __init__(
        self,
        architecture: Architecture,
        normalization: Normalization,
        drop_path: float = 0.0,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.normalization = normalization
        self._build_model(drop_path, checkpointing)

    @abstractmethod
    def _build_model(self, drop_path: float, checkpointing: bool) -> None:
        """Build the model that `architecture` describes, as the attribute `model`."""

    def _check_size(self, images: Tensor, owner: str) -> None:
        """Refuse images of another size than a fixed-size model takes. `owner` names its library, as in "timm's"."""
        size = self.architecture.image_size
        if self.architecture.has_fixed_size and images.shape[2:] != size:
            raise ConfigError(
                f"{owner} {self.architecture.display_name} takes only images of {size}, not {tuple(images.shape[2:])}. "
                f"Use it for classification, with --cfg-options image_size={size[0]}."
            )


class TimmEncoder(WrappedEncoder):
    """Any timm model as an encoder."""

    architecture: TimmArchitecture

    def _build_model(self, drop_path: float, checkpointing: bool) -> None:
        architecture = self.architecture
        # Not any name that `create_model` takes: an encoder file must not send it to a hub or a folder.
        if not timm.is_model(architecture.name):
            raise CheckpointError(f"timm {timm.__version__} has no model {architecture.name!r}. Upgrade timm.")
        options = {"num_classes": 0, **architecture.arguments}
        if foreign := sorted(options.keys() & LOADING_ARGUMENTS):
            raise CheckpointError(f"{foreign[0]} is no setting of the architecture of timm's {architecture.name}.")
        if drop_path and architecture.has_drop_path:
            options["drop_path_rate"] = drop_path
        self.model = timm.create_model(architecture.name, **options)
        if checkpointing:
            self.model.set_grad_checkpointing()

    def embedding(self, features: Tensor) -> Tensor:
        return self.model.forward_head(features)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.model.forward_features(self._checked(images))

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        return self.model.forward_intermediates(self._checked(images), intermediates_only=True)

    def forward_layers(self, images: Tensor, layers: Sequence[int]) -> list[LayerOutput]:
        indices = layer_maps(self.architecture)
        reads_last = layers[-1] == len(indices)
        returned = self.model.forward_intermediates(
            self._checked(images),
            indices=[indices[layer - 1] for layer in layers],
            norm=is_plain(self.architecture),
            stop_early=not reads_last,
            intermediates_only=not reads_last,
            **({"return_prefix_tokens": True} if self._prefix_tokens else {}),
        )
        if not reads_last:
            return list(map(self._layer_output, returned))
        features, intermediates = returned
        return [*map(self._layer_output, intermediates[:-1]), LayerOutput(features)]

    def layer_embedding(self, features: Tensor) -> Tensor:
        takes_token = self._prefix_tokens and self.model.global_pool == "token"
        pooled = features[:, 0] if takes_token else features[:, self._prefix_tokens :].mean(1)
        norm = getattr(self.model, "fc_norm", None) if is_plain(self.architecture) else None
        return norm(pooled) if norm else pooled

    def tokens(self, features: Tensor) -> Tensor:
        is_channels_last = features.ndim == 4 and getattr(self.model, "output_fmt", None) == "NHWC"
        return features.flatten(1, 2) if is_channels_last else super().tokens(features)

    def last_map(self, images: Tensor) -> Tensor:
        # Only `forward_intermediates` promises the order of the image: Hiera's tokens, for one, are in another.
        norm = not isinstance(self.model, Hiera)  # Its norm is in its head, and it refuses to apply one.
        maps = self.model.forward_intermediates(self._checked(images), indices=1, norm=norm, intermediates_only=True)
        return maps[-1]

    def layers_above(self, parameter: str) -> int:
        top = max(self._layer_of.values(), default=0)
        return top - self._layer_of.get(parameter.removeprefix("model."), top)

    @cached_property
    def _layer_of(self) -> dict[str, int]:
        if not hasattr(self.model, "group_matcher"):
            return {}
        return group_parameters(self.model, self.model.group_matcher(coarse=False), reverse=True)

    @cached_property
    def _prefix_tokens(self) -> int:
        """The number of class and register tokens that the model gives beside a layer's map."""
        offers_them = "return_prefix_tokens" in inspect.signature(self.model.forward_intermediates).parameters
        return getattr(self.model, "num_prefix_tokens", 0) if offers_them else 0

    def _layer_output(self, intermediate: Any) -> LayerOutput:
        if not self._prefix_tokens:
            return LayerOutput.of_map(intermediate)
        feature_map, prefix = intermediate
        patches, grid = LayerOutput.of_map(feature_map)
        return LayerOutput(torch.cat([prefix, patches], dim=1), grid)

    def _checked(self, images: Tensor) -> Tensor:
        self._check_size(images, "timm's")
        return images
