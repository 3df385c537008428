"""A dataset's repository in the cache of `huggingface_hub`: its commit, its listing and its verified files.

Files lie where that library keeps them, so other programs share them. They are received here, since
`hf_hub_download` checks no hash, and throws away what a stopped process had received.
"""

import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import msgspec
from huggingface_hub import HfApi, RepoFile, constants, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, http_stream_backoff

from ge2ae.data.sources.progress import ByteProgress, format_size
from ge2ae.utils.errors import DataError
from ge2ae.utils.hub import COMMIT, Snapshot, is_outage
from ge2ae.utils.locks import lock
from ge2ae.utils.logging import logger, warn
from ge2ae.utils.storage import write_bytes, write_text
from ge2ae.utils.threads import ThreadPool

DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
THREADS = 8
#: A download is given up after this many attempts in a row that bring no byte.
MAX_ATTEMPTS = 3


class HubFile(msgspec.Struct, array_like=True):
    """A file of the listing. `digest` is its SHA-256 if it is in LFS, and else git's id of it."""

    size: int
    digest: str

    def is_in(self, path: Path) -> bool:
        """Tell whether a file has these very bytes."""
        if _size(path) != self.size:
            return False
        empty = hashlib.sha256() if len(self.digest) == 64 else hashlib.sha1(b"blob %d\0" % self.size)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: empty).hexdigest() == self.digest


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
        known = self._ref.read_text() if self._ref.is_file() else None
        try:
            response = http_backoff(
                "GET",
                f"{constants.ENDPOINT}/api/datasets/{name}/revision/{quote(revision, safe='')}",
                params={"expand": "sha"},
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

    @property
    def listing_path(self) -> Path:
        return self.own_folder / self.commit / "listing.json"

    @cached_property
    def files(self) -> dict[str, HubFile]:
        """All files of the commit, by their paths. The listing is stored, since the cache holds only some."""
        stored = self.listing_path
        with suppress(OSError, msgspec.MsgspecError):
            return msgspec.json.decode(stored.read_bytes(), type=dict[str, HubFile])
        api = HfApi(endpoint=constants.ENDPOINT)
        tree = api.list_repo_tree(self.asked.repository, recursive=True, revision=self.commit, repo_type="dataset")
        entries = [entry for entry in tree if isinstance(entry, RepoFile)]
        files = {each.path: HubFile(each.size, each.lfs.sha256 if each.lfs else each.blob_id) for each in entries}
        for path, file in files.items():
            if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
                raise DataError(f"{self.asked} lists the file {path!r}, which would lie outside its folder.")
            if not DIGEST.fullmatch(file.digest):  # The Hub hides them from those who may not read the files.
                api.auth_check(self.asked.repository, repo_type="dataset")
                raise DataError(f"The listing of {self.asked} has no hash of {path}. See that HF_ENDPOINT is a Hub.")
        with suppress(OSError):
            write_bytes(stored, msgspec.json.encode(files))
        return files

    def path_of(self, path: str) -> Path:
        """Return where the cache keeps a file of the commit."""
        return self._folder / "snapshots" / self.commit / path

    def has(self, path: str) -> bool:
        """Tell whether the cache has a file, in the right size."""
        return _size(self.path_of(path)) == self.files[path].size

    def read(self, path: str) -> bytes:
        """Return the content of a small file."""
        if not self.files[path].is_in(self.path_of(path)):
            with self.locked():
                self._fetch_file(path, lambda count: None)
        return self.path_of(path).read_bytes()

    def missing_bytes(self, paths: Iterable[str]) -> int:
        """Return how much of these files has yet to be received."""
        absent = {self.files[path].digest: self.files[path].size for path in paths if not self.has(path)}
        return sum(
            max(size - max(_size(self._partial(digest)), 0), 0)
            for digest, size in absent.items()
            if _size(self._blob(digest)) != size
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from writing to this repository's cache."""
        path = self.own_folder / "lock"
        with lock(path, wait=False) as is_held:
            if is_held:
                yield
                return
        logger.info(f"Waiting for another process, which is fetching {self.asked.repository}.")
        with lock(path, wait=True):
            yield

    def fetch(self, paths: list[str]) -> None:
        """Verify these files, and download those that the cache lacks or has wrong. Call it while `locked`."""
        total = self.missing_bytes(paths)
        if total:
            logger.info(f"Downloading {format_size(total)} of {self.asked.repository} into {self._folder}.")
            self._check_room(total)
        meter = _Meter(ByteProgress(self.asked.repository, total))
        by_digest: dict[str, list[str]] = {}
        for path in paths:
            by_digest.setdefault(self.files[path].digest, []).append(path)

        def fetch_copies(copies: list[str]) -> None:
            try:
                for path in copies:
                    meter.add(0)
                    self._fetch_file(path, meter.add)
            except _Stopped:
                return
            except Exception:
                meter.is_stopped = True
                raise

        with ThreadPool(THREADS) as pool:
            try:
                list(pool.map(fetch_copies, by_digest.values()))
            finally:
                meter.is_stopped = True

    def _check_room(self, size: int) -> None:
        free = shutil.disk_usage(self.own_folder).free
        if free < size:
            raise DataError(
                f"{self.asked.repository} needs {format_size(size)}, and the disk of {self._folder} has "
                f"{format_size(free)} free. Free some space, or set HF_HOME to a folder with room."
            )

    def _fetch_file(self, path: str, on_bytes: Callable[[int], None]) -> None:
        file, link = self.files[path], self.path_of(path)
        if file.is_in(link):
            return
        blob = self._blob(file.digest)
        if not file.is_in(blob):
            self._download(path, on_bytes).replace(blob)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))

    def _download(self, path: str, on_bytes: Callable[[int], None]) -> Path:
        """Receive a file, and return where it lies once it is verified."""
        file = self.files[path]
        partial = self._partial(file.digest)
        partial.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(2):  # The bytes of an earlier run may be the wrong ones.
            partial.touch()
            failures = 0
            while (before := _size(partial)) < file.size:
                try:
                    self._receive(path, partial, on_bytes)
                    break
                except Exception as error:
                    failures = 0 if _size(partial) > before else failures + 1
                    is_cut = is_outage(error) and not isinstance(error, HfHubHTTPError | OfflineModeIsEnabled)
                    if not is_cut or failures == MAX_ATTEMPTS:
                        raise
                    time.sleep(failures)
            if file.is_in(partial):
                return partial
            partial.unlink()
        raise DataError(
            f"The Hub sent other bytes for {path} of {self.asked.repository} than its listing describes, and they "
            "were thrown away. Try again, without any mirror or proxy between."
        )

    def _receive(self, path: str, partial: Path, on_bytes: Callable[[int], None]) -> None:
        """Append the rest of a file. The client keeps the token from any other host to which it is redirected."""
        url = hf_hub_url(self.asked.repository, path, repo_type="dataset", revision=self.commit)
        start = _size(partial)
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

    def _blob(self, digest: str) -> Path:
        return self._folder / "blobs" / digest

    def _partial(self, digest: str) -> Path:
        return self._folder / "blobs" / f"{digest}.ge2ae.incomplete"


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


def _size(path: Path) -> int:
    """Return a file's size, or -1 if there is none."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return -1
