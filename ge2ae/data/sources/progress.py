"""Sizes in words, and the progress of a job that is counted in bytes."""

from ge2ae.utils.logging import Progress, logger


def format_size(size: float) -> str:
    """Write a number of bytes in decimal units, such as `19.3 GB`."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"


class ByteProgress(Progress):
    """Progress in bytes, with the rate. It speaks on any rank, since whichever comes first fetches for all."""

    def show_line(self, line: str) -> None:
        logger.info(line)

    def amount(self) -> str:
        return format_size(self.done) + (f"/{format_size(self.total)}" if self.total else "")

    def further_figures(self) -> str:
        spent = self.updated - self.started
        return f"{format_size((self.done - self.done_at_start) / spent)}/s" if spent else ""
