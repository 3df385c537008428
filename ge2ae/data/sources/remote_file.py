"""One file of a dataset: where it comes from, how it is verified, and where it goes."""

import hashlib
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import msgspec

from ge2ae.data.sources.progress import ByteProgress
from ge2ae.utils.storage import fingerprint

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
CHUNK_BYTES = 1 << 20
SNIFFED_BYTES = 1024
WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<(!doctype html|html|head|body|meta|script)\b", re.I)


class RemoteFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A file to fetch. A zip or tar archive is unpacked, and any other file is kept as it is.

    Attributes:
        url: Where to download it. Without one, the user must put it into the dataset's `manual_folder`.
        md5: Its published MD5.
        sha256: Its published SHA-256.
        size: Its exact length in bytes.
        name: Its name, where there is no URL or the URL does not end in it.
        into: The subfolder of the dataset that takes the file, or the archive's content.
        strip: A top folder of the archive, whose content takes its place.
        unpack: Whether an archive is unpacked.
        nested: Whether each tar in the archive is unpacked too, into a folder of its name, as ImageNet's classes are.
        manual: For a file without a URL, the sentences that tell the user how to get it.
    """

    url: str | None = None
    md5: str | None = None
    sha256: str | None = None
    size: int | None = None
    name: str = ""
    into: str = ""
    strip: str = ""
    unpack: bool = True
    nested: bool = False
    manual: str = ""

    def __post_init__(self) -> None:
        # msgspec reports a ValueError with its place in the table that is being read.
        if self.url is not None and not re.match(r"https?://[^/]", self.url):
            raise ValueError(f"the url {self.url!r} must begin with http:// or https://")
        if self.file_name in ("", ".", "..") or "/" in self.file_name:
            raise ValueError("a file needs a `name` without a folder, or a `url` that ends in one")
        for field, digits in (("md5", 32), ("sha256", 64)):
            value = getattr(self, field)
            if value is not None and not re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", value):
                raise ValueError(f"the {field} of {self.file_name} must have {digits} hexadecimal digits")
        if self.size is not None and self.size < 1:
            raise ValueError(f"the size of {self.file_name} must be its length in bytes")
        if leaves_folder(self.into):
            raise ValueError(f"`into` must be a subfolder of the dataset, and {self.into!r} is none")
        if (self.strip or self.nested) and not self.is_archive:
            raise ValueError(f"`strip` and `nested` are for an archive, and {self.file_name} is not unpacked")

    @property
    def file_name(self) -> str:
        """The `name`, or else the end of the URL's path."""
        return self.name or unquote(urlsplit(self.url or "").path).rpartition("/")[2]

    @property
    def is_archive(self) -> bool:
        """Whether the file is unpacked."""
        return self.unpack and self.file_name.lower().endswith(ARCHIVE_SUFFIXES)

    @property
    def checksum(self) -> str | None:
        """The better of its published checksums."""
        value = self.sha256 or self.md5
        return value and value.lower()

    @property
    def key(self) -> str:
        """A hash of what the file adds to a dataset. With a checksum, it is the same for every mirror.

        Caches are filed under it, so the hashed values must never change.
        """
        content = self.checksum or [self.url, self.file_name, self.size]
        place = [self.strip, self.nested] if self.is_archive else self.file_name
        return fingerprint([content, self.into, place])

    def find_fault(self, path: Path) -> str | None:
        """Say why a file on disk is not this one, in words that follow "it", or return `None` if it passes."""
        size = path.stat().st_size
        with path.open("rb") as stream:
            if self.is_web_page(stream.read(SNIFFED_BYTES)):
                return "is a web page"
        if size == 0:
            return "is empty"
        if self.size not in (None, size):
            return f"has {size:,} bytes in place of {self.size:,}"
        kind = "sha256" if self.sha256 else "md5"
        if self.checksum and (found := _hash_file(path, kind, f"verifying {self.file_name}")) != self.checksum:
            return f"has the {kind} {found} in place of {self.checksum}"
        return None

    def is_web_page(self, start: bytes) -> bool:
        """Tell whether these first bytes are those of a page that came in the file's place."""
        return bool(WEB_PAGE.match(start[:SNIFFED_BYTES])) and not self.file_name.lower().endswith((".html", ".htm"))


def leaves_folder(name: str) -> bool:
    """Tell whether a path is absolute or climbs up."""
    path = PurePosixPath(name)
    return path.is_absolute() or ".." in path.parts


def _hash_file(path: Path, kind: str, label: str) -> str:
    digest = hashlib.new(kind, usedforsecurity=False)  # Or a system in FIPS mode refuses MD5.
    progress = ByteProgress(label, path.stat().st_size)
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK_BYTES):
            digest.update(chunk)
            progress.update(stream.tell())
    return digest.hexdigest()
