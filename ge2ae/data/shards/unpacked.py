"""Gives a full shuffle single images of shards. A tar has them in place, and Parquet is unpacked into the cache.

A Parquet file compresses many rows together, so reading its images one by one would read it a hundred times over.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.cache import CACHE_VARIABLE, CacheFile, digest_of, hash_name
from ge2ae.data.shards.reader import ShardRecord, parquet_images, read_shard_record, shard_stamp
from ge2ae.utils.errors import DataError, UserError
from ge2ae.utils.logging import log, logger, track_progress
from ge2ae.utils.storage import atomic_path

#: The room that is left for checkpoints, which may go to the same disk.
SPARE_BYTES = 2**32


class SingleImage(NamedTuple):
    """An image that a loader's worker reads for itself, from its shard's `copy` if there is one."""

    record: ShardRecord
    copy: str | None

    def read(self) -> bytes:
        if self.copy:
            with suppress(OSError), open(self.copy, "rb", buffering=0) as file:  # noqa: PTH123 (millions of calls)
                file.seek(self.record.start)
                content = file.read(self.record.size)
                if digest_of(content) == self.record.digest:  # The cache may be damaged or cleared at any time.
                    return content
        return read_shard_record(self.record)


class _Copy:
    """The images of one Parquet file, end to end in a file of the cache."""

    def __init__(self, shard: str, column: str) -> None:
        self.shard = shard
        self.column = column
        self.name = hash_name(repr([shard, column]))
        self.cache = CacheFile("unpacked-v1", f"{self.name}.{hash_name(repr(shard_stamp(shard)))}")
        self.path = self.cache.path

    def write(self) -> None:
        """Write it unless another rank or job has, in place of any copy of an earlier version of the shard."""
        with self.cache.locked():
            if self.path.is_file():
                return
            for pattern in (f"{self.name}.{'[0-9a-f]' * 16}", f".{self.name}.*.partial"):
                for stale in self.path.parent.glob(pattern):
                    stale.unlink(missing_ok=True)
            with atomic_path(self.path) as partial, partial.open("wb") as file:
                file.writelines(parquet_images(self.shard, self.column))


def unpack(shards: Iterable[tuple[str, str]], size: int, rank: int) -> dict[str, str] | None:
    """Copy the images of Parquet files into the cache, once for all ranks and runs.

    Args:
        shards: Each file's path and its column of images.
        size: The bytes of all their images.
        rank: Ranks begin at different files, and so share the work.

    Returns:
        The path of each file's copy, or `None` if the cache has no room.
    """
    copies = [_Copy(shard, column) for shard, column in shards]
    folder = copies[0].path.parent
    try:
        missing = [copy for copy in copies[rank:] + copies[:rank] if not copy.path.is_file()]
        if missing:
            _check_room(folder, size * len(missing) // len(copies))
            log(f"For a full shuffle, the images of the Parquet files are unpacked once into {folder}.")
        for copy in track_progress(missing, "shards unpacked", len(missing)):
            copy.write()
    except DataError:  # It is the shard that cannot be read.
        raise
    except (OSError, UserError) as error:
        logger.warning(
            f"The Parquet files cannot be unpacked into {folder} ({error}), so each epoch reads them many times. The "
            f"result is the same, but slower. Set {CACHE_VARIABLE} to a folder with room for {size / 1e9:.1f} GB."
        )
        return None
    return {copy.shard: str(copy.path) for copy in copies}


def _check_room(folder: Path, size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size + min(size, SPARE_BYTES):
        raise OSError(f"{free / 1e9:.1f} GB are free")
