"""Centre crops of some images, batch by batch, as each encoder wants them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from mmengine.device import get_device
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import functional as F

from ge2ae.data.dataset import Sample
from ge2ae.data.images import sample_rgb
from ge2ae.data.options import CROP
from ge2ae.data.pipeline.resize import resize_and_crop, resize_image
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.engine.devices import default_workers
from ge2ae.models.architecture import Grid, as_grid, native_size
from ge2ae.models.encoder import Encoder
from ge2ae.utils.logging import track_progress

BATCH_SIZE = 32


class Framing(NamedTuple):
    """How an image becomes a square: see `resize_image`. A `processor` takes the place of the first two."""

    crop_ratio: float = 1.0
    resize: str = CROP
    fill: Sequence[int] = (0, 0, 0)
    processor: Preprocessing | None = None


CENTRE_CROP = Framing()


def input_size(encoder: Encoder, asked: int | None) -> Grid:
    """Return the size that the user asked for, or else the encoder's own."""
    return as_grid(asked or native_size(encoder.architecture))


def crops(samples: Sequence[Sample], size: Grid, framing: Framing = CENTRE_CROP) -> Tensor:
    """Return the samples' centre crops (B, 3, H, W), with values from 0 to 1."""
    side = round(max(size) / framing.crop_ratio)
    images = (Image.fromarray(sample_rgb(sample)) for sample in samples)
    if framing.processor:
        arguments = framing.processor.arguments(max(size))
        scaled = (resize_and_crop(image, max(size), framing.fill, **arguments) for image in images)
    else:
        scaled = (resize_image(image, side, framing.resize, framing.fill) for image in images)
    return torch.stack([F.pil_to_tensor(F.center_crop(image, list(size))) for image in scaled]) / 255


def batches(
    samples: Sequence[Sample], sizes: Sequence[Grid], framing: Framing = CENTRE_CROP
) -> Iterator[dict[Grid, Tensor]]:
    """Yield each batch's crops at each of `sizes`, and report the progress."""
    collate = partial(_at_sizes, set(sizes), framing)
    loader: DataLoader[Sample] = DataLoader(samples, BATCH_SIZE, collate_fn=collate, num_workers=default_workers())  # type: ignore[arg-type]
    return track_progress(loader, "batches", len(loader))


def normalised(images: Tensor, encoder: Encoder) -> Tensor:
    """Move images (B, 3, H, W) to the device, and normalise them as the encoder expects."""
    normalization = encoder.normalization
    return F.normalize(images.to(get_device()), list(normalization.mean), list(normalization.std))


def _at_sizes(sizes: set[Grid], framing: Framing, samples: Sequence[Sample]) -> dict[Grid, Tensor]:
    return {size: crops(samples, size, framing) for size in sizes}
