"""What all stored formats share: atomic writes, version checks and fingerprints."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from ge2ae.utils.errors import UserError

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Stored = TypeVar("Stored")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a name to write to. The file takes `path`'s place only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno not in OUT_OF_SPACE:
            raise
        raise UserError(f"{path} cannot be written: {error.strerror}. Free some space, and run this again.") from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Remove the partial files that a killed process left. Only the holder of the folder's lock may call this."""
    for partial in folder.glob(f".*.{'[0-9a-f]' * 8}.partial"):
        partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically. What it cannot hold, such as a file name's stray bytes, is escaped."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    """Write strict JSON, without `NaN`, atomically."""
    write_bytes(path, encode_json(content, indent))


def encode_json(content: object, indent: int | None = 2) -> bytes:
    """Return the bytes that `write_json` writes."""
    return f"{json.dumps(content, indent=indent, allow_nan=False)}\n".encode()


def read_json(path: Path, kind: type[Stored], known_version: int, cure: str = "") -> Stored:
    """Read a file that `write_json` wrote.

    Args:
        path: The file.
        kind: The dataclass to return, against whose annotations the content is checked.
        known_version: The newest `format_version` that can be read.
        cure: The end of the message about a damaged file.
    """
    try:
        text = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} is damaged ({error}). {cure}".rstrip()) from error
    return decode_json(text, path, kind, known_version, cure)


def decode_json(text: bytes, path: Path, kind: type[Stored], known_version: int, cure: str = "") -> Stored:
    """Do what `read_json` does with the bytes of a file. `path` only names it in messages."""
    try:
        content = json.loads(text, parse_constant=_refuse_constant)
        check_format_version(path, content.get("format_version"), known_version)
        return msgspec.convert(content, kind)
    except (ValueError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). {cure}".rstrip()) from error


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is no number")


def check_format_version(path: Path, found: object, known: int) -> None:
    """Refuse a file without a format version, or with a newer one than `known`."""
    if type(found) is not int or found < 1:
        raise UserError(f"{path} has no valid format_version, so ge2ae did not write it.")
    if found > known:
        raise UserError(f"{path} has format version {found}; this ge2ae reads up to {known}. Upgrade ge2ae.")


def fingerprint(content: object) -> str:
    """Return a short hash of JSON-like content that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
