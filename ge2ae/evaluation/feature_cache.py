"""Caches a frozen encoder's embeddings by the content of each image, for all the tasks and datasets that hold it."""

import time
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from mmengine.dist import get_world_size
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.data.cache import digest_of
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.evaluation.features import FrozenEncoder, on_any_rank, share_skipped_images
from ge2ae.evaluation.gathering import EmbeddingTable, new_table, on_device
from ge2ae.evaluation.image_keys import ImageKeys
from ge2ae.utils.errors import UserError
from ge2ae.utils.locks import lock, lock_or_wait
from ge2ae.utils.logging import log_about_run, warn
from ge2ae.utils.storage import write_bytes

#: A part is read whole for any image in it, so it stays small.
ROWS_IN_A_PART = 4096
#: A run that is killed loses no more of its work than this.
SECONDS_BETWEEN_PARTS = 30
#: Slow passes and small runs write parts that are under half full. This many of them are merged.
SMALL_PARTS_TO_MERGE = 16
MERGING_LOCK = f"{0:016x}.lock"

#: What a part gives a reader: the places that it fills, their vectors, and the seconds that each took.
Hit = tuple[np.ndarray, Tensor, float]


class Found(NamedTuple):
    """What an entry holds of some images.

    Attributes:
        vectors: (N, C) Their vectors, with zeros for those that it lacks, or `None` if it lacks all.
        is_there: (N,) Whether it holds each.
        seconds: The time that those took to compute.
    """

    vectors: Tensor | None
    is_there: np.ndarray
    seconds: float


@dataclass(frozen=True)
class Entry:
    """The vectors that one model gives in one precision, for any images that it has seen through one pipeline.

    Its folder holds *parts*: files with the ids of some images, their vectors and a checksum. A part is written once
    under a name of its own and never changed, so any number of processes may add and read at once. Small parts are
    merged, and deleted only once the part that replaces them is whole.

    Attributes:
        folder: Its folder.
        encoder: The encoder's content hash. Each part names it, so that `ge2ae clean` finds one encoder's entries.
    """

    folder: Path
    encoder: str = ""

    def add(self, ids: np.ndarray, vectors: Tensor, seconds: float = 0.0) -> None:
        """Store the vectors (N, C) of the images `ids`, which took `seconds` to compute."""
        distinct = np.sort(np.unique(ids, return_index=True)[1])
        for start in range(0, len(distinct), ROWS_IN_A_PART):
            rows = distinct[start : start + ROWS_IN_A_PART]
            self._write(ids[rows], vectors[rows], seconds / len(ids), str(time.time_ns()))
        if len(distinct) % ROWS_IN_A_PART:
            with suppress(OSError, UserError):  # Merging can wait, as for a disk with more room.
                self._merge_small_parts(row_bytes=ids.itemsize + vectors[0].nbytes)

    def find(self, ids: np.ndarray) -> Found:
        """Look up images, which may repeat. Of a part that holds none of them, only the ids are read."""
        distinct, first, inverse = np.unique(ids.astype(np.int64), return_index=True, return_inverse=True)
        is_there = np.zeros(len(distinct), bool)
        vectors = None
        seconds = 0.0
        for slots, stored, seconds_each in self._hits(distinct, is_there):
            if vectors is None:
                vectors = new_table(len(ids), stored)
            vectors[first[slots]] = stored
            is_there[slots] = True
            seconds += seconds_each * len(slots)
        if vectors is not None:
            _fill_copies(vectors, first[inverse])
        return Found(vectors, is_there[inverse], seconds)

    def holds(self, ids: np.ndarray) -> np.ndarray:
        """Tell for each image whether `find` would give it, without keeping any vector."""
        distinct, inverse = np.unique(ids.astype(np.int64), return_inverse=True)
        is_there = np.zeros(len(distinct), bool)
        for slots, _, _ in self._hits(distinct, is_there):
            is_there[slots] = True
        return is_there[inverse]

    def _hits(self, wanted: np.ndarray, is_there: np.ndarray) -> Iterator[Hit]:
        """Yield from each part the places among the sorted `wanted` that it newly fills, their vectors and time."""
        seen: set[Path] = set()
        unread = self._parts()
        while unread and not is_there.all():
            path = unread.pop(0)
            seen.add(path)
            hit = self._read_hit(path, wanted, is_there)
            if hit:
                yield hit
            elif not path.exists():  # Another process may have merged it into a part that was not listed.
                unread = [each for each in self._parts() if each not in seen]

    def _read_hit(self, path: Path, wanted: np.ndarray, is_there: np.ndarray) -> Hit | None:
        with _skipping_if_damaged(path):
            with safe_open(path, framework="pt") as file:
                ids = file.get_tensor("ids").numpy()
                slots = np.searchsorted(wanted, ids).clip(max=len(wanted) - 1)
                is_new = (wanted[slots] == ids) & ~is_there[slots]
                if not is_new.any():
                    return None
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if not torch.equal(tensors.pop("checksum"), self._checksum(tensors)):
                raise ValueError("its checksum is wrong")
            return slots[is_new], tensors["vectors"][is_new], tensors["seconds_each"].item()
        return None

    def _parts(self) -> list[Path]:
        """List the parts, the oldest first."""
        return sorted(self.folder.glob("*.safetensors"))

    def _write(self, ids: np.ndarray, vectors: Tensor, seconds_each: float, timestamp: str) -> None:
        tensors = {
            "ids": torch.tensor(ids.astype(np.int64)),
            "vectors": vectors.cpu().contiguous(),
            "seconds_each": torch.tensor(seconds_each),
        }
        # Names rise with time. So of two vectors for one image, every reader takes the older.
        path = self.folder / f"{timestamp}-{uuid.uuid4().hex[:8]}.safetensors"
        write_bytes(path, save({**tensors, "checksum": self._checksum(tensors)}, {"encoder": self.encoder}))

    def _merge_small_parts(self, row_bytes: int) -> None:
        """Join the parts that are under half full, if they have piled up and no other process is at it."""
        small = [path for path in self._parts() if path.stat().st_size < row_bytes * ROWS_IN_A_PART // 2]
        if len(small) < SMALL_PARTS_TO_MERGE:
            return
        with lock(self.folder / MERGING_LOCK, wait=False) as is_held:
            for group in _groups_that_fill_a_part(small) if is_held else ():
                self._merge(group)

    def _merge(self, parts: Mapping[Path, np.ndarray]) -> None:
        """Replace some parts, given with their ids, by one. It holds what readers get, and is as old as the first."""
        ids = np.unique(np.concatenate(list(parts.values())))
        vectors, is_there, seconds = self.find(ids)
        if vectors is not None:
            self._write(ids[is_there], vectors[is_there], seconds / is_there.sum(), min(parts).name.partition("-")[0])
        for path in parts:
            path.unlink(missing_ok=True)

    def _checksum(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Return the checksum of a part. It covers the entry's name, so that a misplaced part is no hit."""
        value = zlib.crc32(self.folder.name.encode())
        for name, tensor in sorted(tensors.items()):
            value = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), value)
            value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
        return torch.tensor(value)


@contextmanager
def _skipping_if_damaged(path: Path) -> Iterator[None]:
    """Leave the block if a part cannot be read, and remove one that is damaged."""
    try:
        yield
    except OSError:  # The user may delete the cache at any time.
        pass
    except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError):
        warn(f"The features in {path} are damaged, and are computed again.")
        with suppress(OSError):
            path.unlink()


def _groups_that_fill_a_part(paths: Sequence[Path]) -> list[dict[Path, np.ndarray]]:
    """Group parts in their order, each with its ids. A part that would stay alone is left out."""
    groups: list[dict[Path, np.ndarray]] = [{}]
    for path in paths:
        with _skipping_if_damaged(path), safe_open(path, framework="pt") as file:
            ids = file.get_tensor("ids").flatten().long().numpy().copy()
            if sum(map(len, groups[-1].values())) + len(ids) > ROWS_IN_A_PART:
                groups.append({})
            groups[-1][path] = ids
    return [group for group in groups if len(group) > 1]


def cached_embeddings(
    encoder: FrozenEncoder,
    loader: DataLoader[object],
    keys: ImageKeys,
    rows: Sequence[int],
    entries: Mapping[int, Entry],
    wanted: int,
) -> tuple[Tensor, float]:
    """Embed the loader's images in `rows`, and encode only those that the cache lacks, each once.

    The ranks share the work, and each gets the whole. A process that wants the same images meanwhile waits.

    Args:
        encoder: Gives one or more outputs (B, C) for a batch, such as one for each layer.
        loader: The loader of the images.
        keys: What the cache knows them by.
        rows: Their indices in the loader's dataset.
        entries: Where a pass stores each output, by its index among the encoder's outputs.
        wanted: The index of the output to return. The others are for later runs.

    Returns:
        The (N, C) embeddings, and the time that other runs took for those from the cache.
    """
    indices = np.asarray(rows, dtype=np.int64)
    ids = keys.ids[indices]
    # Runs that want different outputs of one pass take the same lock.
    waiting = _lock_until_cached(entries[max(entries)].folder / f"{digest_of(keys.ids.tobytes()):016x}.lock")
    with ExitStack() as stack:
        run_on_rank_zero(lambda: stack.enter_context(waiting))
        vectors, is_there, seconds = entries[wanted].find(ids)
        # Nodes with no folder in common find different images.
        is_missing = on_any_rank(~is_there)
        if not is_missing.all():
            part = f" for {np.count_nonzero(~is_missing)} of {len(ids)} images" if is_missing.any() else ""
            log_about_run(f"Using the features in {entries[wanted].folder}{part}.")
        if is_missing.any():
            _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
            originals = first[inverse]
            is_copy = originals != np.arange(len(ids))
            new = np.flatnonzero(is_missing & ~is_copy)
            vectors = _encode(encoder, loader, keys, indices, EmbeddingTable(len(ids), new, vectors), wanted, entries)
            _fill_copies(vectors, originals)
            copies = np.flatnonzero(is_missing & is_copy)
            # An unreadable image has a stand-in of its own class, and so has each of its copies.
            if len(strays := copies[on_any_rank(~keys.were_loaded(indices[originals[copies]].tolist()))]):
                _encode(encoder, loader, keys, indices, EmbeddingTable(len(ids), strays, vectors), wanted, {})
    assert vectors is not None
    return on_device(vectors), seconds


@contextmanager
def _lock_until_cached(path: Path) -> Iterator[None]:
    """Keep others from embedding the same images during the block. They then find them, and need the file no more."""
    with lock_or_wait(path, "embedding the same images"):
        yield
        path.unlink(missing_ok=True)


def store_embeddings(entry: Entry, keys: ImageKeys, vectors: Tensor, seconds: float) -> None:
    """Cache the embeddings (N, C) of all of a loader's images, which a pass for something else gave on its way."""
    _, first = np.unique(keys.ids, return_index=True)
    new = np.sort(first[~entry.holds(keys.ids[first]) & keys.were_loaded(first.tolist())])
    for start in range(0, len(new), ROWS_IN_A_PART):
        rows = new[start : start + ROWS_IN_A_PART]
        entry.add(keys.ids[rows], vectors[rows], seconds * len(rows) / len(vectors))


class _Writer:
    """Adds what this rank computes to some entries, in parts, and leaves out what they hold already.

    Args:
        keys: What the cache knows the images by.
        rows: The rows that this rank is going to encode, in their order.
        entries: The entry of each of the encoder's outputs that is stored.
    """

    def __init__(self, keys: ImageKeys, rows: Sequence[int], entries: Mapping[int, Entry]) -> None:
        self.keys = keys
        self.rows = np.asarray(rows, dtype=np.int64)
        self.entries = entries
        self.is_new = {output: ~entry.holds(keys.ids[self.rows]) for output, entry in entries.items()}
        self.batches: list[dict[int, Tensor]] = []
        self.written = 0
        self.encoded = 0
        self.started = time.monotonic()

    def add(self, outputs: Sequence[Tensor]) -> None:
        """Take the encoder's outputs for the next batch."""
        self.batches.append({output: outputs[output].cpu() for output in self.entries})
        self.encoded += len(outputs[0])
        if self.encoded - self.written >= ROWS_IN_A_PART or time.monotonic() - self.started >= SECONDS_BETWEEN_PARTS:
            self.close()

    def close(self) -> None:
        """Write what has come since the last part."""
        batches, self.batches = self.batches, []
        if not batches:
            return
        places = slice(self.written, self.encoded)
        rows = self.rows[places]
        self.written = self.encoded
        seconds_each = (time.monotonic() - self.started) / len(rows) / get_world_size()
        were_loaded = self.keys.were_loaded(rows.tolist())
        for output, entry in self.entries.items():
            vectors = torch.cat([batch[output] for batch in batches])
            is_kept = self.is_new[output][places] & were_loaded & vectors.isfinite().flatten(1).all(1).numpy()
            entry.add(self.keys.ids[rows[is_kept]], vectors[is_kept], seconds_each * is_kept.sum())
        self.started = time.monotonic()


def _encode(
    encoder: FrozenEncoder,
    loader: DataLoader[object],
    keys: ImageKeys,
    rows: np.ndarray,
    table: EmbeddingTable,
    wanted: int,
    entries: Mapping[int, Entry],
) -> Tensor:
    """Encode those of `rows` that the table misses, fill the `entries`, and return the table of the `wanted` output."""
    shard = rows[table.shard].tolist()
    with closing(_Writer(keys, shard, entries)) as writer:
        for outputs, _ in encoder.encode_rows(loader, shard):
            writer.add(outputs)
            table.add(outputs[wanted])
    share_skipped_images(loader)
    return table.gather()


def _fill_copies(vectors: Tensor, originals: np.ndarray) -> None:
    """Give each row the vector of the row that `originals` names for it."""
    copies = np.flatnonzero(originals != np.arange(len(originals)))
    vectors[copies] = vectors[originals[copies]]
