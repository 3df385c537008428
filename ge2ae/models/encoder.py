"""What every encoder offers, whatever its family."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from ge2ae.models.architecture import Architecture, Normalization


class Encoder(nn.Module, ABC):
    """Takes normalised RGB images, (B, 3, H, W). Calling it gives one embedding for each, (B, width)."""

    architecture: Architecture
    normalization: Normalization

    @abstractmethod
    def forward_features(self, images: Tensor) -> Tensor:
        """The last tokens or feature map, as timm gives them."""

    @abstractmethod
    def forward_maps(self, images: Tensor) -> list[Tensor]:
        """(B, C, H, W) after each layer, as `architecture.map_strides` and `map_widths` describe them."""

    @abstractmethod
    def embedding(self, features: Tensor) -> Tensor:
        """From what `forward_features` gives."""

    def forward(self, images: Tensor, **options: str) -> Tensor:
        return self.embedding(self.forward_features(images), **options)

    @abstractmethod
    def layers_above(self, parameter: str) -> int:
        """The power of the layer-wise decay for a parameter: 0 at the top."""
