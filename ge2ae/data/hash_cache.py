"""The size and hash of each file of a dataset. A file is read once, and again only when its size or times change."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ge2ae.data.cache import CACHE_VARIABLE, CacheFile, digest_of, hash_name
from ge2ae.data.image_source import ImageArray, ImageBytes, ShardImage, image_source, shard_records
from ge2ae.data.images import peak_and_traits
from ge2ae.data.raster import Traits
from ge2ae.data.types import Sample
from ge2ae.utils.errors import DataError, UnreadableImage, format_list
from ge2ae.utils.logging import Progress, track_progress, warn
from ge2ae.utils.threads import ThreadPool

#: `path` is a hash. `ctime` notices an edit whose `mtime` was set back, as by `cp -p` or `rsync -t`.
STAMP = np.dtype([("path", "<u8"), ("size", "<i8"), ("mtime", "<i8"), ("ctime", "<i8")])
#: `digest` is `UNREAD` for a file that cannot be opened. See `peak_and_traits` for the others.
CONTENT = np.dtype([("digest", "<u8"), ("peak", "<i4"), ("traits", "u1")])
FILE_STATS = np.dtype([*STAMP.descr, *CONTENT.descr])
STAMP_FIELDS = [name for name, *_ in STAMP.descr]
CONTENT_FIELDS = [name for name, *_ in CONTENT.descr]
UNREAD = 0
FILES_PER_TASK = 64
IMAGES_FOR_BANDS = 256
FILES_BETWEEN_SAVES = 100_000


def sample_stats(root: Path, samples: Sequence[Sample], paths: Sequence[str]) -> np.ndarray:
    """Return a row of `FILE_STATS` for each of the `paths` that the samples name, wherever their images are stored."""
    source = image_source(samples[0]) if samples else None
    if isinstance(source, ShardImage):
        return _shard_stats(samples)
    stats = file_stats(root, paths)
    if isinstance(source, ImageArray):
        stats["digest"] = np.fromiter((image_source(sample).digest for sample in samples), np.uint64)
    return stats


def file_stats(root: Path, paths: Sequence[str]) -> np.ndarray:
    """Return a row of `FILE_STATS` for each path, from the cache of `root` where possible. Every file must exist."""
    cache = CacheFile("contents-v2", f"{hash_name(root)}.npz")
    stamps = track_progress(_stamps(paths), "files checked", len(paths))
    stats = np.fromiter(stamps, FILE_STATS, len(paths))
    if not _fill_from_cache(stats, _load(cache)).size:
        return stats
    with cache.locked() as error:  # Of several ranks or jobs, one reads the files, and the others find its results.
        if error:
            warn(f"{cache.path.parent} cannot be written ({error.strerror}), so each start reads all the data again.")
            warn(f"Name another folder in the variable {CACHE_VARIABLE}.")
        cached = _load(cache)
        missing = _fill_from_cache(stats, cached)
        for rows in _read_in_batches(stats, missing, paths):
            cached = _merge(cached, rows[cache.has_settled(rows["ctime"])])
            cache.save_arrays(facts=cached)
    return stats


def content_stats(content: bytes) -> tuple[int, int, int]:
    """Return the row of `CONTENT` for a file's bytes."""
    is_jpeg = content.startswith(b"\xff\xd8")
    peak, traits = (0, Traits.NONE) if is_jpeg else peak_and_traits(ImageBytes(content))
    return digest_of(content), peak, int(traits)


def stats_of_bands(samples: Sequence[Sample], bands: tuple[int, ...]) -> np.ndarray:
    """Return `CONTENT` for the chosen bands of some evenly spaced images. The cache knows only the default bands."""
    rows = []
    for sample in samples[:: len(samples) // IMAGES_FOR_BANDS + 1]:
        with suppress(UnreadableImage):
            stored = image_source(sample).read()
            if isinstance(stored, ImageBytes):
                rows.append((UNREAD, *peak_and_traits(stored, bands)))
    return np.array(rows, CONTENT)


def _shard_stats(samples: Sequence[Sample]) -> np.ndarray:
    """Take the rows from the shards' indexes. An image's position stands for its path."""
    rows = (
        (position, record.size, 0, 0, record.digest, record.peak, record.traits)
        for position, record in enumerate(shard_records(samples))
    )
    return np.fromiter(rows, FILE_STATS, len(samples))


def _stamps(paths: Sequence[str]) -> Iterator[tuple[int, ...]]:
    """Yield a row of `FILE_STATS` for each file, with its content still unread."""
    missing = {}
    for path in paths:
        try:
            name = os.fsencode(path)
            status = os.stat(name)  # noqa: PTH116 (millions of calls)
        except (OSError, ValueError) as error:
            missing[path] = getattr(error, "strerror", error)
            continue
        key = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())
        yield key, status.st_size, status.st_mtime_ns, status.st_ctime_ns, UNREAD, 0, 0
    if missing:
        first, *others = missing
        also = f" So are {format_list(others)}." if others else ""
        raise DataError(
            f"{first} is part of the dataset but cannot be read ({missing[first]}).{also} Restore the files."
        )


def _load(cache: CacheFile) -> np.ndarray:
    arrays = cache.load_arrays("facts")
    return arrays[0] if arrays else np.empty(0, FILE_STATS)


def _fill_from_cache(stats: np.ndarray, cached: np.ndarray) -> np.ndarray:
    """Fill in the files that have not changed, and return the indices of the others. `cached` is sorted by path."""
    if cached.size:
        nearest = cached[np.searchsorted(cached["path"], stats["path"]).clip(max=cached.size - 1)]
        unchanged = np.logical_and.reduce([nearest[name] == stats[name] for name in STAMP_FIELDS])
        np.copyto(stats, nearest, where=unchanged)
    return np.flatnonzero(stats["digest"] == UNREAD)


def _read_in_batches(stats: np.ndarray, missing: np.ndarray, paths: Sequence[str]) -> Iterator[np.ndarray]:
    """Fill in the `missing` rows, and yield them now and then, so that an interrupted start keeps its work."""

    def read(indices: np.ndarray) -> np.ndarray:
        return np.array([_read_content_stats(paths[index]) for index in indices], CONTENT)

    _, first, inverse = np.unique(stats["path"][missing], return_index=True, return_inverse=True)
    distinct = np.sort(missing[first])  # In the order of the listing, which is kindest to a disk.
    progress = Progress("files hashed", distinct.size)
    done = 0
    with ThreadPool() as pool:
        for start in range(0, distinct.size, FILES_BETWEEN_SAVES):
            batch = distinct[start : start + FILES_BETWEEN_SAVES]
            tasks = np.array_split(batch, max(batch.size // FILES_PER_TASK, min(batch.size, FILES_PER_TASK)))
            for indices, contents in zip(tasks, pool.map(read, tasks), strict=True):
                stats[CONTENT_FIELDS][indices] = contents
                done += indices.size
                if done < distinct.size:
                    progress.update(done)
            yield stats[batch]
    stats[missing] = stats[missing[first][inverse]]


def _read_content_stats(path: str) -> tuple[int, int, int]:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (millions of calls)
            content = file.read()
    except OSError:  # Training may skip it, and evaluation names it.
        return UNREAD, 0, Traits.UNREADABLE
    return content_stats(content)


def _merge(cached: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return one row for each path, sorted by path. The new `rows` replace cached ones."""
    both = np.concatenate([rows, cached])
    _, first = np.unique(both["path"], return_index=True)
    return both[first]
