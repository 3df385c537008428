"""Caches this rank's shard of a frozen encoder's tokens, in memory and on disk. The rest is computed again."""

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.engine.devices import DTYPES
from ge2ae.engine.dist import all_reduce_sum, gather_sharded, shard_indices, shard_size
from ge2ae.engine.options import CacheLimits
from ge2ae.evaluation.features import Features, FrozenEncoder, image_count, share_skipped_images
from ge2ae.evaluation.gathering import EmbeddingTable, check_finite_features
from ge2ae.utils.errors import UserError
from ge2ae.utils.logging import detail, log

#: The index of each split in the lists of a probe's loaders, features and files.
TRAINING = 0
SCORED = 1
#: The default room in the host's memory, which other jobs and the loader's workers need too.
HOST_MEMORY_GB = 2


class RowStore:
    """Holds tensors of one shape in memory and then in a file, and drops those for which it has no room.

    The file has no name, so it is gone however the process ends. It is read by calls and not through a mapping, whose
    pages would count as the process's memory, and which ends the process when the disk is full.

    Args:
        like: A row, whose shape, dtype and device all rows have.
        capacity: The number of rows to make room for. The attribute of that name says how many the limits allow.
        limits: The room in memory and on disk. The ranks of a node also leave half of the disk's free space.
        folder: The folder of the file, unless the limits name one.
        beside: The stores that the process holds already, which count towards the limits.
    """

    def __init__(
        self, like: Tensor, capacity: int, limits: CacheLimits, folder: Path, beside: Sequence["RowStore"] = ()
    ) -> None:
        self.row_bytes = like.numel() * like.element_size()
        self.count = 0
        in_memory = memory_bytes(limits, like.device, held=sum(store.memory.nbytes for store in beside))
        on_disk = limits.disk_gb * 1e9 - sum(store.disk_bytes for store in beside)
        self.memory: Tensor = like.new_empty(min(capacity, in_memory // self.row_bytes), *like.shape)
        self.capacity = len(self.memory)
        self.folder = Path(limits.folder or folder).expanduser()
        if capacity > len(self.memory) and on_disk > 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(self.folder).free / 2 / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
            rows_on_disk = int(min(on_disk, free)) // self.row_bytes
            self.capacity = min(capacity, len(self.memory) + rows_on_disk)
            self.file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return self.count

    @property
    def disk_bytes(self) -> int:
        """The room that the store takes on disk."""
        return (self.capacity - len(self.memory)) * self.row_bytes

    @property
    def summary(self) -> str:
        """The room that the store takes, for a message."""
        in_memory = self.memory.nbytes / 1e9
        on_disk = self.disk_bytes / 1e9
        return f"{in_memory:.2f} GB in memory" + (f" and {on_disk:.2f} GB in {self.folder}" if on_disk else "")

    def append(self, rows: Tensor) -> None:
        """Add as many of `rows` as there is room for."""
        rows = rows[: self.capacity - self.count].to(self.memory.dtype)
        room = self.memory[self.count : self.count + len(rows)]
        room.copy_(rows[: len(room)])
        rest = rows[len(room) :]
        if len(rest):
            self.file.seek(0, os.SEEK_END)
            self.file.write(_bytes(rest.contiguous().cpu()))
        self.count += len(rows)

    def read(self, rows: Sequence[int]) -> Tensor:
        """Return the rows with these indices, on the store's device."""
        if max(rows, default=-1) < len(self.memory):
            return self.memory[torch.as_tensor(rows, dtype=torch.int64)]
        return torch.cat([self._between(row, row + 1) for row in rows])

    def chunks(self, start: int, stop: int, size: int) -> Iterator[tuple[int, Tensor]]:
        """Yield the rows from `start` to `stop`, at most `size` at a time, each with the index of its first.

        The chunks are the same wherever the rows lie, so that a sum over them does not depend on the free memory.
        """
        for first in range(start, stop, size):
            yield first, self._between(first, min(first + size, stop))

    def _between(self, start: int, stop: int) -> Tensor:
        if stop <= len(self.memory):
            return self.memory[start:stop]
        if start < len(self.memory):
            return torch.cat([self.memory[start:], self._between(len(self.memory), stop)])
        rows = torch.empty(stop - start, *self.memory.shape[1:], dtype=self.memory.dtype)
        self.file.seek((start - len(self.memory)) * self.row_bytes)
        if self.file.readinto(_bytes(rows)) != len(rows) * self.row_bytes:
            raise UserError(f"The tokens in {self.folder} cannot be read back. Set token_cache.folder to a local disk.")
        return rows.to(self.memory.device)


def memory_bytes(limits: CacheLimits, device: torch.device, held: int = 0) -> int:
    """Return the room in a device's memory beside the `held` bytes of other stores.

    All stores take at most half of what is free on a GPU. The rest is left for the encoder and the fit.
    """
    if device.type == "cuda":
        half = (torch.cuda.mem_get_info(device)[0] + held) // 2
        room = half if limits.memory_gb is None else min(limits.memory_gb * 1e9, half)
    else:
        room = (HOST_MEMORY_GB if limits.memory_gb is None else limits.memory_gb) * 1e9
    return max(int(room) - held, 0)


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data


class TokenCache:
    """This rank's tokens, from one pass of the encoder over each split.

    A *position* counts this rank's images of a split: with two ranks, the second one's position 0 is the image 1.

    Args:
        encoder: Gives each batch's embeddings (B, C) and tokens (B, N, C).
        loaders: The loader of the training split, and then that of the scored split if it has one of its own.
        limits: The room for the tokens.
        folder: The folder for those that exceed the memory, unless the limits name one.

    Attributes:
        shards: For each split, the rows of this rank's images.
        features: For each split, the embeddings of all ranks' images, on the host, and their labels.
        seconds: For each split, the time that the pass took.
        mean: (C,) The mean of all ranks' training tokens.
        std: (C,) Their standard deviation.
    """

    store: RowStore

    def __init__(
        self, encoder: FrozenEncoder, loaders: Sequence[DataLoader[object]], limits: CacheLimits, folder: Path
    ) -> None:
        self.encoder = encoder
        self.loaders = loaders
        self.limits = limits
        self.folder = folder
        self.shards = [shard_indices(range(image_count(loader))) for loader in loaders]
        self.features: list[Features] = []
        self.seconds: list[float] = []
        for split in range(len(loaders)):
            self._first_pass(split)

    def batches(self, split: int, batches: Sequence[Sequence[int]]) -> Iterator[Tensor]:
        """Yield tokens (B, N, C) in fp32 for each list of positions, which must rise.

        Those for which the store had no room are computed again.
        """
        offset = len(self.shards[TRAINING]) if split == SCORED else 0
        dropped = [
            [self.shards[split][position] for position in positions if offset + position >= len(self.store)]
            for positions in batches
        ]
        recomputed = self.encoder.encode_batches(self.loaders[split], [rows for rows in dropped if rows])
        for positions, rows in zip(batches, dropped, strict=True):
            kept = positions[: len(positions) - len(rows)]
            tokens = self.store.read([offset + position for position in kept])
            if rows:
                tokens = torch.cat([tokens, next(recomputed).outputs[-1].to(tokens.dtype)])
            yield tokens.float()

    def _first_pass(self, split: int) -> None:
        started = time.monotonic()
        count = image_count(self.loaders[split])
        table = EmbeddingTable(count)
        labels = []
        moments = []
        uncounted = shard_size(count)  # The repeats that even out the ranks must not enter the moments.
        for (embeddings, tokens), samples in self.encoder.encode_rows(self.loaders[split], self.shards[split]):
            if not hasattr(self, "store"):
                self._open_store(tokens[0].to(DTYPES[self.encoder.precision]))
            self.store.append(tokens)
            table.add(embeddings)
            labels += [sample.gt_label for sample in samples]
            if split == TRAINING:
                variance, mean = (moment[:uncounted].double() for moment in torch.var_mean(tokens, 1, correction=0))
                moments.append(torch.stack([mean.sum(0), (variance + mean.square()).sum(0)]))
                uncounted -= len(mean)
        share_skipped_images(self.loaders[split])
        self.features.append(Features(table.gather(), gather_sharded(torch.cat(labels), count)))
        self.seconds.append(time.monotonic() - started)
        if split == TRAINING:
            mean, mean_square = all_reduce_sum(torch.stack(moments).sum(0)) / count
            self.mean = mean.float()
            self.std = (mean_square - mean.square()).clamp(min=1e-12).sqrt().float()
            check_finite_features(self.std)

    def _open_store(self, like: Tensor) -> None:
        total = sum(map(len, self.shards))
        self.store = RowStore(like, total, self.limits, self.folder)
        report = log if self.store.capacity > len(self.store.memory) else detail  # The disk is the user's concern.
        report(f"The tokens of each process take {self.store.summary}.")
        if self.store.capacity < total:
            log(
                f"The tokens of {total - self.store.capacity} of {total} images are computed again in each epoch. "
                "Raising token_cache.disk_gb, or a token_cache.folder with more room, would save that time."
            )
