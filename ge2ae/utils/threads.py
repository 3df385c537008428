"""A pool of threads that still works in a caller's thread once the script's main thread has ended."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any, TypeVar

from ge2ae.utils.cores import usable_cores

#: As in `ThreadPoolExecutor`, the default has a few threads more than cores, since most wait for files.
EXTRA_THREADS = 4
MAX_THREADS = 32

Result = TypeVar("Result")


class ThreadPool(Executor):
    """Stands for `ThreadPoolExecutor`, which by then takes no more work. Use it in a `with` block."""

    def __init__(self, threads: int | None = None) -> None:
        self._size = threads or min(usable_cores() + EXTRA_THREADS, MAX_THREADS)
        self._threads: list[threading.Thread] = []
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], object]] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._calls.put((future, lambda: function(*args, **kwargs)))
        if len(self._threads) < self._size:
            self._threads.append(threading.Thread(target=self._work, daemon=True))
            self._threads[-1].start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Wait for all calls that have been submitted and not cancelled, whatever the arguments say."""
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        for future, call in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:  # The caller gets it from the future.
                    future.set_exception(error)
