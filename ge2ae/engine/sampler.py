"""Keeps a recipe's effective batch the same on any number of devices."""

import math
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info
from torch.utils.data import Sampler

from ge2ae.data.image_source import shard_records
from ge2ae.data.pipeline.dataset import SeededIndex
from ge2ae.data.shards.reader import ShardRecord
from ge2ae.data.shards.shared_buffer import BufferSlice
from ge2ae.data.shards.shuffle import Blocks
from ge2ae.data.shards.unpacked import SingleImage
from ge2ae.utils.errors import ConfigError


@dataclass(frozen=True)
class BatchPlan:
    """How an effective batch is divided over devices and steps of gradient accumulation."""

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
    """Choose the largest batch that fits a device and divides its share. Accumulation makes up the rest."""
    if min(effective, most_per_device) < 1:
        raise ConfigError("effective_batch_size and train_dataloader.batch_size must be at least 1.")
    share, left_over = divmod(effective, devices)
    if left_over:
        raise ConfigError(
            f"The effective batch of {effective} cannot be split over {devices} devices. Use a device count "
            "that divides it, or change it with --cfg-options effective_batch_size=N."
        )
    per_device = max(size for size in range(1, min(share, most_per_device) + 1) if share % size == 0)
    return BatchPlan(per_device, devices, share // per_device)


class Ge2AEWholeBatchSampler(Sampler[SeededIndex]):
    """One stream of shuffled epochs, dealt out to the ranks, so each step sees the same images on any devices.

    Args:
        dataset: The dataset, which must take a `SeededIndex`.
        effective_batch_size: The images in one optimizer step. Each epoch is topped up to a multiple of it.
        seed: The seed of the order and of the augmentation.
        endless: Whether epochs follow each other without an end or a top-up, for recipes that count steps.
        full_shuffle: Whether shards are shuffled image by image, or block by block. By default, their labels decide.
    """

    def __init__(
        self,
        dataset: Sized,
        effective_batch_size: int,
        seed: int,
        endless: bool = False,
        full_shuffle: bool | None = None,
    ) -> None:
        self.size = len(dataset)
        self.seed = seed
        self.endless = endless
        self.epoch_size = self.size if endless else math.ceil(self.size / effective_batch_size) * effective_batch_size
        self.dataset: Any = dataset
        self.blocks: Blocks | None = getattr(dataset, "blocks", None)
        if full_shuffle is None:
            full_shuffle = self.blocks is None or self.blocks.needs_full_shuffle
        self.full_shuffle = full_shuffle
        self.batch_size = effective_batch_size
        self.rank, self.world_size = get_dist_info()
        self.epoch = 0
        #: How much of the stream the run had used when it was resumed.
        self.drawn = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self.epoch_size / self.world_size)

    def __iter__(self) -> Iterator[SeededIndex]:
        first = max(self.epoch * self.epoch_size, self.drawn) + self.rank
        epochs = count(first // self.epoch_size) if self.endless else [self.epoch]
        for epoch in epochs:
            start = epoch * self.epoch_size
            positions = range(first, start + self.epoch_size, self.world_size)
            samples = self._order(epoch)[np.arange(first - start, self.epoch_size, self.world_size) % self.size]
            first += len(positions) * self.world_size
            for sample, position, content in zip(samples, positions, self._contents(samples), strict=True):
                yield SeededIndex(int(sample), self.seed, position, content)

    def _order(self, epoch: int) -> np.ndarray:
        generator = np.random.default_rng([self.seed, epoch])
        if self.blocks is None or self.full_shuffle:
            return generator.permutation(self.size)
        return self.blocks.shuffled(generator, self.batch_size)

    def _contents(self, samples: np.ndarray) -> Iterator[BufferSlice | SingleImage | None]:
        """Read shards' samples here, in the main process, since every worker would otherwise read every block."""
        if self.blocks is None:
            return repeat(None, len(samples))
        if self.full_shuffle:
            return self.blocks.scattered_contents(samples, self._shard_record, self.rank)
        return self.blocks.contents(samples, self._shard_record)

    def _shard_record(self, sample: int) -> ShardRecord:
        (record,) = shard_records([self.dataset.get_data_info(sample)])
        return record
