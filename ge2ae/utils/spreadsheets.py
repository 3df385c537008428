"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Mapping, Sequence

#: A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Cell = str | int | float
Row = dict[str, Cell]


def escape_formula(value: object) -> object:
    """Put an apostrophe before a text that would be run as a formula, or that looks as if it had got one."""
    return f"'{value}" if isinstance(value, str) and _is_formula(value) else value


def as_csv(columns: Sequence[str], rows: Sequence[Mapping[str, Cell]]) -> str:
    """Write rows with every text in quotes, so that a label such as 007 is told from a number."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    writer.writerows([escape_formula(row.get(column, "")) for column in columns] for row in rows)
    return text.getvalue()


def from_csv(text: str) -> list[Row]:
    """Read what `as_csv` wrote. A text that has lost its quotes raises `ValueError`."""
    lines = csv.reader(io.StringIO(text, newline=""), quoting=csv.QUOTE_NONNUMERIC, strict=True)
    columns, *rows = ([_restored(cell) for cell in line] for line in lines if line)
    return [dict(zip(map(str, columns), row, strict=True)) for row in rows]


def for_excel(text: str) -> str:
    """Add the byte order mark where it matters. Without it, Excel reads a CSV file in the system's own encoding."""
    return text if text.isascii() else f"\ufeff{text}"


def _is_formula(text: str) -> bool:
    return text.lstrip("' ").startswith(FORMULA_STARTS)


def _restored(cell: str | float) -> Cell:
    if isinstance(cell, str):
        return cell.removeprefix("'") if _is_formula(cell) else cell
    return int(cell) if cell.is_integer() else cell
