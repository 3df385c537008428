"""What every encoder offers, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.v2 import functional as F

from ge2ae.data.images import ImageInput, ImageTypes, as_image_list, read_image
from ge2ae.data.pipeline.resize import DEFAULT_RESIZE, parse_resize_mode, resize_image
from ge2ae.models.architecture import Architecture, Normalization, native_size
from ge2ae.models.layers import layer_count


class LayerOutput(NamedTuple):
    """What an encoder has after one layer.

    Attributes:
        features: The tokens (B, N, C), which end with the patches. Of the last layer, what `forward_features` gives.
        grid: The rows and columns of the patches. The last layer needs none.
    """

    features: Tensor
    grid: Sequence[int] = ()

    @classmethod
    def of_map(cls, feature_map: Tensor) -> "LayerOutput":
        """Take the cells of a map (B, C, h, w) as the tokens."""
        return cls(feature_map.flatten(2).mT, feature_map.shape[2:])

    def as_map(self) -> Tensor:
        """Return the patches as a map, (B, C, h, w)."""
        rows, columns = self.grid
        return self.features[:, -rows * columns :].mT.unflatten(2, (rows, columns))


class Encoder(nn.Module, ABC):
    """An image encoder. Calling it on normalised RGB images, (B, 3, H, W), gives their embeddings, (B, width).

    Attributes:
        architecture: Its sizes, such as `width`, `image_size`, `map_strides` and `map_widths`.
        normalization: The `mean` and `std` that it expects, for pixels from 0 to 1.
    """

    architecture: Architecture
    normalization: Normalization

    def forward(self, images: Tensor, **options: str) -> Tensor:
        """Return the embeddings, (B, width). The options are those of `embedding`."""
        return self.embedding(self.forward_features(images), **options)

    @abstractmethod
    def forward_features(self, images: Tensor) -> Tensor:
        """Return the last layer's tokens, (B, N, C), or its feature map, as timm does.

        Args:
            images: Normalised RGB images, (B, 3, H, W).
        """

    @abstractmethod
    def forward_maps(self, images: Tensor) -> list[Tensor]:
        """Return the feature map after each layer, as `architecture.map_strides` and `map_widths` describe them.

        Args:
            images: Normalised RGB images, (B, 3, H, W).

        Returns:
            Maps of the shape (B, C, H / stride, W / stride).
        """

    @abstractmethod
    def embedding(self, features: Tensor) -> Tensor:
        """Pool the output of `forward_features` into one vector for each image, (B, width)."""

    def forward_layers(self, images: Tensor, layers: Sequence[int]) -> Iterable[LayerOutput]:
        """Return the outputs of some layers from one pass. A plain transformer's have been through its final norm.

        Args:
            images: Normalised RGB images, (B, 3, H, W).
            layers: Their numbers from 1, in rising order.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot be read at another layer.")

    def layer_embedding(self, features: Tensor) -> Tensor:
        """Pool the tokens of a layer before the last into one vector for each image, (B, C)."""
        return features.mean(1)

    def layer_embeddings(self, images: Tensor, layers: Sequence[int], **options: str) -> list[Tensor]:
        """Return the embeddings (B, C) at some layers from one pass. That of the last layer is the usual one.

        Args:
            images: Normalised RGB images, (B, 3, H, W).
            layers: Their numbers from 1, in rising order.
            **options: Those of `embedding`.
        """
        last = layer_count(self.architecture)
        embeddings = []
        for layer, output in zip(layers, self.forward_layers(images, layers), strict=True):
            pool = self.embedding if layer == last else self.layer_embedding
            embeddings.append(pool(output.features, **options).contiguous())  # A view would hold on to all tokens.
        return embeddings

    def tokens(self, features: Tensor) -> Tensor:
        """Flatten the output of `forward_features` into tokens, (B, N, C), in any order."""
        return features if features.ndim == 3 else features.flatten(2).mT

    def last_map(self, images: Tensor) -> Tensor:
        """Return the last layer's patch features, (B, C, h, w), after the final norm if there is one."""
        return self.forward_maps(images)[-1]

    def preprocess(
        self, images: ImageInput | Iterable[ImageInput], size: int | None = None, resize: str = DEFAULT_RESIZE
    ) -> Tensor:
        """Read, resize and normalise images, as the quick `knn` and `linear` tasks do.

        Args:
            images: A path or a Pillow image, or a list of them.
            size: The side of the result in pixels. The default is the encoder's native size.
            resize: How an image becomes square: `"squash"`, `"pad"` or `"crop"`.

        Returns:
            A tensor (3, size, size) for one image, or a batch of those for a list.
        """
        side = size or native_size(self.architecture)
        mode = parse_resize_mode(resize)
        if isinstance(images, ImageTypes):
            return normalised_square(read_image(images), side, self.normalization, mode)
        squares = [
            normalised_square(read_image(image), side, self.normalization, mode) for image in as_image_list(images)
        ]
        return torch.stack(squares) if squares else torch.empty(0, 3, side, side)

    @abstractmethod
    def layers_above(self, parameter: str) -> int:
        """Count the layers above the named parameter, which is its power of the layer-wise decay."""

    def prepare_for_training(self) -> None:
        """Make the parameters trainable, for a task that trains its encoder."""
        self.requires_grad_(True)

    def report(self) -> dict[str, str]:
        """Return what a run's record should note of this encoder, beyond its tensors."""
        return {}


def normalised_square(
    image: Image.Image, side: int, normalization: Normalization, mode: str = DEFAULT_RESIZE
) -> Tensor:
    """Resize an image to a square in the resize mode `mode`, and normalise it, (3, side, side)."""
    fill = [round(255 * value) for value in normalization.mean]
    square = F.center_crop(resize_image(image, side, mode, fill), [side])
    mean = 255 * torch.tensor(normalization.mean)[:, None, None]
    std = 255 * torch.tensor(normalization.std)[:, None, None]
    return (F.pil_to_tensor(square) - mean) / std
