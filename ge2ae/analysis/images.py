"""Centre crops of some images, batch by batch, as each encoder wants them."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from mmengine.device import get_device
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import functional as F

from ge2ae.data.dataset import Sample
from ge2ae.data.images import sample_rgb
from ge2ae.engine.devices import default_workers
from ge2ae.models.architecture import Grid, as_grid, native_size
from ge2ae.models.encoder import Encoder
from ge2ae.utils.console import tracked

BATCH_SIZE = 32


def input_size(encoder: Encoder, asked: int | None) -> Grid:
    return as_grid(asked or native_size(encoder.architecture))


def crops(samples: Sequence[Sample], size: Grid, crop_ratio: float = 1.0) -> Tensor:
    """(B, 3, H, W), from 0 to 1."""
    side, images = round(max(size) / crop_ratio), (Image.fromarray(sample_rgb(sample)) for sample in samples)
    resized = (F.resize(image, [side], F.InterpolationMode.BICUBIC) for image in images)
    return torch.stack([F.pil_to_tensor(F.center_crop(image, list(size))) for image in resized]) / 255


def batches(samples: Sequence[Sample], sizes: Sequence[Grid], crop_ratio: float = 1.0) -> Iterator[dict[Grid, Tensor]]:
    """Each batch at each of `sizes`."""
    collate = partial(_at_sizes, set(sizes), crop_ratio)
    loader: DataLoader[Sample] = DataLoader(samples, BATCH_SIZE, collate_fn=collate, num_workers=default_workers())  # type: ignore[arg-type]
    return tracked(loader, "batches", len(loader))


def normalised(images: Tensor, encoder: Encoder) -> Tensor:
    return F.normalize(images.to(get_device()), list(encoder.normalization.mean), list(encoder.normalization.std))


def _at_sizes(sizes: set[Grid], crop_ratio: float, samples: Sequence[Sample]) -> dict[Grid, Tensor]:
    return {size: crops(samples, size, crop_ratio) for size in sizes}
