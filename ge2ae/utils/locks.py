"""Locks that end with their process, however it dies."""

import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ge2ae.utils.logging import logger, warn

#: Held by a thread that changes what the whole process shares, such as its random state or mmengine's default scope.
PROCESS_STATE = threading.RLock()

#: By process and file. A file's lock belongs to its process, so it does not keep out another thread.
_thread_locks: dict[tuple[int, Path], "threading.RLock"] = {}


@contextmanager
def lock(path: Path, wait: bool) -> Iterator[bool]:
    """Lock a file for the block, and yield whether this thread has the lock. Without `wait`, it may not."""
    among_threads = _thread_locks.setdefault((os.getpid(), path.resolve()), threading.RLock())
    if not among_threads.acquire(blocking=wait):
        yield False
        return
    try:
        with _lock_among_processes(path, wait) as held:
            yield held
    finally:
        among_threads.release()


@contextmanager
def lock_or_wait(path: Path, activity: str) -> Iterator[None]:
    """Lock a file for the block. If another process has the lock, say that it is busy with `activity`, and wait."""
    with lock(path, wait=False) as held:
        if held:
            yield
            return
    logger.info(f"Waiting for another process, which is {activity}.")
    with lock(path, wait=True):
        yield


@contextmanager
def shared_lock(path: Path) -> Iterator[None]:
    """Keep other processes from taking `lock` on a file during the block. Any number of them may hold this one."""
    with _lock_among_processes(path, wait=False, kind=fcntl.LOCK_SH) as held:
        if held:
            yield
            return
    logger.info(f"Waiting for another process, which has {path.parent} to itself.")
    with _lock_among_processes(path, wait=True, kind=fcntl.LOCK_SH):
        yield


@contextmanager
def _lock_among_processes(path: Path, wait: bool, kind: int = fcntl.LOCK_EX) -> Iterator[bool]:
    # Unlike `flock`, `lockf` works on NFS and passes to no forked worker.
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        held = True
        try:
            fcntl.lockf(file, kind | (0 if wait else fcntl.LOCK_NB))
        except (BlockingIOError, PermissionError):
            held = False
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS):
                raise
            warn(f"The file system of {path.parent} has no locks. See that no second process works there.")
        yield held
