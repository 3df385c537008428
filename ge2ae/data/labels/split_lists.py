"""Reads the lists that divide one folder of images into splits.

There is a list for each split, or one table with a column of splits, or a JSON object with a list for each split.
"""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.grouping.rules import normalize_header
from ge2ae.data.labels.text import read_lines, read_text
from ge2ae.data.listing import ImageFinder, ImageLister, is_ignored, is_image_name, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, normalize_split_name, split_in_cell
from ge2ae.utils.errors import DataError, format_list

TRAINVAL = "trainval"
SUFFIXES = (".txt", ".lst", ".csv", ".tsv", ".json")
LIST_FOLDERS = ("splits", "split", "lists", "list", "imagesets", "segmentation", "sets", "annotations", "meta")
#: What a list's name may have after its split's, as in PaddleSeg's `train_list.txt`.
LIST_ENDING = re.compile(r"(?i)[\W_]?(list|ids?|files|names)$")
#: The names of files that may hold all splits.
JOINT_NAME = re.compile(r"(?i)split|metadata\.[ct]sv")
IMAGE_HEADER = re.compile(r"(\w*(image|img)s?|file)(path|name|file|filename|id)?|path|name|id")
SPLIT_HEADERS = ("split", "set", "subset")
#: In the header of Kaggle's table of labels, which may have no row for an image without objects.
RUN_LENGTH_HEADER = re.compile(r"(?i)\b(encoded_?pixels|rle(_?mask)?)\b")
DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 20
MAX_ROWS_TRIED = 100


class Row(NamedTuple):
    """A line of a list.

    Attributes:
        path: The list.
        number: The line's number.
        cells: The image's name comes first. If the name has spaces in it, it is spread over several.
    """

    path: Path
    number: int
    cells: list[str]


def find_lists(root: Path, images: Path, options: DataOptions) -> dict[str, list[Row]]:
    """Return the rows of each split. A file that names none of the images is about something else."""
    found: dict[str, list[Row]] = {}
    for path in _files(root):
        stem = LIST_ENDING.sub("", path.stem)
        if _is_split(stem, options):
            splits = {stem: [row for _, row in _read(path, options)]}
        elif JOINT_NAME.search(path.name) or options.split_column:
            splits = _by_split(path, options)
        else:
            continue
        finder = ImageFinder([images, root])
        if not any(_look_for(row, finder, images) for rows in splits.values() for row in rows[:MAX_ROWS_TRIED]):
            continue
        for name, rows in splits.items():
            other = found.setdefault(name, rows)
            if other is not rows and _names(other) != _names(rows):
                raise DataError(f"{other[0].path} and {path} both list the split {name!r}. Move one of them away.")
    lists = [rows[0].path for rows in found.values() if rows]
    is_table_of_labels = len(lists) == 1 and RUN_LENGTH_HEADER.search(read_lines(lists[0])[0])
    return {} if is_table_of_labels else found


def listed_images(rows: Sequence[Row], images: Path, root: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the image of each row, with its other cells. An image that is not there is refused."""
    finder = ImageFinder([images, root])
    for row in rows:
        found = _look_for(row, finder, images)
        if found is None:
            raise DataError(
                f"Line {row.number} of {row.path} lists {row.cells[0]}, which is not in {images}. Put the image "
                "there, or remove the line."
            )
        path, name, rest = found
        finder.check_unique(path, name, row.path)
        yield path, rest


def unlisted_rows(lists: dict[str, list[Row]], images: Path, root: Path, options: DataOptions) -> list[Row]:
    """Return a row for each image that no list names, as the training split where only the scored ones are listed."""
    listed = {path for rows in lists.values() for path, _ in listed_images(rows, images, root)}
    first = next(iter(lists.values()))[0]
    others = (path for path in ImageLister(options).list(images) if path not in listed)
    return [first._replace(cells=[str(Path(path).relative_to(images))]) for path in others]


def read_rows(path: Path) -> list[Row]:
    """Read the list of one split, without its header and comments."""
    return [row for _, row in _read(path, DataOptions())]


def _look_for(row: Row, finder: ImageFinder, images: Path) -> tuple[str, str, list[str]] | None:
    """Return a row's image, its name there, and the other cells. The longest name that fits counts."""
    last = next((width for width, cell in enumerate(row.cells, 1) if is_image_name(cell)), len(row.cells))
    spans = [(0, width) for width in range(last, 0, -1)]
    if any(map(is_image_name, row.cells[last : last + 1])):  # The mask may come first.
        spans.append((last, last + 1))
    for start, end in spans:
        name = " ".join(row.cells[start:end])
        path = finder.look_for(name, finder.folders)
        if path and is_image_name(path) and _lies_in(path, images):
            return path, name, row.cells[:start] + row.cells[end:]
    return None


def _lies_in(path: str, folder: Path) -> bool:
    return path.startswith(f"{folder}/") or Path(path).parent.resolve().is_relative_to(folder.resolve())


def _names(rows: list[Row]) -> set[str]:
    return {Path(row.cells[0]).stem for row in rows}


def _is_split(name: str, options: DataOptions) -> bool:
    return normalize_split_name(name) in (*SPLIT_NAMES, TRAINVAL) or name in options.named_splits


def _files(folder: Path, depth: int = 2) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in SUFFIXES and not is_ignored(path.name) and path.is_file():
            yield path
    for inner in subfolders(folder) if depth else ():
        if inner.name.lower() in LIST_FOLDERS:
            yield from _files(inner, depth - 1)


def _by_split(path: Path, options: DataOptions) -> dict[str, list[Row]]:
    splits = defaultdict(list)
    for split, row in _read(path, options):
        splits[split].append(row)
    if not any(_is_split(name, options) for name in splits) and not (options.split_column and any(splits)):
        return {}
    if "" in splits:
        lines = format_list(row.number for row in splits[""])
        raise DataError(f"These lines of {path} name no split: {lines}. Fill it in, or remove them.")
    return splits


def _read(path: Path, options: DataOptions) -> list[tuple[str, Row]]:
    """Return each row with the split that it names, if any."""
    try:
        return _read_json(path) if path.suffix.lower() == ".json" else _read_text(path, options)
    except (ValueError, RecursionError, csv.Error) as error:
        raise DataError(f"{path} cannot be read as a list of images ({error}). Mend or remove it.") from error


def _read_json(path: Path) -> list[tuple[str, Row]]:
    content = json.loads(read_text(path))
    lists = content if isinstance(content, dict) else {"": content}
    return [
        (split_in_cell(split), Row(path, number, [str(name).strip()]))
        for split, names in lists.items()
        if isinstance(names, list)
        for number, name in enumerate(names, 1)
        if isinstance(name, str | int)
    ]


def _read_text(path: Path, options: DataOptions) -> list[tuple[str, Row]]:
    lines = [
        (number, line)
        for number, line in enumerate(read_lines(path), 1)
        if re.search(r"\w", line) and not line.startswith(("#", "sep="))
    ]
    split_headers = [normalize_header(options.split_column)] if options.split_column else SPLIT_HEADERS
    for index, (_, line) in enumerate(lines[:MAX_HEADER_LINE]):
        delimiter = _delimiter_of(line)
        headers = [normalize_header(cell) for cell in _cells(line, delimiter)]
        columns = [column for column, header in enumerate(headers) if IMAGE_HEADER.fullmatch(header)]
        if columns:
            column = min(columns, key=lambda each: ("path" not in headers[each], headers[each] == "id"))
            split = next((headers.index(header) for header in split_headers if header in headers), None)
            rows = ((number, _cells(text, delimiter)) for number, text in lines[index + 1 :])
            return [_under_header(path, number, cells, column, split) for number, cells in rows if any(cells[column:])]
    rows = ((number, _cells(line, _delimiter_of(line))) for number, line in lines)
    return [
        (split_in_cell(cells[-1]), Row(path, number, cells))
        for number, row in rows
        if (cells := list(filter(None, row)))
    ]


def _under_header(path: Path, number: int, cells: list[str], column: int, split: int | None) -> tuple[str, Row]:
    name = split_in_cell(cells[split]) if split is not None and split < len(cells) else ""
    return name, Row(path, number, cells[column:])


def _delimiter_of(line: str) -> str:
    return max(DELIMITERS, key=line.count) if set(DELIMITERS) & set(line) else " "


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
