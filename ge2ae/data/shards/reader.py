"""Reads an image where it lies in a shard. Nothing is unpacked, so a member's name never becomes a path."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ge2ae.utils.errors import DataError


class ShardRecord(NamedTuple):
    """Where an image lies in a shard, and what the index knows of it. A sample holds it as `member`.

    Attributes:
        shard: The shard's path.
        column: A Parquet file's column of images, or `None` in a tar.
        block: What is read at once: a row group, or a run of a tar's members.
        offset: The row in its group, or the byte of the tar at which the image starts.
        size: The image's number of bytes.
        digest: The hash of those bytes.
        peak: The highest value of a 16-bit image, or else 0.
        traits: Its `Traits`.
    """

    shard: str
    column: str | None
    block: int
    offset: int
    size: int
    digest: int
    peak: int
    traits: int


def read_shard_record(record: ShardRecord) -> bytes:
    """Read one image's bytes. The last row group is kept, since evaluation reads its rows in order."""
    if record.column is None:
        return bytes(read_shard_records([record])[0])
    images = _cached_row_group(record.shard, record.column, record.block, _stamp(record.shard))
    return bytes(_row_of(images, record))


def read_shard_records(records: Sequence[ShardRecord]) -> list[memoryview]:
    """Read the bytes of several images of one block, in a single read."""
    shard, column, block, *_ = records[0]
    if column is not None:
        images = _row_group(shard, column, block)
        return [_row_of(images, record) for record in records]
    start = min(record.offset for record in records)
    end = max(record.offset + record.size for record in records)
    try:
        with open(shard, "rb") as file:  # noqa: PTH123 (millions of calls)
            file.seek(start)
            content = memoryview(file.read(end - start))
    except OSError as error:
        raise _changed(shard, error) from error
    if len(content) < end - start:
        raise _changed(shard, "it ends early")
    return [content[record.offset - start :][: record.size] for record in records]


def image_bytes(parquet_file: Any, column: str, group: int) -> Any:
    """Read the images of one row group, as an Arrow array of bytes."""
    import pyarrow as pa

    # Without threads, since loader workers are forked and have a core each.
    images = parquet_file.read_row_group(group, [column], use_threads=False).column(0)
    if pa.types.is_struct(images.type):  # Hugging Face keeps an image as its `bytes` and its `path`.
        return images.flatten()[images.type.get_field_index("bytes")]
    return images


def _row_group(shard: str, column: str, group: int) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(shard, pre_buffer=False) as file:
            return image_bytes(file, column, group)
    except (OSError, pa.ArrowException) as error:
        raise _changed(shard, error) from error


@lru_cache(maxsize=1)
def _cached_row_group(shard: str, column: str, group: int, stamp: tuple[int, int]) -> Any:
    """Read a row group. `stamp` is only part of the cache's key, so that a changed shard is read again."""
    return _row_group(shard, column, group)


def _stamp(shard: str) -> tuple[int, int]:
    try:
        status = os.stat(shard)  # noqa: PTH116 (millions of calls)
    except OSError as error:
        raise _changed(shard, error) from error
    return status.st_size, status.st_ctime_ns


def _row_of(images: Any, record: ShardRecord) -> memoryview:
    if record.offset < len(images):
        content = memoryview(images[record.offset].as_buffer() or b"")
        if len(content) == record.size:
            return content
    raise _changed(record.shard, "its rows are not those that were listed")


def _changed(shard: str, cause: object) -> DataError:
    return DataError(f"The shard {shard} can no longer be read ({cause}). Restore it, and run this again.")
