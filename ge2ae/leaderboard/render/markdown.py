"""Markdown that reads well in a terminal too."""

import re
from functools import lru_cache

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.render.grid import LEGEND, SIGNATURE, Cell, TextTable, one_line
from ge2ae.leaderboard.render.reported import HEADING, reported_text_tables
from ge2ae.leaderboard.render.sheets import text_tables
from ge2ae.leaderboard.render.verdict import verdict

#: The characters to escape. An underscore inside a word is text already, and so is a bracket that no address follows.
SPECIAL = re.compile(r"[\\`*<>|&~$#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")


def render(board: Board) -> str:
    """Render the verdict, the legend and every table."""
    parts = [f"# {SIGNATURE}", _paragraph(verdict(board)), LEGEND]
    parts += map(table_as_markdown, text_tables(board))
    if board.reported:
        parts.append(f"# {HEADING}")
        parts += map(table_as_markdown, reported_text_tables())
    return "\n\n".join(parts) + "\n"


def table_as_markdown(table: TextTable) -> str:
    """Render one table under its heading, with its columns aligned."""
    header = [_escape(text) for text in table.header]
    body = [[_cell(cell) for cell in row] for row in table.rows]
    name_width, *widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * name_width, *("-" * (width - 1) + ":" for width in widths)]
    lines = []
    for name, *numbers in (header, rule, *body):
        cells = [name.ljust(name_width), *map(str.rjust, numbers, widths)]
        lines.append(f"| {' | '.join(cells)} |")
    notes = [f"- {_escape(str(note))}" for note in table.notes]
    parts = [f"## {_escape(table.title)}", _escape(table.caption), "\n".join(lines), "\n".join(notes)]
    return "\n\n".join(filter(None, parts))


def _cell(cell: Cell) -> str:
    text = f"**{_escape(cell.text)}**" if cell.bold else _escape(cell.text)
    return f"{text} {cell.interval}" if cell.interval else text


def _paragraph(text: str) -> str:
    """Escape a paragraph that may begin with a name, which must not make it an item of a list."""
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", _escape(text))


@lru_cache(maxsize=4096)
def _escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", one_line(text))
