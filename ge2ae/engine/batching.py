"""A recipe's effective batch on any number of devices."""

import math
from collections.abc import Sized
from dataclasses import dataclass

from mmengine.dataset import DefaultSampler

from ge2ae.errors import UserError


@dataclass(frozen=True)
class BatchPlan:
    per_device: int
    devices: int
    accumulation: int

    @property
    def effective(self) -> int:
        return self.per_device * self.devices * self.accumulation

    def __str__(self) -> str:
        factors = f"{self.per_device} per device × {self.devices} devices × {self.accumulation} accumulated"
        return f"{self.effective} = {factors}"


def plan_batches(effective: int, devices: int, most_per_device: int) -> BatchPlan:
    """The largest batch that fits a device and divides its share. Accumulation makes up the rest."""
    if min(effective, most_per_device) < 1:
        raise UserError("effective_batch_size and train_dataloader.batch_size must be at least 1.")
    share, left_over = divmod(effective, devices)
    if left_over:
        raise UserError(
            f"The effective batch of {effective} cannot be split over {devices} devices. Use a device count "
            "that divides it, or change it with --cfg-options effective_batch_size=N."
        )
    per_device = max(size for size in range(1, min(share, most_per_device) + 1) if share % size == 0)
    return BatchPlan(per_device, devices, share // per_device)


class WholeBatchSampler(DefaultSampler):
    """Tops each epoch up to whole effective batches, so each step sees the same images on any devices."""

    def __init__(self, dataset: Sized, effective_batch_size: int, seed: int) -> None:
        super().__init__(dataset, shuffle=True, seed=seed)
        self.total_size = math.ceil(len(dataset) / effective_batch_size) * effective_batch_size
        self.num_samples = self.total_size // self.world_size
