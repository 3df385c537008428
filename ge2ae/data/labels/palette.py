"""Reads the colour table that gives each class of a mask its colour, as datasets and labelling tools write it.

A table is JSON, or text with or without a header. A header names the columns. Without one, each line has one of the
forms in `LINE_FORMS`.
"""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.grouping.rules import normalize_header
from ge2ae.data.labels.sheets import DELIMITERS
from ge2ae.data.labels.text import read_text
from ge2ae.data.listing import is_ignored
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import ConfigError, DataError, format_list

SUFFIXES = (".csv", ".tsv", ".txt", ".json")
MAX_BYTES = 2**20
#: A file with such a word in its name is meant as a colour table, so its fault is reported.
TABLE_WORDS = re.compile("colou?r|class|label|palette")
UNLABELLED_NAMES = ("void", "unlabeled", "unlabelled", "notlabeled", "notlabelled", "ignore", "ignored", "nodata")

#: The headers or JSON keys of each column, in order of preference.
NAME_KEYS = ("name", "readable", "title", "classname", "class", "label", "category")
COLOUR_KEYS = ("rgb", "hex", "color", "colour", "colorrgb", "rgbvalues", "hexcode", "colorcode", "colourcode")
CHANNEL_KEYS = (("r", "red"), ("g", "green"), ("b", "blue"))

HEX = re.compile(r"#([0-9a-fA-F]{6})\b")
#: What stands between cells. CVAT uses colons, and a list of three numbers may stand in brackets.
GAP = r"[\s,;:|=\"'()\[\]]+"
RGB = rf"(?P<r>\d+){GAP}(?P<g>\d+){GAP}(?P<b>\d+)"
LINE_FORMS = (
    re.compile(rf"(?:\d+{GAP})?(?P<name>.*\D.*?){GAP}{RGB}"),  # `road,128,64,128`, perhaps after the class's id
    re.compile(rf"(?P<name>\d+){GAP}{RGB}"),  # `7 128 64 128`
    re.compile(rf"{RGB}{GAP}(?P<name>[^\d\t][^\t]*)(?:\t.*)?"),  # `128 64 128 road`, as CamVid has it
)
NUMBERED_NAME = re.compile(rf"(?P<name>.*?\S)(?P<gap>{GAP})(?P<number>\d+)")

#: A class, and its colour as 0xRRGGBB.
Entry = tuple[str, int]


@dataclass(frozen=True)
class ColourTable:
    """The colours of a segmentation dataset's classes.

    Attributes:
        path: The file, or `None` for a table that a dataset's authors have fixed.
        entries: Each class with a colour, in the file's order. A class may have several.
        unscored: The classes that the file itself leaves out of the score, as Mapillary's does.
    """

    path: Path | None
    entries: list[Entry]
    unscored: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The classes, each once."""
        return list(dict.fromkeys(name for name, _ in self.entries))

    @property
    def unlabelled(self) -> list[str]:
        """The classes that are ignored by default."""
        return [name for name in self.names if normalize_header(name) in UNLABELLED_NAMES or name in self.unscored]


def format_colour(colour: int) -> str:
    """Write 0xRRGGBB as `(r, g, b)`."""
    return str(tuple(colour.to_bytes(3)))


def named_table(root: Path, options: DataOptions) -> ColourTable:
    """Read the table that the option `colour_table` names."""
    path = root / str(options.colour_table)
    if not path.is_file():
        raise ConfigError(
            f"colour_table is {options.colour_table!r}, and there is no {path}. Give its path from {root}."
        )
    return _read_table(path)


def table_in(root: Path) -> ColourTable | None:
    """Return the colour table at the top of `root`, for masks that need one.

    Tables that differ are refused. A broken one is refused only where there is no other.
    """
    tables, errors = _read_candidates(root)
    if not _agree(tables):
        names = [table.path.name for table in tables if table.path]
        raise DataError(
            f"{root} has several colour tables: {format_list(names)}. Choose with --data-option colour_table=FILE."
        )
    if errors and not tables:
        raise errors[0]
    return tables[0] if tables else None


def optional_table_in(root: Path) -> ColourTable | None:
    """Return the colour table at the top of `root` if there is no doubt of it, for masks that need none.

    Tables that differ or are broken are then files like any other, which the audit names as unused.
    """
    tables, _ = _read_candidates(root)
    return tables[0] if tables and _agree(tables) else None


def _agree(tables: list[ColourTable]) -> bool:
    return all(table.entries == tables[0].entries for table in tables)


def _read_candidates(root: Path) -> tuple[list[ColourTable], list[DataError]]:
    """Read each small file at the top. Return the tables, and the errors of files whose names promise one."""
    tables = []
    errors = []
    for path in sorted(filter(Path.is_file, root.iterdir())):
        if path.suffix.lower() not in SUFFIXES or is_ignored(path.name) or path.stat().st_size >= MAX_BYTES:
            continue
        try:
            tables.append(_read_table(path))
        except DataError as error:
            if TABLE_WORDS.search(path.stem.lower()):
                errors.append(error)
    return tables, errors


def _read_table(path: Path) -> ColourTable:
    unscored: tuple[str, ...] = ()
    try:
        text = read_text(path)
        if path.suffix.lower() == ".json":
            entries, unscored = _parse_json(json.loads(text))
        else:
            entries = _parse_text(text)
        if not entries:
            raise ValueError("it lists no colour")
    except (ValueError, TypeError, OSError, RecursionError, csv.Error) as error:
        cure = "Give each class a line, such as road,128,64,128."
        raise DataError(f"{path} is no colour table ({error}). {cure}") from error
    name_of: dict[int, str] = {}
    for name, colour in entries:
        other = name_of.setdefault(colour, name)
        if other != name:
            raise DataError(f"{path} gives {format_colour(colour)} to {other!r} and {name!r}. Keep one of them.")
    return ColourTable(path, list(dict.fromkeys(entries)), unscored)


def _parse_json(content: object) -> tuple[list[Entry], tuple[str, ...]]:
    """Return the entries and the unscored classes of a map from names to colours, or of a list of classes."""
    if isinstance(content, dict):
        nested = content.get("classes", content.get("labels"))
        if isinstance(nested, list | dict):
            return _parse_json(nested)
        return [(name, _parse_colour(colour)) for name, colour in content.items()], ()
    if not isinstance(content, list) or not all(isinstance(row, dict) for row in content):
        raise ValueError("it has no classes with colours")
    entries = [(_name(row), _parse_colour(_field(row, COLOUR_KEYS))) for row in content]
    return entries, tuple(_name(row) for row in content if row.get("evaluate") is False)


class _Header(NamedTuple):
    keys: list[str]
    delimiter: str

    def has(self, *columns: tuple[str, ...]) -> bool:
        return all(set(keys) & set(self.keys) for keys in columns)


def _parse_text(text: str) -> list[Entry]:
    """Parse a table line by line. Comments, and a title above the first class, are skipped."""
    header = None
    entries: list[Entry] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not re.search(r"\w", line) or line.lstrip().startswith("# "):
            continue
        if not entries and (found := _parse_header(line)):
            header = found
            continue
        try:
            entries.append(_parse_row(line, header) if header else _parse_line(line))
        except ValueError as error:
            has_colour = HEX.search(line) or line.endswith("::") or len(re.findall(r"\b\d+\b", line)) >= 3
            is_title = not entries and not header and not has_colour
            if not is_title:
                raise ValueError(f"in line {number}, {error}") from error
    if header is None:
        entries = _drop_id_column(entries)
    return [(" ".join(name.split()), colour) for name, colour in entries]


def _parse_header(line: str) -> _Header | None:
    for delimiter in DELIMITERS:
        header = _Header([normalize_header(cell) for cell in _cells(line, delimiter)], delimiter)
        if header.has(*CHANNEL_KEYS) or header.has(NAME_KEYS, COLOUR_KEYS):
            return header
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _parse_row(line: str, header: _Header) -> Entry:
    """Parse a line under a header."""
    cells = _cells(line, header.delimiter)
    if header.has(*CHANNEL_KEYS):
        row = dict(zip(header.keys, cells, strict=False))
        return _name(row), _parse_colour([_field(row, keys) for keys in CHANNEL_KEYS])
    if len(cells) == len(header.keys) + 2:  # The colour's own commas are not quoted.
        column = next(header.keys.index(key) for key in COLOUR_KEYS if key in header.keys)
        cells[column : column + 3] = [",".join(cells[column : column + 3])]
    row = dict(zip(header.keys, cells, strict=False))
    return _name(row), _parse_colour(_field(row, COLOUR_KEYS))


def _parse_line(line: str) -> Entry:
    """Parse a line of a table without a header."""
    line = re.sub(r"(?<![\w.])(\d+)\.0+\b", r"\1", line)
    line = re.sub(r"(:\d+,\d+,\d+):[^:]*:[^:]*$", r"\1", line)  # CVAT's parts and actions.
    line = HEX.sub(lambda match: "{} {} {}".format(*bytes.fromhex(match[1])), line)
    line = re.sub(rf"^{GAP}|{GAP}$", "", line)
    if re.search(RGB, line):  # The forms are slow to fail on a long line of prose.
        for form in LINE_FORMS:
            match = form.fullmatch(line)
            if match:
                return re.sub(rf"{GAP}$", "", match["name"]), _parse_colour([match[channel] for channel in "rgb"])
    raise ValueError("there is not one name and one colour")


def _drop_id_column(entries: list[Entry]) -> list[Entry]:
    """Take an id out of lines with four numbers, whose first `_parse_line` has read as the end of the name.

    The id is the first or the last number, whichever counts the lines.
    """
    matches = [match for name, _ in entries if (match := NUMBERED_NAME.fullmatch(name))]
    if not matches or len(matches) < len(entries):
        return entries
    names = [match["name"] for match in matches]
    has_own_cell = any(match["gap"] != " " for match in matches)
    names_differ = len(set(names)) == len(names) > 1
    if not has_own_cell and not names_differ:
        return entries  # Such as `zone 1` and `zone 2`.

    rows = [(int(match["number"]), *colour.to_bytes(3)) for match, (_, colour) in zip(matches, entries, strict=True)]
    readings = set()
    if _counts_lines([row[0] for row in rows]):
        readings.add(tuple(_parse_colour(list(row[1:])) for row in rows))
    if _counts_lines([row[3] for row in rows]):
        readings.add(tuple(_parse_colour(list(row[:3])) for row in rows))
    if len(readings) == 1:
        return list(zip(names, readings.pop(), strict=True))
    if has_own_cell or readings:
        raise ValueError("its lines have four numbers, and no header such as name,id,r,g,b tells them apart")
    return entries


def _counts_lines(numbers: Sequence[int]) -> bool:
    return any(sorted(numbers) == list(range(start, start + len(numbers))) for start in (0, 1))


def _name(row: Mapping[str, object]) -> str:
    return str(_field(row, NAME_KEYS)).strip()


def _field(row: Mapping[str, object], keys: tuple[str, ...]) -> object:
    """Return the value of the first of `keys` that is filled in."""
    for key in keys:
        if row.get(key) not in ("", None):
            return row[key]
    raise ValueError(f"a class has no {keys[0]!r}")


def _parse_colour(value: object) -> int:
    """Return 0xRRGGBB for six hexadecimal digits, or for three numbers in a list or a string."""
    if isinstance(value, str):
        match = re.fullmatch(r"(?:#|0x)?([0-9a-fA-F]{6})", value.strip())
        if match:
            return int(match[1], 16)
        value = re.sub(rf"^rgb|{GAP}", " ", value).split()
    if not isinstance(value, list) or len(value) != 3 or not all(map(_is_channel, value)):
        raise ValueError(f"{value!r} is not three numbers from 0 to 255")
    return int.from_bytes(bytes(int(float(channel)) for channel in value))


def _is_channel(value: str | float) -> bool:
    try:
        return float(value) in range(256)
    except (ValueError, TypeError, OverflowError):
        return False
