"""Messages above progress bars on a terminal, drawn with rich."""

import logging
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ge2ae.utils.screens import WRITING, Bar, LiveScreen, printable, wrap

ERASE_LINE = "\r\x1b[2K"
GAP = 2
#: The columns that stay free, so that the echo of Ctrl-C does not push a bar onto a second line.
MARGIN = 3
BAR_WIDTHS = range(10, 25)
STYLES = {logging.DEBUG: "dim", logging.WARNING: "yellow", logging.ERROR: "red"}


def console_on(stream: TextIO) -> Console:
    """Return a console for a terminal, on which a text is never read as markup."""
    console = Console(file=stream, force_jupyter=False, markup=False, emoji=False, highlight=False)
    if console.is_dumb_terminal:
        console.size = shutil.get_terminal_size()  # rich would take any such window for 80 by 25.
    return console


class TerminalScreen(LiveScreen):
    """Keeps the bars under the messages, and leaves none behind."""

    def __init__(self) -> None:
        super().__init__()
        self._console = console_on(sys.stderr)
        self._live: Live | None = None

    def show(self, text: str, level: int) -> None:
        text = printable(text, self._console.encoding)
        if level in (logging.INFO, logging.WARNING):
            text = wrap(text, self._console.width)
        with WRITING, suppress(OSError):
            self.refresh()
            if self.is_forked or self._live is None:
                self._console.file.write(ERASE_LINE)  # The bar of the parent or of the first rank may be there.
            if self.is_forked:
                print(text, file=self._console.file, flush=True)
                return
            styled = Text(text, style=STYLES.get(level, ""))
            styled.highlight_words(["Caution:"], STYLES[logging.WARNING])
            self._console.print(styled, soft_wrap=True)

    def draw(self, bars: Sequence[Bar]) -> None:
        if not bars:
            if self._live:
                self._live.stop()
            self._live = None
            return
        if self._live is None:
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
            self._console.show_cursor()  # A process that is killed or suspended could not bring it back.
        self._live.update(self._rows(bars), refresh=True)

    def _rows(self, bars: Sequence[Bar]) -> Group:
        """Set the bars in one line each. The counts and times get their room first, and the figures last."""
        width = self._console.width - MARGIN
        labels = [" " * GAP * bool(bar.heading) + bar.label for bar in bars]
        amount_width = max(len(bar.amount) for bar in bars)
        time_width = max(len(bar.time) for bar in bars)
        room = width - amount_width - time_width - 3 * GAP
        label_width = max(min(max(map(cell_len, labels)), room - BAR_WIDTHS[0]), 1)
        bar_width = max(min(room - label_width, BAR_WIDTHS[-1]), 1)

        rows: list[RenderableType] = []
        for label, bar in zip(labels, bars, strict=True):
            if bar.heading:
                rows.append(self._cut(bar.heading, width))
            filled = ProgressBar(total=1, completed=bar.share or 0, width=bar_width, complete_style="cyan")
            numbers = Text(f"{bar.amount:>{amount_width}}{' ' * GAP}{bar.time:{time_width}}")
            figures = printable(bar.figures, self._console.encoding)
            numbers.append(_fitting_figures(figures, room - label_width - bar_width), style="dim")
            row = Table.grid(padding=(0, GAP, 0, 0))
            for column_width in (label_width, bar_width, None):
                row.add_column(width=column_width, no_wrap=True, overflow="crop")
            row.add_row(self._cut(label, label_width), "" if bar.share is None else filled, numbers)
            rows.append(row)
        return Group(*rows)

    def _cut(self, name: str, width: int) -> Text:
        text = Text(printable(name, self._console.encoding).replace("\n", " ").replace("\t", " "))
        text.truncate(width, overflow="crop" if self._console.options.ascii_only else "ellipsis")
        return text


def _fitting_figures(figures: str, room: int) -> str:
    """Return as many whole figures as fit, each after a gap."""
    fitting = ""
    for figure in filter(None, figures.split(" " * GAP)):
        if cell_len(fitting) + GAP + cell_len(figure) > room:
            break
        fitting += " " * GAP + figure
    return fitting
