"""Downloads one file over HTTP. It resumes, retries and verifies, and never joins two versions of a file."""

import gzip
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ge2ae.data.sources.progress import ByteProgress, format_size
from ge2ae.data.sources.remote_file import SNIFFED_BYTES, RemoteFile
from ge2ae.utils.logging import logger
from ge2ae.utils.storage import atomic_path, write_bytes
from ge2ae.utils.version import VERSION

if TYPE_CHECKING:
    import httpx2

TIMEOUT_SECONDS = 30.0
#: The seconds before each retry. An attempt that gets further than any before it starts them anew.
PAUSES: tuple[float, ...] = (1, 2, 4, 8)
LONGEST_PAUSE = 60
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class DownloadFailed(Exception):
    """A file cannot be had. The message is the reason alone."""


class _Interrupted(DownloadFailed):
    """An attempt has failed in a way that the next may not. `pause` is how long the server asks us to wait."""

    def __init__(self, reason: str, pause: float = 0) -> None:
        super().__init__(reason)
        self.pause = pause


class _Version(msgspec.Struct):
    """What the server has said of the bytes on disk. `validator` is an ETag or a date, as If-Range takes them."""

    url: str | None = None
    validator: str | None = None
    length: int | None = None
    is_gzipped: bool = False


class Download:
    """The download of one file to `path`, which may have begun in an earlier process."""

    def __init__(self, file: RemoteFile, path: Path) -> None:
        self.file = file
        self.path = path
        self._version_path = path.with_name(f"{path.name}.json")
        self._version = _Version()
        #: Whether all the bytes came in one answer, so that a second try would bring the same.
        self._is_fresh = False
        with suppress(OSError, msgspec.DecodeError):
            self._version = msgspec.json.decode(self._version_path.read_bytes(), type=_Version)

    @property
    def bytes_on_disk(self) -> int:
        """How much has arrived."""
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    @property
    def missing_bytes(self) -> int | None:
        """How much is still to come, if that is known."""
        length = self._version.length or self.file.size
        return None if length is None else length - self._usable_bytes()

    def run(self, check_room: Callable[[int], None]) -> None:
        """Complete and verify the file, or raise `DownloadFailed`. `check_room` gets the length that is announced."""
        for is_last_try in (False, True):
            if self.missing_bytes != 0:
                self._transfer(check_room)
            fault = self._undo_encoding() or self.file.find_fault(self.path)
            if fault is None:
                return
            self.discard()
            if self._is_fresh or is_last_try:
                raise DownloadFailed(f"what came {fault}, so it has changed at its source or was damaged on the way")
            logger.info(f"The download of {self.file.file_name} {fault}. It starts over.")

    def discard(self) -> None:
        """Delete what has arrived."""
        self.path.unlink(missing_ok=True)
        self._version_path.unlink(missing_ok=True)
        self._version = _Version()

    def _usable_bytes(self) -> int:
        """Return the bytes to go on from. Only a validator or a checksum can tell that the rest belongs to them."""
        size, version = self.bytes_on_disk, self._version
        length = version.length or self.file.size
        if size == length:
            return size
        is_safe = version.url == self.file.url and (version.validator or self.file.checksum)
        return size if is_safe and (length is None or size < length) else 0

    def _transfer(self, check_room: Callable[[int], None]) -> None:
        import httpx2  # Here, since listing the catalogue should not wait for it.

        if is_offline():
            raise DownloadFailed("HF_HUB_OFFLINE is set")
        headers = {"User-Agent": f"ge2ae/{VERSION}", "Accept-Encoding": "identity"}
        try:
            client = httpx2.Client(headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True)
        except (ImportError, ValueError, OSError, httpx2.InvalidURL) as error:
            raise DownloadFailed(f"the settings for proxies or certificates are unusable ({error})") from error
        pauses = iter(PAUSES)
        furthest = self.bytes_on_disk
        with client:
            while True:
                try:
                    return self._attempt(client, check_room)
                except _Interrupted as failure:
                    if self._usable_bytes() > furthest:
                        pauses = iter(PAUSES)
                        furthest = self._usable_bytes()
                    pause = next(pauses, None)
                    if pause is None:
                        raise
                    pause = max(pause, min(failure.pause, LONGEST_PAUSE))
                    logger.info(f"  {self.file.file_name}: {failure}. Trying again in {pause:g} s.")
                    time.sleep(pause)

    def _attempt(self, client: "httpx2.Client", check_room: Callable[[int], None]) -> None:
        import httpx2

        start = self._usable_bytes()
        headers = {"Range": f"bytes={start}-"} if start else {}
        if start and self._version.validator:
            headers["If-Range"] = self._version.validator
        try:
            with client.stream("GET", str(self.file.url), headers=headers) as response:
                self._receive(response, start, check_room)
        except (httpx2.TooManyRedirects, httpx2.UnsupportedProtocol, httpx2.InvalidURL) as error:
            raise DownloadFailed(f"its address leads nowhere ({str(error).rstrip('.')})") from error
        except httpx2.RequestError as error:
            if self.missing_bytes != 0:
                raise _Interrupted(f"the connection failed ({str(error) or type(error).__name__})") from error

    def _receive(self, response: "httpx2.Response", start: int, check_room: Callable[[int], None]) -> None:
        chunks = response.iter_raw()  # Decoding would unzip a .gz file that is labelled with Content-Encoding.
        status = response.status_code
        if status == 200:
            chunks = self._start_over(response, chunks)
            start = 0
        elif status not in (206, 416) or not start:
            raise _refusal(response)
        elif status == 416 or not self._continues(response, start):
            self.discard()
            raise _Interrupted("the file has changed on the server")
        length = self._version.length
        if length:
            check_room(length)
        size = format_size(length) if length else "size unknown"
        resumed = f", after the {format_size(start)} that are here" if start else ""
        logger.info(f"Downloading {self.file.url} ({size}){resumed}.")
        self._is_fresh = not start
        progress = ByteProgress(self.file.file_name, length, start)
        with self.path.open("ab") as stream:
            for chunk in chunks:
                stream.write(chunk)
                progress.update(stream.tell())
                if length and stream.tell() > length:
                    break
        if self.bytes_on_disk < (length or 0):  # Without Content-Length, a cut connection looks like the end.
            raise _Interrupted(f"the connection ended after {self.bytes_on_disk:,} of {length:,} bytes")
        self._save(msgspec.structs.replace(self._version, length=self.bytes_on_disk))

    def _start_over(self, response: "httpx2.Response", chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Drop what is on disk for this answer, unless it is plainly not the file. Return all of its chunks."""
        start = b""
        while len(start) < SNIFFED_BYTES and (chunk := next(chunks, None)) is not None:
            start += chunk
        if self.file.is_web_page(start):
            title = re.search(r"<title[^>]*>([^<]+)", start.decode(errors="replace"), re.IGNORECASE)
            named = f" ({' '.join(title[1].split())[:80]!r})" if title else ""
            raise DownloadFailed(f"a web page{named} came in its place, as for a login, a quota or a moved file")
        encoding = response.headers.get("Content-Encoding", "").lower()
        if encoding in ("br", "deflate", "zstd"):
            raise DownloadFailed(f"the server sends it in the encoding {encoding}, which was not asked for")
        is_gzipped = encoding in ("gzip", "x-gzip")
        expected = None if is_gzipped else self.file.size
        length = int(response.headers.get("Content-Length", 0)) or expected
        if expected not in (None, length):
            raise DownloadFailed(f"the server has {length:,} bytes in place of {expected:,}, so it is another file")
        has_end = length or is_gzipped or "chunked" in response.headers.get("Transfer-Encoding", "").lower()
        if not (has_end or self.file.checksum or self.file.is_archive):
            raise DownloadFailed("nothing would show a cut connection, so its entry needs its size or a checksum")
        self.discard()
        self._save(_Version(self.file.url, _validator(response), length, is_gzipped))
        return chain([start], chunks)

    def _continues(self, response: "httpx2.Response", start: int) -> bool:
        """Tell whether a partial answer is the rest of what is on disk. Some servers heed Range and not If-Range."""
        found = CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if not found or int(found[1]) != start or self._version.length not in (None, int(found[2])):
            return False
        self._version.length = int(found[2])
        names = (response.headers.get("ETag"), response.headers.get("Last-Modified"))
        return bool(self.file.checksum) or self._version.validator in names

    def _undo_encoding(self) -> str | None:
        """Unzip what the server has zipped for the way, and return the fault if that fails."""
        if not self._version.is_gzipped:
            return None
        try:
            with gzip.open(self.path) as content:
                if self.file.file_name.lower().endswith((".gz", ".tgz")) and content.peek(2)[:2] != b"\x1f\x8b":
                    return None  # The label only describes the file itself.
                with atomic_path(self.path) as partial, partial.open("wb") as plain:
                    shutil.copyfileobj(content, plain)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            return f"cannot be unzipped ({error})"
        self._save(_Version(length=self.bytes_on_disk))
        return None

    def _save(self, version: _Version) -> None:
        write_bytes(self._version_path, msgspec.json.encode(version))
        self._version = version


def is_offline() -> bool:
    """Tell whether `HF_HUB_OFFLINE` forbids the network, as the Hub's library reads it."""
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def _validator(response: "httpx2.Response") -> str | None:
    """Return what tells this version of a file from any other. A weak ETag does not, nor a date that is this second."""
    etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
    if etag and etag.isascii() and not etag.startswith("W/"):
        return etag
    return modified if modified != response.headers.get("Date") else None


def _refusal(response: "httpx2.Response") -> DownloadFailed:
    reason = f"the server answered {response.status_code} {response.reason_phrase}".rstrip()
    if response.status_code not in PASSING_STATUSES:
        return DownloadFailed(reason)
    pause = response.headers.get("Retry-After", "")
    return _Interrupted(reason, int(pause) if pause.isdecimal() else 0)
