"""Shuffles shards so that each block is read once in an epoch, by one rank, in an order that no device count changes.

The shuffled blocks are laid end to end and cut into lanes. The epoch takes one image from each lane in turn, and
ranks take images in turn too, so a rank meets only its own lanes wherever their number is a multiple of the ranks'.

A batch then comes from few blocks, which does for shards that were written in a shuffled order. All others get the
full shuffle that folders get, and `Blocks.scattered_contents` reads them.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

import numpy as np

from ge2ae.data.shards.reader import Label, ShardRecord, read_shard_records
from ge2ae.data.shards.shared_buffer import BufferAllocator, BufferSlice
from ge2ae.data.shards.unpacked import SingleImage, unpack

#: The first number of lanes that fits is used. Each is a multiple of many device counts.
LANE_COUNTS = (48, 24, 16, 8, 4, 2, 1)
#: The number of images that are shuffled together, over all lanes. It grows to hold `MIN_BUFFERED_BATCHES`.
SHUFFLE_BUFFER_SIZE = 4096
MIN_BUFFERED_BATCHES = 4
#: Bounds the bytes of those images, and also those of one block for each lane.
MAX_OPEN_BYTES = 2**31
#: How much is read before it is needed.
PREFETCH_BYTES = 2**26
#: Two lanes share the block between them, so each must have several of its own.
MIN_BLOCKS_PER_LANE = 4
#: An epoch begins by filling the shuffle buffer, while the workers have nothing to do.
READER_THREADS = 4
#: In a full shuffle, a rank holds this much of Parquet files in memory. Larger ones are unpacked.
WINDOW_BYTES = 2**29
#: The length of the runs of images in which sorting is looked for, besides the blocks.
RUN_LENGTH = 100
#: Labels are sorted if they vary between blocks this much more than by chance, and by this many standard errors more.
MAX_EXCESS_VARIANCE = 0.25
STANDARD_ERRORS = 5

#: The room for each image of one block, by the image's position in the epoch.
Slices = dict[int, BufferSlice]


class Blocks:
    """The blocks of a split's shards: the row groups, or runs of a tar's members, that are each read at once.

    Args:
        records: One for each sample, in the order of the shards.
    """

    def __init__(self, records: Sequence[ShardRecord]) -> None:
        numbers: dict[tuple[str, int], int] = {}
        blocks = (numbers.setdefault((record.shard, record.block), len(numbers)) for record in records)
        self.block_of = np.fromiter(blocks, np.int32)
        self.image_sizes = np.fromiter((record.size for record in records), np.int64)
        self.block_sizes = np.bincount(self.block_of, self.image_sizes)
        max_lanes = min(len(numbers) / MIN_BLOCKS_PER_LANE, MAX_OPEN_BYTES / max(self.block_sizes.max(), 1))
        self.lanes = next((count for count in LANE_COUNTS if count <= max_lanes), 1)
        self.parquet_files = sorted({(record.shard, record.column) for record in records if record.column})
        classes: dict[Label, int] = {}
        self.labels = np.fromiter((classes.setdefault(record.label, len(classes)) for record in records), np.int32)

    @property
    def fits_buffer(self) -> bool:
        """Whether all images are shuffled together in any case."""
        return len(self.block_of) <= SHUFFLE_BUFFER_SIZE and self.block_sizes.sum() <= MAX_OPEN_BYTES

    @cached_property
    def is_sorted(self) -> bool:
        """Whether neighbouring images have alike labels, so that shuffling blocks would give batches of few classes."""
        runs = np.arange(len(self.labels)) // RUN_LENGTH
        return not self.fits_buffer and any(_depend_on(self.labels, parts) for parts in (self.block_of, runs))

    @property
    def needs_full_shuffle(self) -> bool:
        """Whether shuffling blocks will not do: no labels show them to be mixed, or one would fill the memory."""
        has_classes = 1 < self.labels.max() + 1 <= len(self.labels) / 2
        is_too_large = self.block_sizes.max() > MAX_OPEN_BYTES
        return not self.fits_buffer and bool(not has_classes or is_too_large or self.is_sorted)

    def shuffled(self, generator: np.random.Generator, batch_size: int) -> np.ndarray:
        """Return the indices of all samples, in the order of one epoch."""
        count = len(self.block_of)
        wanted = max(SHUFFLE_BUFFER_SIZE, MIN_BUFFERED_BATCHES * batch_size)
        fitting = int(MAX_OPEN_BYTES * count / max(self.block_sizes.sum(), 1))
        buffer_size = max(min(wanted, fitting), 1)
        stream = generator.permutation(count)
        if count <= buffer_size:
            return stream
        block_positions = generator.permutation(len(self.block_sizes))
        stream = stream[block_positions[self.block_of[stream]].argsort(kind="stable")]
        order = np.empty_like(stream)
        for lane, samples in enumerate(np.array_split(stream, self.lanes)):
            for part in np.array_split(samples, math.ceil(count / buffer_size)):
                generator.shuffle(part)
            order[lane :: self.lanes] = samples
        return order

    def contents(self, samples: np.ndarray, record_of: Callable[[int], ShardRecord]) -> Iterator[BufferSlice]:
        """Yield the bytes of `samples` in their order. Only those read along with an earlier one wait in memory."""

        def read(slices: Slices) -> Slices:
            records = {position: record_of(int(samples[position])) for position in slices}
            positions = sorted(records, key=lambda position: records[position].offset)
            images = read_shard_records([records[position] for position in positions])
            for position, image in zip(positions, images, strict=True):
                slices[position].write(image)
            return slices

        visits = deque(self._positions_by_block(samples))
        allocator = BufferAllocator(self.image_sizes[samples])
        prefetched_blocks = int(np.clip(PREFETCH_BYTES / max(self.block_sizes.max(), 1), 1, self.lanes))
        reads = deque[Future[Slices]]()
        ready: Slices = {}
        with ThreadPoolExecutor(READER_THREADS) as readers:
            for position in range(len(samples)):
                if position not in ready:
                    while visits and len(reads) <= prefetched_blocks:
                        positions = visits.popleft().tolist()
                        reads.append(readers.submit(read, {each: allocator.allocate(each) for each in positions}))
                    ready |= reads.popleft().result()
                yield ready.pop(position)

    def scattered_contents(
        self, samples: np.ndarray, record_of: Callable[[int], ShardRecord], rank: int
    ) -> Iterator[BufferSlice | SingleImage]:
        """Yield the bytes of `samples`, which may come in any order, in bounded memory."""
        copies: dict[str, str] | None = {}
        if self.parquet_files:
            size = int(self.image_sizes.sum())
            copies = unpack(self.parquet_files, size, rank) if size > WINDOW_BYTES else None
        if copies is None:
            windows = self.image_sizes[samples].cumsum() // WINDOW_BYTES
            for window in np.split(samples, np.flatnonzero(np.diff(windows)) + 1):
                yield from self.contents(window, record_of)
        else:
            records = map(record_of, samples.tolist())
            yield from (SingleImage(record, copies.get(record.shard)) for record in records)

    def _positions_by_block(self, samples: np.ndarray) -> list[np.ndarray]:
        """Return the positions in `samples` that each block serves, in the order in which blocks are first needed."""
        if not samples.size:
            return []
        positions = self.block_of[samples].argsort(kind="stable")
        starts = np.flatnonzero(np.diff(self.block_of[samples[positions]])) + 1
        return sorted(np.split(positions, starts), key=lambda of_block: of_block[0])


def _depend_on(labels: np.ndarray, parts: np.ndarray) -> bool:
    """Tell whether the labels' shares differ between the parts, by Pearson's χ² test. Both are numbered from 0."""
    label_counts = np.bincount(labels)
    part_counts = np.bincount(parts)
    cells, counts = np.unique(parts.astype(np.int64) * len(label_counts) + labels, return_counts=True)
    part, label = np.divmod(cells, len(label_counts))
    chi_squared = len(labels) * ((counts**2 / (part_counts[part] * label_counts[label])).sum() - 1)
    freedom = (len(part_counts) - 1) * (len(label_counts) - 1)
    limit = freedom * (1 + MAX_EXCESS_VARIANCE) + STANDARD_ERRORS * math.sqrt(2 * freedom)
    return bool(freedom and chi_squared > limit)
