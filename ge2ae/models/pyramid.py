"""From a plain encoder's maps, all at its patch stride, to the four strides that dense heads expect."""

import math
from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ge2ae.models.architecture import Grid

STRIDES = (4, 8, 16, 32)


class FeaturePyramid(nn.Module):
    """Li et al.'s resampling (arXiv 2111.11429): 2×2 deconvolutions up, max-pooling down, width kept."""

    def __init__(self, width: int, patch_size: int, norm: Callable[[int], nn.Module]) -> None:
        super().__init__()
        nearest_stride = 2 ** round(math.log2(patch_size))
        self.leftover_scale = patch_size / nearest_stride
        self.levels = nn.ModuleList(_rescaler(width, nearest_stride / stride, norm) for stride in STRIDES)

    def forward(self, maps: Sequence[Tensor], image_size: Grid) -> tuple[Tensor, ...]:
        outputs = []
        for level, features, stride in zip(self.levels, maps, STRIDES, strict=True):
            features = level(features)
            if self.leftover_scale != 1:
                # By factor, not to a size: stretching the padded map would shift it against the image.
                features = F.pad(features, (0, 2, 0, 2), mode="replicate")
                features = F.interpolate(features, scale_factor=self.leftover_scale, mode="bilinear")
            height, width = (math.ceil(side / stride) for side in image_size)
            outputs.append(features[..., :height, :width].contiguous())
        return tuple(outputs)


def _rescaler(width: int, scale: float, norm: Callable[[int], nn.Module]) -> nn.Module:
    if scale < 1:
        return nn.MaxPool2d(round(1 / scale), ceil_mode=True)
    layers: list[nn.Module] = []
    for _ in range(round(math.log2(scale))):
        if layers:
            layers += [norm(width), nn.GELU()]
        layers.append(nn.ConvTranspose2d(width, width, 2, stride=2))
    return nn.Sequential(*layers)
