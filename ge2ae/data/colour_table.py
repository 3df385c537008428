"""The file that gives each class its colour, as data sets and labelling tools write it."""

import csv
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ge2ae.data.listing import is_clutter
from ge2ae.data.options import DataOptions
from ge2ae.data.tables import DELIMITERS, plain_header
from ge2ae.utils.errors import UserError, some_of

SUFFIXES, MOST_BYTES = (".csv", ".tsv", ".txt", ".json"), 2**20
HEX = re.compile(r"#([0-9a-fA-F]{6})\b")
#: Between cells. CVAT uses colons, and a list of three numbers may stand in brackets.
GAP = r"[\s,;:|=\"'()\[\]]+"
CHANNELS = (("r", "red"), ("g", "green"), ("b", "blue"))
NAME_KEYS = ("name", "readable", "title", "classname", "class", "label", "category")
COLOUR_KEYS = ("color", "colour", "rgb")

#: A class, and its colour as 0xRRGGBB.
Entry = tuple[str, int]


@dataclass(frozen=True)
class ColourTable:
    #: `None` for one that a data set's authors have fixed.
    path: Path | None
    entries: list[Entry]


def in_words(colour: int) -> str:
    return str(tuple(colour.to_bytes(3)))


def named_table(root: Path, options: DataOptions) -> ColourTable:
    if not (path := root / str(options.colour_table)).is_file():
        raise UserError(f"colour_table is {options.colour_table!r}, and there is no {path}. Give its path from {root}.")
    return ColourTable(path, _entries(path))


def table_in(root: Path) -> ColourTable | None:
    """Any small file at the top that reads as one. A broken one is named only where there is no other."""
    tables, faults = [], []
    for path in sorted(root.iterdir()):
        if path.suffix.lower() in SUFFIXES and not is_clutter(path.name) and path.stat().st_size < MOST_BYTES:
            try:
                tables.append(ColourTable(path, _entries(path)))
            except UserError as error:
                faults += [error] if re.search("colou?r|class|label|palette", path.stem.lower()) else []
    if any(table.entries != tables[0].entries for table in tables):
        names = some_of(table.path.name for table in tables if table.path)
        raise UserError(f"{root} has several colour tables: {names}. Choose with --data-option colour_table=FILE.")
    if faults and not tables:
        raise faults[0]
    return next(iter(tables), None)


def _entries(path: Path) -> list[Entry]:
    try:
        text = path.read_text("utf-8-sig")
        entries = _from_json(json.loads(text)) if path.suffix.lower() == ".json" else _from_lines(text)
        if not entries:
            raise ValueError("it lists no colour")
    except (ValueError, TypeError, OSError, RecursionError, csv.Error) as error:
        cure = "Give each class a line in UTF-8, such as road,128,64,128."
        raise UserError(f"{path} is no colour table ({error}). {cure}") from error
    owners: dict[int, str] = {}
    for name, colour in entries:
        if owners.setdefault(colour, name) != name:
            raise UserError(f"{path} gives {in_words(colour)} to {owners[colour]!r} and {name!r}. Keep one of them.")
    return list(dict.fromkeys(entries))


def _from_json(content: object) -> list[Entry]:
    """Names to colours, or a list of classes that each have a name and a colour."""
    if isinstance(content, dict) and isinstance(inner := content.get("classes", content.get("labels")), list | dict):
        return _from_json(inner)
    if isinstance(content, dict):
        return [(name, _colour(colour)) for name, colour in content.items()]
    if not isinstance(content, list) or not all(isinstance(each, dict) for each in content):
        raise ValueError("it has no classes with colours")
    return [(str(_first(each, NAME_KEYS)), _colour(_first(each, COLOUR_KEYS))) for each in content]


def _from_lines(text: str) -> list[Entry]:
    entries, header, delimiter = list[Entry](), list[str](), ""
    for number, line in enumerate(text.splitlines(), 1):
        if not re.search(r"\w", line) or line.lstrip().startswith("# "):
            continue
        if not entries and (found := next((each for each in DELIMITERS if _is_header(line, each)), None)):
            header, delimiter = list(map(plain_header, _cells(line, found))), found
            continue
        try:
            cells = dict(zip(header, _cells(line, delimiter), strict=False)) if header else None
            entries.append(_from_cells(cells) if cells else _from_line(line))
        except ValueError as error:
            if entries or header or HEX.search(line) or len(re.findall(r"\b\d+\b", line)) > 2:  # Or else a title.
                raise ValueError(f"in line {number}, {error}") from error
    return entries


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _is_header(line: str, delimiter: str) -> bool:
    return all(set(names) & set(map(plain_header, _cells(line, delimiter))) for names in CHANNELS)


def _from_cells(cells: dict[str, str]) -> Entry:
    return " ".join(str(_first(cells, NAME_KEYS)).split()), _colour([_first(cells, names) for names in CHANNELS])


def _from_line(line: str) -> Entry:
    three = rf"(\d+){GAP}(\d+){GAP}(\d+)"
    line = re.sub(rf"^{GAP}|{GAP}$", "", HEX.sub(lambda found: "{} {} {}".format(*bytes.fromhex(found[1])), line))
    # The class may have its number before its name.
    if found := re.fullmatch(rf"(?:\d+{GAP})?(.*\D.*?){GAP}{three}|(\d+){GAP}{three}", line):
        name, *channels = filter(None, found.groups())
    elif found := re.fullmatch(rf"{three}{GAP}([^\d\t][^\t]*)(?:\t.*)?", line):
        *channels, name = found.groups()
    else:
        raise ValueError("there is not one name and one colour")
    return " ".join(re.sub(rf"{GAP}$", "", name).split()), _colour(channels)


def _first(cells: dict[str, object] | dict[str, str], keys: tuple[str, ...]) -> object:
    if (key := next((key for key in keys if cells.get(key, "") != ""), None)) is None:
        raise ValueError(f"a class has no {keys[0]!r}")
    return cells[key]


def _colour(given: object) -> int:
    if isinstance(given, str) and HEX.fullmatch(given):
        return int(given[1:], 16)
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(given, list) and len(given) == 3 and all(float(each).is_integer() for each in given):
            return int.from_bytes(bytes(int(float(each)) for each in given))
    raise ValueError(f"{given!r} is not three numbers from 0 to 255")
