"""The files of a commit of the Hub, with the sizes and hashes against which they are verified."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from huggingface_hub import HfApi, RepoFile, constants

from ge2ae.utils.errors import DataError
from ge2ae.utils.hub import Snapshot

HASH = re.compile(r"(?!(.)\1*$)(?:[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64})")
NO_HASH = "unknown"
#: The Hub fills hashes with this for those who may not read the files.
HIDDEN = "*"


class HubFile(msgspec.Struct, array_like=True):
    """A file of the listing.

    Attributes:
        size: Its length in bytes.
        digest: What the cache calls its content.
        kind: `lfs` for a SHA-256 of LFS. `git` for an object id, which on the Hub is git's hash, and on a mirror may
            be another hash or made up. `received` for the hash of what came in place of a made-up id.
    """

    size: int
    digest: str
    kind: Literal["lfs", "git", "received"]

    @classmethod
    def received(cls, path: Path) -> "HubFile":
        """Describe a file by its own bytes."""
        return cls(path.stat().st_size, _hash(path, "sha256"), "received")

    def is_in(self, path: Path) -> bool:
        """Tell whether a file has these very bytes."""
        if size_of(path) != self.size:
            return False
        hashes = {32: [("md5", b"")], 40: [("sha1", b"blob %d\0" % self.size), ("sha1", b"")], 64: [("sha256", b"")]}
        return any(_hash(path, *each) == self.digest for each in hashes.get(len(self.digest), []))


Listing = dict[str, HubFile]


class _TreeEntry(msgspec.Struct):
    size: int
    blob_id: str | None
    lfs_sha256: str | None = None


class _Tree(msgspec.Struct):
    """A listing as `snapshot_download` keeps it."""

    format_version: Literal[1]
    files: dict[str, _TreeEntry]


def list_files(commit: Snapshot) -> Listing:
    """Ask the Hub for the files of a commit."""
    api = HfApi(endpoint=constants.ENDPOINT)
    tree = api.list_repo_tree(commit.repository, recursive=True, revision=commit.revision, repo_type="dataset")
    files = (each for each in tree if isinstance(each, RepoFile))
    entries = {each.path: _TreeEntry(each.size, each.blob_id, each.lfs.sha256 if each.lfs else None) for each in files}
    if _hides_hashes(entries):
        api.auth_check(commit.repository, repo_type="dataset")
    return _listing(commit.repository, entries)


def read_tree(path: Path) -> Listing | None:
    """Return the listing that `snapshot_download` has left in the cache, if there is a usable one."""
    with suppress(OSError, msgspec.MsgspecError):
        entries = msgspec.json.decode(path.read_bytes(), type=_Tree).files
        return None if _hides_hashes(entries) else _listing(path, entries)
    return None


def size_of(path: Path) -> int:
    """Return a file's size, or -1 if there is none."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return -1


def _hides_hashes(entries: dict[str, _TreeEntry]) -> bool:
    return any(HIDDEN in (each.lfs_sha256 or "") for each in entries.values())


def _listing(where: object, entries: dict[str, _TreeEntry]) -> Listing:
    files = {}
    for path, entry in entries.items():
        if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
            raise DataError(f"{where} lists the file {path!r}, which would lie outside its folder.")
        digest = str(entry.lfs_sha256 or entry.blob_id)
        if HASH.fullmatch(digest):
            files[path] = HubFile(entry.size, digest, "lfs" if entry.lfs_sha256 else "git")
        else:
            files[path] = HubFile(entry.size, NO_HASH, "git")
    return files


def _hash(path: Path, algorithm: str, start: bytes = b"") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, start, usedforsecurity=False)).hexdigest()
