"""Unpacks zip and tar archives into plain files and folders, all inside one folder, with the umask's permissions."""

import bz2
import errno
import gzip
import lzma
import os
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from ge2ae.data.sources.progress import ByteProgress
from ge2ae.data.sources.remote_file import CHUNK_BYTES, RemoteFile, leaves_folder

DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
#: zipfile raises a RuntimeError for a password or an unknown compression, and a ValueError for a wrong offset.
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
#: Not the disk's faults: gzip and bz2 report damage with no number, and the rest come of bad offsets and names.
DAMAGE_NUMBERS = (None, errno.EINVAL, errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)


class BadArchive(Exception):
    """An archive is damaged, or holds what may not be unpacked. The message is the reason alone."""


def unpack(archive: Path, file: RemoteFile, folder: Path) -> None:
    """Unpack an archive into a new folder, as `file` says. After an error, the caller must discard that folder."""
    try:
        with archive.open("rb") as stream:
            progress = ByteProgress(f"unpacking {file.file_name}", archive.stat().st_size)
            writer = _Writer(folder, lambda: progress.update(stream.tell()), file.strip, file.nested)
            if stream.peek().startswith((b"PK\3\4", b"PK\5\6")):
                _read_zip(stream, writer)
            else:
                _read_tar(stream, writer, check_tail=not file.checksum)
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in DAMAGE_NUMBERS:
            raise
        raise BadArchive(" ".join(str(error).split()).rstrip(".") or "it is cut short") from error


class _Writer:
    """Writes an archive's members. It makes no symbolic link, so a name alone tells where its file ends up."""

    def __init__(self, folder: Path, report: Callable[[], None], strip: str = "", nested: bool = False) -> None:
        self.folder = folder
        self.report = report
        self.strip = PurePosixPath(strip)
        self.nested = nested
        self.has_content = False
        self.links: dict[str, str] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def add_folder(self, name: str) -> None:
        self._path(name).mkdir(parents=True, exist_ok=True)

    def add_file(self, name: str, content: Any) -> None:
        path = self._path(name)
        self.has_content |= PurePosixPath(name).is_relative_to(self.strip)
        if self.nested and path.suffix == ".tar" and not path.name.startswith("."):
            _read_tar(content, _Writer(path.with_suffix(""), self.report))
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as written:
            while chunk := content.read(CHUNK_BYTES):
                written.write(chunk)
                self.report()

    def add_link(self, name: str, target: str, is_symbolic: bool) -> None:
        start = posixpath.dirname(name) if is_symbolic else ""
        self.links[name] = posixpath.normpath(posixpath.join(start, target))

    def finish(self) -> None:
        """Copy what the links point to, which may have come after them."""
        for name, target in self.links.items():
            if leaves_folder(target) or not self._path(target).is_file():
                raise BadArchive(f"{name!r} is a link to {target!r}, which is no file of the archive")
            with self._path(target).open("rb") as content:
                if self._path(name) != self._path(target):
                    self.add_file(name, content)
        if not self.has_content:
            raise BadArchive(f"it has no file in the folder {self.strip}" if self.strip.parts else "it has no file")

    def _path(self, name: str) -> Path:
        if leaves_folder(name):
            raise BadArchive(f"{name!r} would lie outside the dataset's folder")
        path = PurePosixPath(name)
        return self.folder / (path.relative_to(self.strip) if path.is_relative_to(self.strip) else path)


class _StrictHeader(tarfile.TarInfo):
    """Refuses a missing or damaged header, which tarfile would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise BadArchive(f"it is cut short, damaged or no archive: {error}") from error


def _read_tar(stream: BufferedReader, writer: _Writer, check_tail: bool = False) -> None:
    """Unpack a tar in one pass. Some have junk after their end, so `check_tail` is for one without a checksum."""
    start = stream.peek(8)
    content = next((opener(stream) for magic, opener in DECOMPRESSORS.items() if start.startswith(magic)), stream)
    with tarfile.open(fileobj=content, mode="r|", tarinfo=_StrictHeader) as archive:
        for member in archive:
            if hasattr(tarfile, "data_filter"):  # Since Python 3.11.4.
                tarfile.data_filter(member, str(writer.folder))
            if member.isdir():
                writer.add_folder(member.name)
            elif member.isfile():
                writer.add_file(member.name, archive.extractfile(member))
            elif member.issym() or member.islnk():
                writer.add_link(member.name, member.linkname, member.issym())
            else:
                raise BadArchive(f"{member.name!r} is a special file")
        # A compressed stream is checked only at its end. And a block of zeros amid the members looks like the end.
        while check_tail and (rest := archive.fileobj.read(CHUNK_BYTES)):
            if rest.strip(b"\0"):
                raise BadArchive("it goes on after its end mark")
    writer.finish()


def _read_zip(stream: BufferedReader, writer: _Writer) -> None:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if b"PK\1\2" in member.comment:  # A wrong length of the comment has swallowed the next members.
                raise BadArchive("its list of files is damaged")
            if member.is_dir():
                writer.add_folder(member.filename)
                continue
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    writer.add_link(member.filename, os.fsdecode(content.read(CHUNK_BYTES)), is_symbolic=True)
                else:
                    writer.add_file(member.filename, content)
    writer.finish()
