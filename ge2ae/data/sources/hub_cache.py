"""A dataset's repository in the cache of `huggingface_hub`: its commit and its verified files.

Files lie where that library keeps them, so other programs share them. They are received here, since
`hf_hub_download` checks no hash, and throws away what a stopped process had received.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import msgspec
from huggingface_hub import constants, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, http_stream_backoff

from ge2ae.data.sources.hub_listing import HubFile, Listing, list_files, read_tree, size_of
from ge2ae.data.sources.progress import ByteProgress, format_size
from ge2ae.utils.errors import DataError
from ge2ae.utils.hub import COMMIT, Snapshot, is_outage
from ge2ae.utils.locks import lock_or_wait
from ge2ae.utils.logging import logger, warn
from ge2ae.utils.storage import fingerprint, write_bytes, write_text
from ge2ae.utils.threads import ThreadPool

THE_HUB = "https://huggingface.co"
#: Every repository of the Hub has this small file.
ATTRIBUTES = ".gitattributes"
THREADS = 8
#: A download is given up after this many attempts in a row that bring no byte.
MAX_ATTEMPTS = 3


class Repository:
    """A dataset's repository at a revision, which is resolved when it is first needed, and then never again.

    Attributes:
        own_folder: Where ge2ae keeps what it adds to the repository's cache.
    """

    def __init__(self, name: str, revision: str) -> None:
        self.asked = Snapshot(name, revision or constants.DEFAULT_REVISION, "dataset")
        self._folder = Path(constants.HF_HUB_CACHE, f"datasets--{name.replace('/', '--')}").expanduser().absolute()
        self.own_folder = self._folder / "ge2ae"
        self._ref = self.own_folder / "refs" / quote(self.asked.revision, safe="").replace(".", "%2E")

    @cached_property
    def commit(self) -> str:
        """The commit of the revision. While the Hub is out of reach, it is the one that was last fetched whole."""
        name, revision = self.asked.repository, self.asked.revision
        if COMMIT.fullmatch(revision):
            return revision
        refs = (self._ref, self._folder / "refs" / revision)  # The second is that of `huggingface_hub`.
        known = next(filter(COMMIT.fullmatch, (ref.read_text(errors="replace") for ref in refs if ref.is_file())), None)
        try:
            response = http_backoff(
                "GET",
                f"{constants.ENDPOINT}/api/datasets/{name}/revision/{quote(revision, safe='')}",
                headers=build_hf_headers(),
                timeout=constants.HF_HUB_ETAG_TIMEOUT,
                retry_on_exceptions=(),
            )
            hf_raise_for_status(response)
        except Exception as error:
            if not (known and is_outage(error)):
                raise
            if not isinstance(error, OfflineModeIsEnabled):
                warn(f"The Hub does not answer, so {self.asked} is the commit that was last fetched, {known}.")
            return known
        with suppress(ValueError, LookupError, TypeError):
            if COMMIT.fullmatch(commit := response.json()["sha"]):
                return str(commit)
        raise DataError(f"{constants.ENDPOINT} names no commit of {self.asked}. See that HF_ENDPOINT is a Hub.")

    def remember_commit(self) -> None:
        """Let the revision stand for this commit when the Hub cannot be asked."""
        is_known = self._ref.is_file() and self._ref.read_text() == self.commit
        if self.asked.revision != self.commit and not is_known:
            with suppress(OSError):
                write_text(self._ref, self.commit)

    @cached_property
    def files(self) -> Listing:
        """All files of the commit, by their paths. The listing is stored, since the cache holds only some."""
        files = self.stored_files()
        if files is None:
            files = list_files(Snapshot(self.asked.repository, self.commit, "dataset"))
            self._store(files)
        return files

    def stored_files(self) -> Listing | None:
        """Return the commit's listing if the cache has one, from ge2ae or from `snapshot_download`."""
        with suppress(OSError, msgspec.MsgspecError):
            return msgspec.json.decode(self._listing_path.read_bytes(), type=Listing)
        return read_tree(self._folder / "trees" / f"{self.commit}.json")

    def path_of(self, path: str) -> Path:
        """Return where the cache keeps a file of the commit."""
        return self._folder / "snapshots" / self.commit / path

    def has(self, path: str) -> bool:
        """Tell whether the cache has a file, in the right size."""
        return size_of(self.path_of(path)) == self.files[path].size

    def read(self, path: str) -> bytes:
        """Return the content of a small file."""
        if not self.files[path].is_in(self.path_of(path)):
            with self.locked():
                self._fetch([path], None)
        return self.path_of(path).read_bytes()

    def missing_bytes(self, paths: Iterable[str]) -> int:
        """Return how much of these files has yet to be received."""
        absent = {(self.files[path].digest, self.files[path].size): path for path in paths if not self.has(path)}
        return sum(
            max(size - max(size_of(self._partial(path)), 0), 0)
            for (_, size), path in absent.items()
            if size_of(self._blob(path)) != size
        )

    def locked(self) -> AbstractContextManager[None]:
        """Keep other processes from writing to this repository's cache."""
        return lock_or_wait(self.own_folder / "lock", f"fetching {self.asked.repository}")

    def fetch(self, paths: list[str]) -> None:
        """Verify these files, and download those that the cache lacks or has wrong. Call it while `locked`."""
        total = self.missing_bytes(paths)
        if total:
            logger.info(f"Downloading {format_size(total)} of {self.asked.repository} into {self._folder}.")
            self._check_room(total)
        self._fetch(paths, total)

    def _fetch(self, paths: list[str], total: int | None) -> None:
        self.files.update(self.stored_files() or {})  # Another process may have replaced made-up ids.
        wrong = self._fetch_once(paths, total)
        if wrong and not self._has_true_ids():
            wrong = self._take_as_received(wrong)
        if wrong:  # The bytes of an earlier run may have been the wrong ones.
            self._discard(wrong)
            wrong = self._fetch_once(wrong, None)
        if wrong:
            self._discard(wrong)
            raise DataError(
                f"The Hub sent other bytes for {wrong[0]} of {self.asked.repository} than its listing describes, and "
                "they were thrown away. Try again, without any mirror or proxy between."
            )

    def _fetch_once(self, paths: list[str], total: int | None) -> list[str]:
        """Fetch files, and return those that came otherwise than listed. They stay partial files."""
        meter = _Meter(ByteProgress(self.asked.repository, total))
        by_digest: dict[str, list[str]] = {}
        for path in paths:
            by_digest.setdefault(self.files[path].digest, []).append(path)

        def fetch_copies(copies: list[str]) -> list[str]:
            try:
                return [path for path in copies if not self._fetch_file(path, meter.add)]
            except _Stopped:
                return []
            except Exception:
                meter.is_stopped = True
                raise

        with ThreadPool(THREADS) as pool:
            try:
                return [path for wrong in pool.map(fetch_copies, by_digest.values()) for path in wrong]
            finally:
                meter.is_stopped = True

    def _has_true_ids(self) -> bool:
        """Tell whether the server's object ids are hashes. One file that matches its id shows it for all."""
        if constants.ENDPOINT == THE_HUB:
            return True
        if ATTRIBUTES in self.files:
            with suppress(HfHubHTTPError):
                self._fetch_once([ATTRIBUTES], None)
        return any(file.kind == "git" and file.is_in(self.path_of(path)) for path, file in self.files.items())

    def _take_as_received(self, paths: list[str]) -> list[str]:
        """Put the hashes of what came in place of made-up ids, and return the files that are wrong all the same."""
        wrong = []
        for path in paths:
            listed, partial = self.files[path], self._partial(path)
            if listed.kind != "git" or size_of(partial) != listed.size:
                wrong.append(path)
                continue
            self.files[path] = HubFile.received(partial)
            partial.replace(self._blob(path))
            self._link(path)
        if len(wrong) < len(paths):
            self._store(self.files)
            warn(f"{constants.ENDPOINT} lists no true hashes for {self.asked.repository}, so only sizes are checked.")
        return wrong

    def _check_room(self, size: int) -> None:
        free = shutil.disk_usage(self.own_folder).free
        if free < size:
            raise DataError(
                f"{self.asked.repository} needs {format_size(size)}, and the disk of {self._folder} has "
                f"{format_size(free)} free. Free some space, or set HF_HOME to a folder with room."
            )

    def _fetch_file(self, path: str, on_bytes: Callable[[int], None]) -> bool:
        """Put a file into the cache, and tell whether it is as listed."""
        on_bytes(0)
        file = self.files[path]
        if file.is_in(self.path_of(path)):
            return True
        if not file.is_in(self._blob(path)):
            partial = self._download(path, on_bytes)
            if not file.is_in(partial):
                return False
            partial.replace(self._blob(path))
        self._link(path)
        return True

    def _download(self, path: str, on_bytes: Callable[[int], None]) -> Path:
        """Receive a file, also over a connection that is cut, and return where it lies."""
        partial = self._partial(path)
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        failures = 0
        while (before := size_of(partial)) < max(self.files[path].size, 1):  # A listed 0 may be made up.
            try:
                self._receive(path, partial, on_bytes)
                break
            except Exception as error:
                failures = 0 if size_of(partial) > before else failures + 1
                is_cut = is_outage(error) and not isinstance(error, HfHubHTTPError | OfflineModeIsEnabled)
                if not is_cut or failures == MAX_ATTEMPTS:
                    raise
                time.sleep(failures)
        return partial

    def _receive(self, path: str, partial: Path, on_bytes: Callable[[int], None]) -> None:
        """Append the rest of a file. The client keeps the token from any other host to which it is redirected."""
        url = hf_hub_url(self.asked.repository, path, repo_type="dataset", revision=self.commit)
        start = size_of(partial)
        headers = build_hf_headers() | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        request = {"headers": headers, "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT, "retry_on_exceptions": ()}
        with http_stream_backoff("GET", url, **request) as response:  # type: ignore[arg-type]
            hf_raise_for_status(response)
            skipped = 0 if response.status_code == 206 else start  # A server may ignore the range.
            with partial.open("ab") as target:
                for chunk in response.iter_bytes():
                    on_bytes(target.write(chunk[skipped:]))
                    skipped = max(skipped - len(chunk), 0)
                    if target.tell() > self.files[path].size:
                        return

    def _link(self, path: str) -> None:
        link = self.path_of(path)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(self._blob(path), link.parent))

    def _discard(self, paths: list[str]) -> None:
        for path in paths:
            self._partial(path).unlink()

    def _store(self, files: Listing) -> None:
        with suppress(OSError):
            write_bytes(self._listing_path, msgspec.json.encode(files))

    @property
    def _listing_path(self) -> Path:
        return self.own_folder / self.commit / "listing.json"

    def _blob(self, path: str) -> Path:
        return self._folder / "blobs" / self.files[path].digest

    def _partial(self, path: str) -> Path:
        """Return where a file is received. Its id alone, which may be made up, does not tell it from others."""
        return self._folder / "blobs" / f"{fingerprint([self.commit, path])}.ge2ae.incomplete"


class _Stopped(Exception):
    """Another thread's download has failed, or the user has interrupted."""


class _Meter:
    """Shows the progress of several threads, and stops them."""

    def __init__(self, progress: ByteProgress) -> None:
        self.is_stopped = False
        self._progress = progress
        self._received = 0
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        if self.is_stopped:
            raise _Stopped
        with self._lock:
            self._received += count
            self._progress.update(self._received)
