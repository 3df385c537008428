"""What a task reads from an encoder: a vector for each image, its tokens, or maps.

A readout holds the parameters that the task adds. It freezes those of the encoder that it
bypasses, since DDP refuses parameters without a gradient.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ge2ae.models.architecture import STRIDES, Architecture, Grid, padded_grid
from ge2ae.models.encoder import Encoder
from ge2ae.models.layers import layer_count
from ge2ae.models.pyramid import FeaturePyramid, crop_padding
from ge2ae.models.vit import ViT
from ge2ae.models.windows import RelativeBias, attention_span
from ge2ae.utils.errors import ConfigError


class Embedding(nn.Module):
    """The encoder's own embedding, or a ViT's with another `pooling`, after any linear `projection`."""

    weight: Tensor | None
    bias: Tensor | None
    #: Set during a frozen pass, in which a ViT's last block need only compute the class token.
    skips_patches = False

    def __init__(self, pooling: str | None = None, projection: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.options = {"pooling": pooling} if pooling else {}
        for name in ("weight", "bias"):  # They are stored with the encoder, and not with the model.
            self.register_buffer(name, (projection or {}).get(name), persistent=False)

    def forward(self, encoder: Encoder, images: Tensor, layers: Sequence[int] = ()) -> tuple[Tensor, ...]:
        """Return the embedding, or that of each of `layers`, which rise. Only the last layer's is projected."""
        *earlier, latest = self._pooled(encoder, images, layers)
        is_last = not layers or layers[-1] == layer_count(encoder.architecture)
        return *earlier, self.project(latest) if is_last else latest

    def project(self, embeddings: Tensor) -> Tensor:
        return embeddings if self.weight is None else F.linear(embeddings, self.weight, self.bias)

    def _pooled(self, encoder: Encoder, images: Tensor, layers: Sequence[int]) -> list[Tensor]:
        if self.skips_patches and isinstance(encoder, ViT):
            pooling = self.options.get("pooling", encoder.architecture.pooling)
            if pooling == "cls":
                return encoder.class_embeddings(images, layers or [len(encoder.blocks)])
        if not layers or layers[0] == layer_count(encoder.architecture):
            return [encoder(images, **self.options)]
        return encoder.layer_embeddings(images, layers, **self.options)


class EmbeddingAndTokens(nn.Module):
    """The embedding and the tokens from one pass, so that a probe of the tokens leaves the embeddings for others."""

    def forward(self, encoder: Encoder, images: Tensor) -> tuple[Tensor, ...]:
        features = encoder.forward_features(images)
        return encoder.embedding(features), encoder.tokens(features)


class LastMap(nn.Module):
    """The encoder's last feature map."""

    def forward(self, encoder: Encoder, images: Tensor) -> tuple[Tensor, ...]:
        # Images are stretched to whole patches. Padded, their masks would not line up with the map.
        stride = encoder.architecture.map_strides[-1]
        size = [math.ceil(side / stride) * stride for side in images.shape[2:]]
        has_fixed_size = encoder.architecture.has_fixed_size
        if has_fixed_size:
            size = list(encoder.architecture.image_size)
        if size != list(images.shape[2:]):
            images = F.interpolate(images, size, mode="bilinear", antialias=has_fixed_size)
        return (self.read(encoder, images),)

    def read(self, encoder: Encoder, images: Tensor) -> Tensor:
        return encoder.last_map(images)


class LateMaps(LastMap):
    """The last map of each stage from stride 16 on, stacked on the finest of their grids. A plain ViT has one."""

    def read(self, encoder: Encoder, images: Tensor) -> Tensor:
        last_at = {stride: index for index, stride in enumerate(encoder.architecture.map_strides) if stride >= 16}
        if len(last_at) < 2:
            return encoder.last_map(images)
        maps = encoder.forward_maps(images)
        grid = maps[last_at[min(last_at)]].shape[2:]
        return torch.cat([F.interpolate(maps[index], grid, mode="bilinear") for index in last_at.values()], dim=1)


class MeanThenNorm(nn.Module):
    """MAE's fine-tuning: the mean of the patch tokens, then a fresh norm in place of the final one."""

    def __init__(self, encoder: ViT) -> None:
        super().__init__()
        encoder.norm.requires_grad_(False)
        self.fc_norm = nn.LayerNorm(encoder.architecture.width, eps=encoder.architecture.norm_eps)

    def forward(self, encoder: ViT, images: Tensor) -> tuple[Tensor, ...]:
        return (self.fc_norm(encoder.pool(encoder.forward_blocks(images), "mean")),)


class ViTPyramid(nn.Module):
    """Our ViT's maps at strides 4 to 32, optionally with windowed attention and a relative position bias.

    The arguments are those of `Ge2AEBackbone`.
    """

    def __init__(
        self,
        encoder: ViT,
        pyramid: FeaturePyramid,
        taps: Sequence[float],
        global_blocks: Sequence[float],
        window_size: int | None,
        relative_bias: str | None,
        image_size: Grid,
    ) -> None:
        super().__init__()
        if relative_bias not in (None, "shared", "per_block"):
            raise ConfigError(f"Unknown relative_bias {relative_bias!r}. Use 'shared', 'per_block' or None.")
        architecture = encoder.architecture
        self.pyramid = pyramid
        self.taps = blocks_at(taps, architecture.depth)
        unconfined = blocks_at(global_blocks, architecture.depth)
        self.windows = [None if index in unconfined else window_size for index in range(architecture.depth)]
        encoder.norm.requires_grad_(False)
        for token in (encoder.cls_token, encoder.reg_token):
            if any(self.windows) and token is not None:
                token.requires_grad_(False)

        self.biases = nn.ModuleDict()
        self.bias_of_block: list[nn.Module] = []
        if relative_bias is None:
            return
        grid = padded_grid(image_size, architecture.patch_size)
        for index, window in enumerate(self.windows):
            shared_name = "windowed" if window else "global"
            name = str(index) if relative_bias == "per_block" else shared_name
            if name not in self.biases:
                self.biases[name] = RelativeBias(architecture.heads, attention_span(grid, window))
            self.bias_of_block.append(self.biases[name])

    def forward(self, encoder: ViT, images: Tensor) -> tuple[Tensor, ...]:
        maps = encoder.forward_taps(images, self.taps, self.windows, self.bias_of_block)  # type: ignore[arg-type]
        return self.pyramid(maps, images.shape[2:])


class MapPyramid(nn.Module):
    """A hierarchical model's own stages, or with a `pyramid`, a plain model's maps resampled."""

    def __init__(self, encoder: Encoder, pyramid: FeaturePyramid | None, taps: Sequence[float]) -> None:
        super().__init__()
        strides = encoder.architecture.map_strides
        self.pyramid = pyramid
        self.multiple = max(strides)
        self.taps = blocks_at(taps, len(strides)) if pyramid else _stages(encoder.architecture)
        freeze_bypassed(encoder, lambda images: self._tapped(encoder, images))

    def forward(self, encoder: Encoder, images: Tensor) -> tuple[Tensor, ...]:
        size = (images.shape[2], images.shape[3])
        padded = F.pad(images, (0, -size[1] % self.multiple, 0, -size[0] % self.multiple))
        tapped = self._tapped(encoder, padded)
        return self.pyramid(tapped, size) if self.pyramid else crop_padding(tapped, size)

    def _tapped(self, encoder: Encoder, images: Tensor) -> list[Tensor]:
        maps = encoder.forward_maps(images)
        return [maps[index] for index in self.taps]


@torch.enable_grad()
def freeze_bypassed(encoder: Encoder, outputs: Callable[[Tensor], list[Tensor]]) -> None:
    """Freeze the parameters that `outputs` do not depend on, which only a trial pass can tell."""
    was_training = encoder.training
    trainable = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
    encoder.eval()
    used = outputs(torch.zeros(1, 3, *encoder.architecture.image_size))
    if trainable:
        torch.stack([each.sum() for each in used]).sum().backward()
    for parameter in trainable:
        parameter.requires_grad_(parameter.grad is not None)
        parameter.grad = None
    encoder.train(was_training)


def blocks_at(fractions: Sequence[float], depth: int) -> list[int]:
    """Return the index of the block that ends each fraction of the depth."""
    return [max(round(fraction * depth), 1) - 1 for fraction in fractions]


def plain_maps(architecture: Architecture) -> tuple[int, int] | None:
    """Return the width and stride of an encoder whose maps are all alike, or `None` for a hierarchical one."""
    kinds = set(zip(architecture.map_widths, architecture.map_strides, strict=True))
    name = architecture.display_name
    if architecture.user_function and not kinds:
        raise ConfigError(f"{name} gives a vector, and a dense task needs a map or a list of maps.")
    is_hierarchical = set(STRIDES) <= set(architecture.map_strides)
    if architecture.has_fixed_size or not (len(kinds) == 1 or is_hierarchical):
        raise ConfigError(
            f"{name} cannot feed a dense head, which needs any "
            f"input size and maps at one stride or at {STRIDES}. Use it for classification only."
        )
    return kinds.pop() if len(kinds) == 1 else None


def check_can_give(output: str, architecture: Architecture) -> None:
    """Refuse a backbone output that needs a feature map, of an encoder that gives none."""
    # The tokens of a user's module are the cells of its last map.
    needs_map = output in ("map", "late_maps") or (output == "tokens" and architecture.user_function)
    if needs_map and not architecture.map_strides:
        name = architecture.display_name
        raise ConfigError(f"{name} gives no feature map, and this task needs one. Use knn, linear or few-shot.")


def pyramid_widths(architecture: Architecture, narrowing: bool) -> list[int]:
    """Return the number of channels at each of the four strides that a dense head gets."""
    if plain := plain_maps(architecture):
        return FeaturePyramid.widths(*plain, narrowing)
    return [architecture.map_widths[index] for index in _stages(architecture)]


def _stages(architecture: Architecture) -> list[int]:
    """Return the index of the last map at each of `STRIDES`."""
    last_at = {stride: index for index, stride in enumerate(architecture.map_strides)}
    return [last_at[stride] for stride in STRIDES]
