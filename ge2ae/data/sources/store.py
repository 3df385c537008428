"""The cache of datasets. A dataset is put together beside its folder, and takes that name only once it is whole.

folder = dataset_folder("coco", files)
fetch_files(folder, files)
"""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ge2ae.data.cache import cache_folder
from ge2ae.data.sources.archives import BadArchive, unpack
from ge2ae.data.sources.download import Download, DownloadFailed, is_offline
from ge2ae.data.sources.progress import format_size
from ge2ae.data.sources.remote_file import RemoteFile
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.locks import lock_or_wait
from ge2ae.utils.logging import logger
from ge2ae.utils.storage import OUT_OF_SPACE, fingerprint, write_bytes

__all__ = ["RemoteFile", "data_home", "dataset_folder", "fetch_files", "is_complete", "manual_folder", "missing_bytes"]

DATA_VARIABLE = "GE2AE_DATA"
#: Hidden, so that no layout and no audit sees it.
MARKER = ".ge2ae-complete"
#: In a dataset that is being put together, this has a folder for each file that is done.
PARTS = ".ge2ae-parts"


class _Marker(msgspec.Struct):
    """The keys of the files that a folder was made of, and the names that they gave it at its top."""

    keys: list[str]
    names: list[str]


def data_home() -> Path:
    """Return the folder that `GE2AE_DATA` names, or else `datasets` in the cache."""
    folder = os.environ.get(DATA_VARIABLE) or cache_folder() / "datasets"
    return Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 (a user may have no home)


def dataset_folder(name: str, files: Sequence[RemoteFile]) -> Path:
    """Return where the cache keeps a dataset. Other files get another folder, so a running job keeps its own."""
    return data_home() / f"{name}-{fingerprint([file.key for file in files])[:8]}" / name


def manual_folder(name: str) -> Path:
    """Return where a user puts the files of a dataset that were got by hand. Nothing there is changed or deleted."""
    return data_home() / "manual" / name


def is_complete(folder: Path, files: Sequence[RemoteFile]) -> bool:
    """Tell whether a folder holds just these files, unpacked. It needs no network and no write access."""
    marker = _read_marker(folder)
    return marker is not None and marker.keys == [file.key for file in files] and not _lost_names(folder, marker)


def missing_bytes(folder: Path, files: Sequence[RemoteFile]) -> int | None:
    """Return how much of the files is not yet on this machine, or `None` if a size is unknown. It asks no server."""
    if is_complete(folder, files):
        return 0
    assembly = _Assembly(folder, files)
    sizes = [assembly.download(file).missing_bytes for file in assembly.absent()]
    return None if None in sizes else sum(filter(None, sizes))


def check_obtainable(folder: Path, files: Sequence[RemoteFile]) -> None:
    """Refuse a dataset that lacks files which the user must get, or any file while offline. It asks no server."""
    if not is_complete(folder, files):
        _Assembly(folder, files).check_obtainable()


def fetch_files(folder: Path, files: Sequence[RemoteFile]) -> None:
    """Download and unpack what a folder lacks. Of several processes that ask at once, one does, and the others wait.

    Args:
        folder: What `dataset_folder` gives for these files. After an error it is not there, and the next call resumes.
        files: In the order in which they are unpacked.
    """
    if is_complete(folder, files):
        return
    assembly = _Assembly(folder, files)
    with _explaining_disk_errors(folder):
        assembly.check_obtainable()
        with lock_or_wait(folder.with_name(f".{folder.name}.lock"), f"fetching {folder.name} into {folder.parent}"):
            if not is_complete(folder, files):
                assembly.run()


class _Assembly:
    """The work on one dataset, in a hidden folder beside its own. Each step survives a kill."""

    def __init__(self, folder: Path, files: Sequence[RemoteFile]) -> None:
        self.folder = folder
        self.files = files
        self.manual = manual_folder(folder.name)
        self.work = folder.with_name(f".{folder.name}.{fingerprint([file.key for file in files])[:8]}.partial")
        self.whole = self.work / "whole"
        self.unpacking = self.work / "unpacking"

    def download(self, file: RemoteFile) -> Download:
        return Download(file, self.work / file.key)

    def pending(self) -> list[RemoteFile]:
        """List the files that are not yet unpacked."""
        return [file for file in self.files if not os.path.isdir(self.whole / PARTS / file.key)]  # noqa: PTH112

    def own_copy(self, file: RemoteFile) -> Path | None:
        """Return the user's copy of a file, if there is one."""
        path = self.manual / file.file_name
        return path if _takes_own_copy(file) and os.path.isfile(path) else None  # noqa: PTH113 (it may be unreadable)

    def absent(self) -> list[RemoteFile]:
        """List the files that are still to come, from a server or from the user."""
        wanted = (file for file in self.pending() if not self.own_copy(file))
        return [file for file in wanted if self.download(file).missing_bytes != 0]

    def check_obtainable(self) -> None:
        """Refuse at once what would fail only after other files, or after another process."""
        absent = self.absent()
        if not absent or is_complete(self.folder, self.files):  # Another process may have just finished.
            return
        if by_hand := [file for file in absent if file.url is None]:
            names = ", ".join(file.file_name for file in by_hand)
            steps = "".join(dict.fromkeys(f"{file.manual} " for file in by_hand if file.manual))
            with suppress(OSError):
                self.manual.mkdir(parents=True, exist_ok=True)
            raise DataError(
                f"{self.folder.name} needs files that you must get yourself: {names}. {steps}"
                f"Put them, or links to them, into {self.manual} without unpacking them, and run this again."
            )
        if is_offline():
            raise DataError(
                f"HF_HUB_OFFLINE is set, and the cache {data_home()} lacks {self.folder.name}. Run `ge2ae data get "
                f"{self.folder.name}` without that variable, on a machine that has a network and shares this cache."
            )

    def run(self) -> None:
        """Fetch and unpack one file after the other, and then give the whole its name. It needs the lock."""
        self._clear_place()
        shutil.rmtree(self.unpacking, ignore_errors=True)
        (self.whole / PARTS).mkdir(parents=True, exist_ok=True)
        if size := missing_bytes(self.folder, self.files):
            logger.info(f"Fetching {self.folder.name}: {format_size(size)} to download.")
        for file in self.files:
            if file in self.pending():
                self._check_room()
                self._add(file)
            self.download(file).discard()
            _move_content(self.whole / PARTS / file.key, self.whole)
        marker = _Marker([file.key for file in self.files], _visible_names(self.whole))
        write_bytes(self.whole / MARKER, msgspec.json.encode(marker))
        self.whole.rename(self.folder)
        for leftover in (self.folder / PARTS, self.work):
            shutil.rmtree(leftover, ignore_errors=True)
        logger.info(f"{self.folder.name} is ready in {self.folder}.")

    def _clear_place(self) -> None:
        """Remove a folder that the user has emptied. Any other content may be in use, or be the user's own."""
        if not self.folder.exists():
            return
        marker = _read_marker(self.folder)
        if not _visible_names(self.folder) and (marker or not any(self.folder.iterdir())):
            shutil.rmtree(self.folder)
            return
        lost = marker and _lost_names(self.folder, marker)
        fault = f"has lost {format_list(lost)}" if lost else f"holds other files than those of {self.folder.name}"
        raise DataError(f"{self.folder} {fault}. Delete that folder, and it is fetched again.")

    def _add(self, file: RemoteFile) -> None:
        """Get a file, and unpack it as a part. The user's copy stands in for a download."""
        own = self.own_copy(file)
        path = self._verify_own(file, own) if own else self._download(file)
        target = self.unpacking / file.into
        try:
            target.mkdir(parents=True)
            if file.is_archive:
                logger.info(f"Unpacking {file.file_name}.")
                unpack(path, file, target)
            else:
                shutil.copyfile(path, target / file.file_name)
            self.unpacking.rename(self.whole / PARTS / file.key)
        except BadArchive as error:
            if not file.checksum:  # It may have been damaged on the way.
                self.download(file).discard()
            cure = "Check the dataset's entry in the catalogue" if file.checksum else "Fetch it again, or another copy"
            raise DataError(f"{own or file.url} cannot be unpacked: {error}. {cure}.") from error
        finally:
            shutil.rmtree(self.unpacking, ignore_errors=True)

    def _verify_own(self, file: RemoteFile, path: Path) -> Path:
        logger.info(f"Reading {path} ({format_size(path.stat().st_size)}).")
        if fault := file.find_fault(path):
            raise DataError(f"{path} is not the file that {self.folder.name} needs: it {fault}. Replace it.")
        return path

    def _download(self, file: RemoteFile) -> Path:
        download = self.download(file)
        try:
            download.run(lambda length: self._check_room({file.key: length}))
        except DownloadFailed as error:
            by_hand = f", or get it in another way and put it at {self.manual / file.file_name}"
            cure = f"Run this again later{by_hand if _takes_own_copy(file) else ''}."
            raise DataError(f"{file.url} cannot be downloaded: {error}. {cure}") from error
        return download.path

    def _check_room(self, announced: dict[str, int] | None = None) -> None:
        """Refuse to go on if the disk is sure to fill up. Unpacked, a file is taken to be as large as it was."""
        needed = used = 0
        for file in self.pending():
            own = self.own_copy(file)
            arrived = self.download(file).bytes_on_disk
            size = own.stat().st_size if own else (announced or {}).get(file.key, file.size or arrived)
            needed = max(needed, used + size + (0 if own else size - arrived))  # The archive lies beside its content.
            used += size - arrived
        disk = shutil.disk_usage(self.work)
        if disk.total and needed > disk.free:  # Some network file systems report no size.
            raise DataError(
                f"{self.folder.name} needs {format_size(needed)} more in {self.folder.parent}, where "
                f"{format_size(disk.free)} are free. Free some space, or set {DATA_VARIABLE} to a folder with room."
            )


@contextmanager
def _explaining_disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in OUT_OF_SPACE:
            cure = f"Free some space and run this again to go on, or set {DATA_VARIABLE} to a folder with room"
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            cure = f"Have the cache's owner fetch it, or set {DATA_VARIABLE} to a folder to which you may write"
        else:
            raise
        place = error.filename or folder.parent
        raise DataError(f"{folder.name} cannot be fetched ({place}: {error.strerror}). {cure}.") from error


def _takes_own_copy(file: RemoteFile) -> bool:
    """Tell whether the user may supply a file. Only a checksum shows that a copy is what a URL has."""
    return file.url is None or file.checksum is not None


def _move_content(source: Path, target: Path) -> None:
    """Move all that is in one folder into another, as if it had been unpacked there. A second call does the rest."""
    for path in list(source.iterdir()):
        if path.is_dir() and (target / path.name).is_dir():
            _move_content(path, target / path.name)
        else:
            path.replace(target / path.name)


def _read_marker(folder: Path) -> _Marker | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / MARKER).read_bytes(), type=_Marker)
    return None


def _visible_names(folder: Path) -> list[str]:
    names = (path.name for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(os.fsencode(name).decode(errors="backslashreplace") for name in names)


def _lost_names(folder: Path, marker: _Marker) -> list[str]:
    return sorted(set(marker.names) - set(_visible_names(folder)))
