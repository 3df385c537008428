"""Sizes in words, and the progress of a job that is counted in bytes."""

import time
from datetime import timedelta

from ge2ae.utils import logging


def format_size(size: float) -> str:
    """Write a number of bytes in decimal units, such as `19.3 GB`."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"


class ByteProgress:
    """Logs a line every few seconds. It speaks on any rank, since whichever comes first fetches for all.

    Args:
        label: What is counted.
        total: The bytes at the end, if they are known.
        done: The bytes at the start, as after resuming.
    """

    def __init__(self, label: str, total: int | None, done: int = 0) -> None:
        self.label = label
        self.total = total
        self.done_at_start = done
        self.started = self.reported = time.monotonic()

    def update(self, done: int) -> None:
        """Log the bytes, the rate and the time left, if a line is due."""
        now = time.monotonic()
        if now - self.reported < logging.SECONDS_BETWEEN_LINES or done <= self.done_at_start:
            return
        self.reported = now
        spent = now - self.started
        rate = (done - self.done_at_start) / spent
        amount = format_size(done)
        times = f"{timedelta(seconds=round(spent))} spent"
        if self.total:
            amount += f"/{format_size(self.total)}"
            times += f", {timedelta(seconds=round(max(self.total - done, 0) / rate))} left"
        logging.logger.info(f"  {self.label} {amount}  {times}  {format_size(rate)}/s")
