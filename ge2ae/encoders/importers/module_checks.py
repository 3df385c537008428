"""Refuses a user's module unless an image's features depend on that image alone."""

import random
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ge2ae.models.architecture import Grid
from ge2ae.models.own_module import outputs_of, seed_generators
from ge2ae.utils.errors import ConfigError

#: A change counts if it is over this share of how far the features of different images lie apart.
TOLERANCE = 1e-3
#: The same for another size of batch, for which other kernels round otherwise, perhaps in 16 bits.
TOLERANCE_ACROSS_SIZES = 5e-2
#: Rounding is allowed for by this share of the features themselves.
ROUNDING = 1e-5
#: Chance may act only now and then, so a pass is repeated this often, or for as long as it is quick.
REPEATS = 32
SECONDS_FOR_REPEATS = 0.2


def trial_images(size: Grid, seed: int = 0) -> Tensor:
    """Return four unlike images, (4, 3, H, W): noise, a dark one, a bright one and a grey one."""
    generator = torch.Generator().manual_seed(seed)
    fine = torch.randint(256, (4, 3, *size), generator=generator) / 256
    coarse = F.interpolate(torch.randint(256, (4, 3, 4, 4), generator=generator) / 256, size)
    noise, dark, bright, grey = (fine + 3 * coarse) / 4
    return torch.stack([4 * noise - 2, dark - 2, bright + 1.25, grey[:1].expand(3, -1, -1) + 1 / 256])


def check_depends_on_image_alone(module: nn.Module, images: Tensor, name: str) -> None:
    """Refuse a module whose features are undefined, or change with chance or the batch. It seeds the generators."""
    seed_generators(0)
    unused = _next_draws()
    seed_generators(0)
    expected = _features(module, images)
    has_drawn = _next_draws() != unused
    if not expected.isfinite().all(1).any():
        raise ConfigError(f"The features of {name} are infinite or undefined, so they cannot be scored.")
    expected = _finite(expected)

    def differs(found: Tensor, rows: list[int], tolerance: float) -> bool:
        spread = (expected - expected.mean(0)).norm(dim=1).mean()
        allowed = tolerance * spread + ROUNDING * expected[rows].norm(dim=1)
        return bool(((_finite(found) - expected[rows]).norm(dim=1) > allowed).any())

    started = time.monotonic()
    for seed in range(1, REPEATS + 1):
        seed_generators(seed)
        if differs(_features(module, images), [0, 1, 2, 3], TOLERANCE):
            raise ConfigError(
                f"{name} gives other features each time for the same images, so its score would not repeat. "
                "Let it use chance only in training, as with F.dropout(x, p, training=self.training), and keep its "
                "layers in an nn.ModuleList, where eval() reaches them."
            )
        if not has_drawn and time.monotonic() - started > SECONDS_FOR_REPEATS:
            break

    among_others = torch.cat([images[:1], images[1:2] * -3, images[2:3], images[3:] - 4])
    sees_others = differs(_features(module, among_others)[[0, 2]], [0, 2], TOLERANCE)
    if sees_others or differs(_features(module, images[3:]), [3], TOLERANCE_ACROSS_SIZES):
        raise ConfigError(
            f"{name} gives an image other features in another batch, so its score would not hold for new images. "
            "Take no statistics over the batch, and give each BatchNorm track_running_stats=True."
        )


def _features(module: nn.Module, images: Tensor) -> Tensor:
    """Return all outputs as one row for each image."""
    outputs = outputs_of(module(images.clone()))  # It may work in place.
    return torch.cat([each.reshape(len(images), -1).double() for each in outputs], dim=1)


def _finite(features: Tensor) -> Tensor:
    return features.nan_to_num(0, 0, 0)


def _next_draws() -> tuple[float, float, float]:
    return random.random(), np.random.random(), torch.rand(()).item()
