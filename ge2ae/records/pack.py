"""A pack: the records and outcomes of many runs in one ZIP file. `docs/reference/formats.md` specifies it."""

import io
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ge2ae.records.job import ResultKey, SuitePlace
from ge2ae.records.outcomes import Outcomes, read_joined_outcomes
from ge2ae.records.result import OUTCOMES_NAME, RECORD_NAME, Record, decode_record, encode_record
from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import atomic_path, decode_json, encode_json

FORMAT_VERSION = 1
SUFFIX = ".zip"
#: The first member.
INDEX_NAME = "ge2ae-pack.json"
#: Where a ZIP file holds the name of its first member.
FIRST_NAME_OFFSET = 30
MAX_JSON_BYTES = 2**26
#: It holds for one run's outcomes both as they are stored and as arrays.
MAX_OUTCOMES_BYTES = 2**30
#: What `zipfile` raises for a damaged file.
ZIP_ERRORS = (zipfile.BadZipFile, OSError, EOFError, ValueError, KeyError, RuntimeError)
CURE = "Ask for the pack again."


@dataclass(frozen=True)
class PackedRun:
    """What a pack says of a run, beside its record."""

    #: The name of its row on the board that was packed. Empty for a pre-training.
    row: str
    #: The digest of its data, which an older record lacks.
    digest: str | None = None
    #: Its place in the versioned suite that asked for it.
    suite: SuitePlace | None = None


@dataclass(frozen=True)
class PackedGap:
    """A run that was asked for, and has no result."""

    row: str
    cell: ResultKey
    status: Literal["failed", "missing"]


@dataclass(frozen=True)
class PackIndex:
    """The contents of a pack."""

    #: By the name of the run's folder in the pack.
    runs: dict[Annotated[str, Meta(pattern=r"^[\w-]{1,200}$")], PackedRun]
    gaps: list[PackedGap]


class Pack:
    """An open pack. Each member is read when it is asked for, and nothing is unpacked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._archive = zipfile.ZipFile(path)
        except ZIP_ERRORS as error:
            raise UserError(f"{path} is no pack of records, or is damaged ({error}).") from error
        self._members = set(self._archive.namelist())
        # In a pack that is cut short, `zipfile` may find the end of some outcomes, which are a ZIP file too.
        if INDEX_NAME not in self._members and not is_pack(path):
            raise UserError(f"{path} is no pack of records. If it holds the folders of runs, unpack it.")
        self.index = decode_json(self._read(INDEX_NAME, MAX_JSON_BYTES), path, PackIndex, FORMAT_VERSION, CURE)

    def files(self, run: str) -> list[str]:
        """Return the names of the files that it has of a run."""
        return [name for name in (RECORD_NAME, OUTCOMES_NAME) if f"{run}/{name}" in self._members]

    def record(self, run: str) -> Record:
        """Read and validate a run's record."""
        member = f"{run}/{RECORD_NAME}"
        return decode_record(self._read(member, MAX_JSON_BYTES), self.path / member, CURE)

    def outcomes_file(self, run: str) -> bytes:
        """Return a run's `outcomes.npz` as it is stored."""
        return self._read(f"{run}/{OUTCOMES_NAME}", MAX_OUTCOMES_BYTES)

    def outcomes(self, run: str) -> Outcomes:
        """Read and validate a run's outcomes."""
        content = io.BytesIO(self.outcomes_file(run))
        return read_joined_outcomes(self.path / run / OUTCOMES_NAME, content, MAX_OUTCOMES_BYTES)

    def _read(self, member: str, limit: int) -> bytes:
        try:
            info = self._archive.getinfo(member)
            if info.compress_type != zipfile.ZIP_STORED:  # So no pack holds more than its own size.
                raise ValueError("it is compressed, so another program has written it")
            if info.file_size > limit:
                raise ValueError(f"it has more than {limit:,} bytes")
            return self._archive.read(info)
        except ZIP_ERRORS as error:
            raise UserError(f"{self.path / member} is damaged ({error}). {CURE}") from error


def is_pack(path: Path) -> bool:
    """Tell by its first bytes whether a file is a pack, whole or not. To list a dataset's archive would be slow."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(FIRST_NAME_OFFSET)
        return file.read(len(INDEX_NAME)) == INDEX_NAME.encode()
    return False


def write_pack(path: Path, index: PackIndex, runs: Iterable[tuple[Record, bytes | None]]) -> None:
    """Write a pack whose bytes depend on nothing but its contents.

    Args:
        path: The file.
        index: Its contents.
        runs: The record and the `outcomes.npz` of each run, in the order of `index.runs`.
    """
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        _add(archive, INDEX_NAME, encode_json({"format_version": FORMAT_VERSION, **asdict(index)}))
        for name, (record, outcomes) in zip(index.runs, runs, strict=True):
            _add(archive, f"{name}/{RECORD_NAME}", encode_record(record))
            if outcomes is not None:
                _add(archive, f"{name}/{OUTCOMES_NAME}", outcomes)


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    info = zipfile.ZipInfo(name)  # It is dated 1980, and not compressed.
    info.create_system = 3  # Unix, on any system.
    info.external_attr = 0o100644 << 16
    archive.writestr(info, content)
