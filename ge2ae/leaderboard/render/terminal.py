"""Tables that fit a terminal's window. A number is never cut: headings wrap, and then the columns go in blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.render.cautions import Cautions, data_cautions
from ge2ae.leaderboard.render.grid import EMPTY_CELL, LEGEND, Cell, Note, TextTable, mark_notes, one_line
from ge2ae.leaderboard.render.reported import HEADING, reported_text_tables
from ge2ae.leaderboard.render.sheets import text_tables
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.leaderboard.table import Table, table_title
from ge2ae.utils.screens import printable

GAP = 2
#: A word that is no number may be folded once it is longer than this.
LONGEST_WORD = 22
#: A heading may ask for this width, so as not to wrap into many lines.
HEADING_WIDTH = 11
#: Names are folded once they would take more than this share of the window.
NAME_SHARE = 0.4
SHORT_LEGEND = (
    "Brackets hold the 95% interval, and bold marks a lead that is more than noise. "
    "The leaderboard has the other metrics, with their notes."
)
#: What stands for bold on a terminal that has no styles.
LEAD_MARK = "*"
#: A box of rich's with no lines but one under the headings.
HEADING_RULE = box.Box("\n".join(["    ", "    ", " -- ", *["    "] * 5]), ascii=True)
#: For the symbols that a terminal's encoding lacks.
STAND_INS = {"±": "+/-", "†": "(a)", "‡": "(b)", "–": "-", "×": "x", "★": "(+)", "²": "2"}


def print_board(board: Board, console: Console) -> None:
    """Print the verdict and every table. The verdict comes again at the end, if they push it off the screen."""
    page = _Page(console)
    page.verdict(board)
    page.paragraph(page.legend(LEGEND), "dim")
    for table in text_tables(board):
        page.table(table)
    if board.reported:
        page.paragraph(HEADING, "bold")
        for table in reported_text_tables():
            page.table(table)
    if page.lines > console.height:
        page.verdict(board)


def print_summary(board: Board, console: Console, with_gains: bool = True) -> None:
    """Print the verdict and each table's first metric, with every caution on those scores."""
    page = _Page(console)
    page.verdict(board)
    sheets = text_tables(board)
    full = [sheet for sheet in sheets if sheet.table]
    shown = [sheet for sheet in sheets if sheet.column_tables]
    covered = {id(table) for sheet in shown for table in sheet.column_tables.values()}
    shown += [_headline(sheet) for sheet in full if id(sheet.table) not in covered]
    if with_gains and (gains := _gains([sheet for sheet in full if id(sheet.table) in covered])):
        shown.append(gains)
    for sheet in shown:
        page.table(replace(sheet, notes=[]))
    notes = [note for sheet in shown for note in sheet.notes]
    notes += _cautions(board, covered)
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for note in notes:
        subjects[note.text][note.subject] = None
    page.paragraph(page.legend(SHORT_LEGEND), "dim")
    page.notes(str(Note(", ".join(own), text)) for text, own in subjects.items())
    if page.lines > console.height:
        page.verdict(board)


def _is_gain(heading: str) -> bool:
    return heading.startswith("gain over ")


def _headline(sheet: TextTable) -> TextTable:
    """Cut a full table down to its names, its first metric and its gains."""
    places = [place for place, heading in enumerate(sheet.header) if place < 2 or _is_gain(heading)]
    rows = [[row[place] for place in places] for row in sheet.rows]
    return replace(sheet, header=[sheet.header[place] for place in places], rows=rows, notes=mark_notes(rows))


def _gains(sheets: Sequence[TextTable]) -> TextTable | None:
    """Set the gains of these full tables side by side, if they have any."""
    title = ""
    header = ["encoder"]
    columns: list[dict[str, Cell]] = []
    for sheet in sheets:
        for place, heading in enumerate(sheet.header):
            if _is_gain(heading):
                title = f"The {heading}"
                header.append(sheet.title)
                columns.append({row[0].text: row[place] for row in sheet.rows})
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[Cell(name), *(column.get(name, Cell(EMPTY_CELL)) for column in columns)] for name in names]
    return TextTable(title, "", header, rows, mark_notes(rows)) if rows else None


def _cautions(board: Board, covered: set[int]) -> Iterator[Note]:
    """Yield each failure and caution once, with all that it is about.

    `covered` has the ids of the tables whose cautions on the data stand under an overview already.
    """
    cautions = Cautions(board)
    on_data: dict[str, list[Table]] = defaultdict(list)
    on_runs: dict[str, dict[str, list[Table]]] = defaultdict(lambda: defaultdict(list))
    for table in board.tables:
        for text in [] if id(table) in covered else data_cautions(table, table.metrics[:1]):
            on_data[text].append(table)
        for entry in table.entries.values():
            failures = [f"a run failed. {each.cause}" for each in entry.missing if each.status == "failed"]
            for text in dict.fromkeys([*failures, *cautions.warnings(table, entry)]):
                on_runs[text][entry.name].append(table)

    for text, tables in on_data.items():
        yield Note(", ".join(map(table_title, tables)), text)
    for text, tables_of in on_runs.items():
        names_in = defaultdict(list)
        for name, tables in tables_of.items():
            is_everywhere = len(tables) == sum(name in table.entries for table in board.tables)
            names_in["" if is_everywhere else f" in {', '.join(map(table_title, tables))}"].append(name)
        yield Note("; ".join(", ".join(names) + where for where, names in names_in.items()), text)


class _Column(NamedTuple):
    """A column as it is set, with the least width in which it can be read and the width that it would like."""

    heading: str
    cells: list[Text]
    least: int
    most: int
    is_numeric: bool


class _Page:
    """Prints paragraphs and tables with a blank line between them, and counts the lines."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.lines = 0
        self.has_bold = console.color_system is not None

    def text(self, text: str) -> str:
        """Make a text one line that the terminal can show, before it is measured."""
        for symbol, stand_in in STAND_INS.items():
            if printable(symbol, self.console.encoding) != symbol:
                text = text.replace(symbol, stand_in)
        return printable(one_line(text), self.console.encoding)

    def legend(self, text: str) -> str:
        """Word a legend for this terminal's mark of a lead."""
        return text if self.has_bold else text.replace("Bold", LEAD_MARK).replace("bold", LEAD_MARK)

    def print(self, part: RenderableType, starts_anew: bool = True, least_width: int = 0) -> None:
        """Print a part. One that cannot fit runs over, since the terminal then wraps what rich would cut."""
        options = self.console.options.update_width(max(self.console.width, least_width))
        if starts_anew and self.lines:
            self.console.line()
        for segments in self.console.render_lines(part, options, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self.console.print(line, soft_wrap=True)
            self.lines += 1
        self.lines += starts_anew

    def paragraph(self, text: str, style: str = "", starts_anew: bool = True) -> None:
        """Print a text, with its lines broken between words."""
        self.print(Text(self.text(text), style), starts_anew)

    def verdict(self, board: Board) -> None:
        """Print the board's verdict."""
        self.paragraph(verdict(board), "bold")

    def notes(self, notes: Iterable[str]) -> None:
        """Print a list of notes."""
        for note in notes:
            item = RichTable.grid(padding=(0, 1, 0, 0))
            item.add_column(no_wrap=True)
            item.add_column(overflow="fold")
            item.add_row("-", Text(self.text(note)))
            self.print(item, starts_anew=False)

    def table(self, table: TextTable) -> None:
        """Print a table under its title, in as few blocks as fit. Each block has the names of the rows."""
        self.paragraph(table.title, "bold")
        if table.caption:
            self.paragraph(table.caption, "dim", starts_anew=False)
        blocks = self._blocks(table, is_stacked=False)
        if len(blocks) > 1:
            stacked = self._blocks(table, is_stacked=True)
            if len(stacked) == 1 or _width(blocks[0]) > self.console.width or 2 * len(stacked) <= len(blocks):
                blocks = stacked
        for number, block in enumerate(blocks):
            self.print(self._grid(block, has_all_rows=number == 0), starts_anew=number > 0, least_width=_width(block))
        self.notes(map(str, table.notes))

    def _blocks(self, table: TextTable, is_stacked: bool) -> list[list[_Column]]:
        """Split the columns into blocks that fit. With `is_stacked`, each interval stands under its score."""
        names, *others = [
            self._column(heading, [row[place] for row in table.rows], is_stacked)
            for place, heading in enumerate(table.header)
        ]
        room = min(int(NAME_SHARE * self.console.width), self.console.width - GAP - max(c.least for c in others))
        names = names._replace(least=min(names.most, max(room, len("encoder"))), is_numeric=False)
        blocks = [[names]]
        for column in others:
            if len(blocks[-1]) > 1 and _width([*blocks[-1], column]) > self.console.width:
                blocks.append([names])
            blocks[-1].append(column)
        return blocks

    def _column(self, heading: str, cells: Sequence[Cell], is_stacked: bool) -> _Column:
        heading = self.text(heading)
        texts = [self._cell(cell, is_stacked) for cell in cells]
        is_numeric = any(cell.value is not None or cell.interval for cell in cells)
        lines = [line for text in texts for line in text.plain.split("\n")]
        words = " ".join([heading] if is_numeric else [heading, *lines]).split()
        longest_word = min(max(map(cell_len, words), default=1), LONGEST_WORD, self.console.width // 2)
        least = max(longest_word, min(cell_len(heading) // 2 + 1, HEADING_WIDTH))
        if is_numeric:
            least = max(least, *map(cell_len, lines))
        return _Column(heading, texts, least, max(least, *map(cell_len, [heading, *lines])), is_numeric)

    def _cell(self, cell: Cell, is_stacked: bool) -> Text:
        text = Text()
        text.append(self.text(cell.text), "bold green" if cell.bold else "red" if cell.has_failed else "")
        if cell.bold and not self.has_bold:
            text.append(LEAD_MARK)
        if cell.interval:
            is_mark = len(cell.interval) == 1
            text.append("\n" if is_stacked and not is_mark else " ")
            text.append(self.text(cell.interval), "dim")
        return text

    def _grid(self, block: Sequence[_Column], has_all_rows: bool) -> RenderableType:
        """Set a block, with its empty rows or without. The room that is left goes to the columns that would wrap."""
        widths = [column.least for column in block]
        spare = self.console.width - _width(block)
        for place in sorted(range(len(block)), key=lambda place: block[place].most - block[place].least):
            if block[place].most - widths[place] <= spare or not block[place].is_numeric:
                added = max(min(block[place].most - widths[place], spare), 0)
                widths[place] += added
                spare -= added
        grid = RichTable(box=HEADING_RULE, show_edge=False, padding=(0, GAP - 1, 0, 0), pad_edge=False, header_style="")
        for column, width in zip(block, widths, strict=True):
            heading = Text(column.heading)
            grid.add_column(heading, width=width, justify="right" if column.is_numeric else "left", overflow="fold")
        empty = self.text(EMPTY_CELL)
        for row in zip(*(column.cells for column in block), strict=True):
            if has_all_rows or any(cell.plain != empty for cell in row[1:]):
                grid.add_row(*row)
        return grid


def _width(block: Sequence[_Column]) -> int:
    return sum(column.least for column in block) + GAP * (len(block) - 1)
