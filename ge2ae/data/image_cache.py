"""Keeps large images on disk at the size that they are used at, so that each is decoded once."""

import os
import re
import shutil
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ge2ae.utils.errors import ConfigError
from ge2ae.utils.ownership import is_ours

#: The cache's folder within that of a benchmark or a run.
IMAGE_CACHE = "image-cache"
LIMIT_VARIABLE = "GE2AE_IMAGE_CACHE_GB"
DEFAULT_GIGABYTES = 10
#: Each subfolder holds its share of the limit, so a writer lists only one of them to know whether there is room.
SUBFOLDERS = 64
#: Only an image that has been unused for so long makes room. Else a pass over more than fits would keep none.
SECONDS_UNTIL_STALE = 24 * 3600
#: Tells backup programs to skip the folder, and `ge2ae clean` that it is ours. See bford.info/cachedir.
TAG_NAME = "CACHEDIR.TAG"
TAG_MARK = "ge2ae's reduced images"
TAG = f"Signature: 8a477f597d28d172789f06886806bc55\n# These are {TAG_MARK}. They are made again if deleted.\n"
#: A file has its checksum, the height and width of its pixels and of the full image, and then the pixels.
CHECKSUM = struct.Struct("<I")
SIZES = struct.Struct("<4I")
#: Matches the path of an image's file within the cache.
IMAGE_FILE = r"[0-9a-f]{2}/[0-9a-f]{16}-[0-9a-f]{16}"

_current: "ImageCache | None" = None


class Reduced(NamedTuple):
    """An image at no more than its full size.

    Attributes:
        pixels: (h, w, 3) Its pixels, in 8 bits.
        full_shape: The height and width of the full image, once upright.
        was_cached: Whether it came from the cache, and so cost no decoding.
    """

    pixels: np.ndarray
    full_shape: tuple[int, int]
    was_cached: bool = False


@dataclass(frozen=True)
class ImageCache:
    """A folder with a file for each image and view. It changes no pixel, so any failure to use it is only a miss.

    Files are written in place, with no lock. Two writers of one file write the same bytes, and what a kill or a
    reader catches half written fails its checksum.

    Attributes:
        folder: Its folder, which is made for the first image.
        limit: The most bytes that it holds. It also leaves half of the disk's free space.
    """

    folder: Path
    limit: int

    def read(self, digest: int, view: str) -> Reduced | None:
        """Return the image whose content has this `digest`, as `view` has reduced it, if it is there and whole."""
        path = self._path(digest, view)
        try:
            content = memoryview(path.read_bytes())
        except OSError:
            return None
        body = content[CHECKSUM.size :]
        if len(body) <= SIZES.size or content[: CHECKSUM.size] != _checksum(path, body):
            return None
        with suppress(OSError):
            os.utime(path)
        height, width, full_height, full_width = SIZES.unpack_from(body)
        pixels = np.frombuffer(body, np.uint8, offset=SIZES.size).reshape(height, width, 3)
        return Reduced(pixels, (full_height, full_width), was_cached=True)

    def write(self, digest: int, view: str, image: Reduced) -> None:
        """Keep an image, if there is room."""
        path = self._path(digest, view)
        body = SIZES.pack(*image.pixels.shape[:2], *image.full_shape) + image.pixels.tobytes()
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (self.folder / TAG_NAME).exists():
                (self.folder / TAG_NAME).write_text(TAG, encoding="utf-8")
            if self._make_room(path, CHECKSUM.size + len(body)):
                path.write_bytes(_checksum(path, body) + body)

    def _path(self, digest: int, view: str) -> Path:
        return self.folder / f"{digest % SUBFOLDERS:02x}" / f"{digest:016x}-{view}"

    def _make_room(self, path: Path, size: int) -> bool:
        """Remove as many stale images of the path's subfolder as it takes, and tell whether `size` bytes then fit."""
        others = [(entry.stat(), entry.path) for entry in _images_in(path.parent) if entry.name != path.name]
        used = sum(status.st_size for status, _ in others)
        free = shutil.disk_usage(self.folder).free
        excess = used + size - min(self.limit, (free + SUBFOLDERS * used) // 2) // SUBFOLDERS
        for status, other in sorted(others, key=lambda each: each[0].st_mtime):
            if excess <= 0 or time.time() - status.st_mtime < SECONDS_UNTIL_STALE:
                break
            Path(other).unlink(missing_ok=True)
            excess -= status.st_size
        return excess <= 0


def _images_in(subfolder: Path) -> list[os.DirEntry[str]]:
    """List the images in a subfolder of the cache."""
    with os.scandir(subfolder) as entries:
        return [entry for entry in entries if re.fullmatch(IMAGE_FILE, f"{subfolder.name}/{entry.name}")]


def _checksum(path: Path, body: bytes | memoryview) -> bytes:
    """Return a file's checksum. It covers the name, so that a misplaced file is no hit."""
    return CHECKSUM.pack(zlib.crc32(body, zlib.crc32(path.name.encode())))


def cache_limit() -> int:
    """Return the bytes that a cache may hold."""
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_GIGABYTES)
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 1e9)) >= 0:
            return limit
    raise ConfigError(f"{LIMIT_VARIABLE} is {text!r}. Give a number of gigabytes, or 0 to keep no images.")


def current_image_cache() -> ImageCache | None:
    """Return the cache that this process uses now."""
    return _current


@contextmanager
def caching_images(parent: Path) -> Iterator[None]:
    """Let the datasets and thumbnails that are made within the block keep their images in a folder of `parent`."""
    global _current
    earlier = _current
    limit = cache_limit()
    _current = ImageCache(parent.absolute() / IMAGE_CACHE, limit) if limit else None
    try:
        yield
    finally:
        _current = earlier


@contextmanager
def caching_images_meanwhile(parent: Path) -> Iterator[None]:
    """Cache images in `parent` unless a cache is in use, and remove them once the block has succeeded."""
    if _current:
        yield
        return
    with caching_images(parent):
        yield
    _remove(parent / IMAGE_CACHE)


def _remove(folder: Path) -> None:
    """Remove a cache, but for any file that is not ours. Other ranks do so at the same time."""
    for subfolder in folder.glob("[0-9a-f][0-9a-f]"):
        with suppress(OSError):
            for entry in _images_in(subfolder):
                Path(entry.path).unlink(missing_ok=True)
            subfolder.rmdir()
    with suppress(OSError):
        if is_ours(folder / TAG_NAME, TAG_MARK):
            (folder / TAG_NAME).unlink()
            folder.rmdir()
