"""Tells whether ge2ae wrote a file, and so may write it again."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ge2ae.utils.errors import UserError, format_list
from ge2ae.utils.storage import write_json

BYTES_SEARCHED = 400


def is_ours(path: Path, *marks: str) -> bool:
    """Tell whether a file has one of `marks` near its start."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(BYTES_SEARCHED)
        return any(mark.encode() in start for mark in marks)
    return False


def check_may_replace(paths: Iterable[Path], marked: Path, *marks: str, writer: str, cure: str) -> None:
    """Refuse to overwrite files that ge2ae did not write.

    Args:
        paths: Files that are written together.
        marked: The one among them that tells for all whether they are ours.
        *marks: What it then has near its start.
        writer: What writes the files, for the message.
        cure: The end of the message.
    """
    if is_ours(marked, *marks):
        return
    taken = [path.name for path in paths if path.exists()]
    if taken:
        raise UserError(
            f"{marked.parent} holds {format_list(taken)} from elsewhere, which {writer} did not write. {cure}"
        )


@contextmanager
def guarding_edits(manifest: Path, *patterns: str, cure: str) -> Iterator[None]:
    """Refuse to start if a file that the block wrote last time has been edited, and list what it writes this time.

    Args:
        manifest: The file with a checksum for each written file, which lies in or below its folder.
        *patterns: Globs that match all that the block may write.
        cure: The end of the message.
    """
    folder = manifest.parent
    checksums: dict[str, str] = {}
    with suppress(OSError, msgspec.DecodeError):
        checksums = msgspec.json.decode(manifest.read_bytes(), type=dict[str, str])
    before = _modification_times(folder, patterns)
    edited = [name for name in before if name in checksums and _checksum(folder / name) != checksums[name]]
    if edited:
        raise UserError(f"In {folder}, edits to {format_list(edited)} would be lost. {cure}")
    write_json(manifest, {})  # Or what a killed process wrote would look edited.
    try:
        yield
    finally:
        after = _modification_times(folder, patterns)
        written = [name for name, time in after.items() if name in checksums or time != before.get(name)]
        write_json(manifest, {name: _checksum(folder / name) for name in written})
        if not after:
            manifest.unlink()


def _modification_times(folder: Path, patterns: Iterable[str]) -> dict[str, int]:
    files = (path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file())
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in files}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
