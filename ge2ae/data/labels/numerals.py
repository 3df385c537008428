"""Reads numbers as people write them: with a decimal point or comma, and with marks between the thousands."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

POINT = "point"
COMMA = "comma"
#: The minus sign, and the dashes that stand in for it.
MINUS = str.maketrans(dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{FIGURE DASH}\N{HYPHEN}", "-"))
#: How a spreadsheet is told to keep a number as text: `'12` or `="12"`.
KEPT_AS_TEXT = re.compile(r"""'(.*)|="(.*)\"""")
SPACERS = " '\N{RIGHT SINGLE QUOTATION MARK}"


def _numeral(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{thousands}{SPACERS}])(\d{{2,3}}(?P=mark))*\d{{3}}"  # India groups by two.
    return re.compile(rf"[-+]?(({grouped})([{decimal}]\d*)?|(\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][-+]?\d+)?)")


NUMERALS = {POINT: (".", _numeral(".", ",")), COMMA: (",", _numeral(",", "."))}


@lru_cache(maxsize=1024)
def readings(cell: str) -> dict[str, float]:
    """Return a cell's value by each decimal mark with which it is a finite number. `1,234` has two values."""
    if any(each.isnumeric() and not each.isdecimal() for each in cell):  # Normalising would make 102 of 10².
        return {}
    text = normalize("NFKC", cell).translate(MINUS).strip()
    if kept := KEPT_AS_TEXT.fullmatch(text):
        text = kept[1] or kept[2] or ""
    values = {}
    for name, (decimal, numeral) in NUMERALS.items():
        if match := numeral.fullmatch(text):
            digits = text.replace(match["mark"], "") if match["mark"] else text
            values[name] = float(digits.replace(decimal, ".")) + 0.0  # Adding zero drops the sign of -0.
    return {name: value for name, value in values.items() if math.isfinite(value)}


def decimal_mark(cells: Iterable[str], delimiter: str | None) -> str | None:
    """Return the decimal mark of a column, or `None` if its cells and its file's delimiter leave that open."""
    numbers = {cell: readings(cell) for cell in set(cells) if readings(cell)}
    marks = {mark for values in numbers.values() if len(values) == 1 for mark in values}
    has_lone_point = any("." in cell and len(values) > 1 for cell, values in numbers.items())
    if marks == {COMMA} and delimiter != ";" and has_lone_point:  # One slip must not make 1250 of 1.250.
        return None
    if marks:
        return marks.pop() if len(marks) == 1 else None
    has_comma = ["," in cell for cell in numbers]
    if delimiter == ";":  # Spreadsheets write semicolons where the comma is the decimal mark.
        return COMMA if all(has_comma) else None
    return None if any(has_comma) else POINT
