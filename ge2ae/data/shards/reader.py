"""Reads an image where it lies in a shard. Nothing is unpacked, so a member's name never becomes a path."""

import os
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ge2ae.utils.errors import DataError

#: `None` where a sample has no label, and a tuple where it has several.
Label = int | str | tuple[str, ...] | None
#: A larger row group is decoded in pieces of about this size.
PIECE_BYTES = 2**26
#: The same for the piece that is kept for the next image. Going back before it means decoding the group again.
KEPT_PIECE_BYTES = 2**28
READ_BUFFER_BYTES = 2**20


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
        start: The bytes of the shard's images before it, which is its place in an unpacked copy.
        label: Its label as the shard has it, by which even pre-training can tell that the shards are sorted.
    """

    shard: str
    column: str | None
    block: int
    offset: int
    size: int
    digest: int
    peak: int
    traits: int
    start: int
    label: Label


def read_shard_record(record: ShardRecord) -> bytes:
    """Read one image's bytes. The last row group is kept, since evaluation reads its rows in order."""
    if record.column is None:
        return bytes(next(read_shard_records([record])))
    return bytes(_kept_row_group(record.shard, record.column, record.block, shard_stamp(record.shard)).read(record))


def read_shard_records(records: Sequence[ShardRecord]) -> Iterator[memoryview]:
    """Yield the bytes of several images of one block, which is read once if they come in its order."""
    shard, column, block, *_ = records[0]
    if column is not None:
        return map(_RowGroup(shard, column, block, PIECE_BYTES).read, records)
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
    return (content[record.offset - start :][: record.size] for record in records)


def open_parquet(path: str | os.PathLike[str]) -> Any:
    """Open a Parquet file so that it is read a page at a time, and not a whole column of a row group."""
    import pyarrow.parquet as pq

    return pq.ParquetFile(path, pre_buffer=False, buffer_size=READ_BUFFER_BYTES)


def image_pieces(parquet_file: Any, column: str, group: int, piece_bytes: int) -> Iterator[Any]:
    """Yield the images of one row group, as Arrow arrays of about `piece_bytes`."""
    import pyarrow as pa

    metadata = parquet_file.metadata.row_group(group)
    rows = max(min(metadata.num_rows * piece_bytes // max(metadata.total_byte_size, 1), metadata.num_rows), 1)
    # Without threads, since loader workers are forked and have a core each.
    for batch in parquet_file.iter_batches(rows, [group], [column], use_threads=False):
        images = batch.column(0)
        # Hugging Face keeps an image as its `bytes` and its `path`.
        yield images.flatten()[images.type.get_field_index("bytes")] if pa.types.is_struct(images.type) else images


def parquet_images(shard: str, column: str) -> Iterator[memoryview]:
    """Yield the bytes of all images of a Parquet file."""
    for piece in _pieces(shard, column, None, PIECE_BYTES):
        yield from (memoryview(image.as_buffer() or b"") for image in piece)


def shard_stamp(shard: str) -> tuple[int, int]:
    """Return what changes when a shard does."""
    try:
        status = os.stat(shard)  # noqa: PTH116 (millions of calls)
    except OSError as error:
        raise _changed(shard, error) from error
    return status.st_size, status.st_ctime_ns


class _RowGroup:
    """Reads the images of a row group, of which one piece is in memory at a time."""

    def __init__(self, shard: str, column: str, group: int, piece_bytes: int) -> None:
        self.arguments = (shard, column, group, piece_bytes)
        self.lock = threading.Lock()
        self.pieces = _pieces(*self.arguments)
        self.piece: Any = ()
        self.first_row = 0

    def read(self, record: ShardRecord) -> memoryview:
        with self.lock:
            if record.offset < self.first_row:
                self._rewind()
            while record.offset >= self.first_row + len(self.piece):
                self.first_row += len(self.piece)
                self.piece = ()  # Frees it before the next is decoded.
                self.piece = next(self.pieces, ())
                if not len(self.piece):
                    raise _changed(record.shard, "it has fewer rows than were listed")
            content = memoryview(self.piece[record.offset - self.first_row].as_buffer() or b"")
        if len(content) != record.size:
            raise _changed(record.shard, "its rows are not those that were listed")
        return content

    def _rewind(self) -> None:
        self.pieces = _pieces(*self.arguments)
        self.piece = ()
        self.first_row = 0


@lru_cache(maxsize=1)
def _kept_row_group(shard: str, column: str, group: int, stamp: tuple[int, int]) -> _RowGroup:
    """Open a row group. `stamp` is only part of the cache's key, so that a changed shard is read again."""
    return _RowGroup(shard, column, group, KEPT_PIECE_BYTES)


def _pieces(shard: str, column: str, group: int | None, piece_bytes: int) -> Iterator[Any]:
    """Yield the pieces of one row group, or of all."""
    from pyarrow import ArrowException

    try:
        with open_parquet(shard) as file:
            for number in range(file.num_row_groups) if group is None else [group]:
                yield from image_pieces(file, column, number, piece_bytes)
    except (OSError, IndexError, ArrowException) as error:
        raise _changed(shard, error) from error


def _changed(shard: str, cause: object) -> DataError:
    return DataError(f"The shard {shard} can no longer be read ({cause}). Restore it, and run this again.")
