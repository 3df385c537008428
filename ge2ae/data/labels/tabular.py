"""Finds the header of a table, and the columns that name its images and their splits."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.grouping.rules import may_name_items, normalize_header
from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.sheets import Line, Sheet, read_sheets
from ge2ae.data.listing import is_image_name
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, spaced_rows
from ge2ae.utils.errors import DataError, format_list

#: For each role, its usual headers in order of preference, in lower case and without spaces or punctuation.
COLUMNS = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "filename", "file"),
        *("image", "imagename", "img", "imageid", "id"),
    ),
    "label": ("label", "class", "classname", "category", "target", "labels"),
    "split": ("split", "set", "subset"),
}
#: The headers of other files than the image itself, and of what is no image even if a folder has its name.
NO_IMAGE = re.compile(r"mask|seg|thumb|label|class|categ|target|species|breed|epoch|^(step|iter)")
#: Roboflow's table for classification. It has a column for each class, and one for the images that have none.
ROBOFLOW_TABLE = "_classes.csv"
#: How many rows tell whether a column names images.
PROBED_ROWS = 20
#: A row with more fractions than this is one of features or probabilities.
MAX_FRACTIONS = 32
FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?|-?\d(\.\d+)?e-\d+", re.IGNORECASE)


@dataclass(frozen=True)
class ImageTable:
    """A table whose rows name images.

    Attributes:
        path: The file.
        header: The names of the columns, which are 1, 2, … in a table without a header.
        lines: The rows below the header.
        image_column: The column that names each row's image, or else the folder of its images.
        split_column: The column that names each row's split, if there is one.
        has_usual_header: Whether the header names the images and the labels as the manual does, or as an option does.
        names_folders: Whether a row stands for all images in a folder, such as a patient's.
        delimiter: What stands between the cells, in a CSV file.
        above_header: The numbers of the lines above the header that name an image.
    """

    path: Path
    header: list[str]
    lines: list[Line]
    image_column: int
    split_column: int | None = None
    has_usual_header: bool = False
    names_folders: bool = False
    delimiter: str | None = None
    above_header: tuple[int, ...] = ()

    @property
    def other_columns(self) -> list[int]:
        """The named columns beside those of the images and the splits."""
        taken = (self.image_column, self.split_column)
        return [column for column, name in enumerate(self.header) if name and column not in taken]

    def cells(self, column: int) -> list[str]:
        """Return the cells of a column, one for each line."""
        return [line.cell(column) for line in self.lines]

    def hints(self, line: Line) -> list[str]:
        """Return the cells of a line that may name a folder above its image."""
        return [cell for column, cell in enumerate(line.cells) if cell and column != self.image_column]

    def images_of(self, line: Line, index: ImageIndex, split: str = "") -> list[str]:
        """Return the images in a line's folder, or else each that its name may mean."""
        name = line.cell(self.image_column)
        if self.names_folders:
            return index.files_in(name, [line.cell(self.split_column) if self.split_column is not None else split])
        return index.files_named(name, [split, *self.hints(line)])

    def names_of(self, line: Line, index: ImageIndex, split: str) -> list[str]:
        """Return a line's image as it names it, or else the path of each image in its folder."""
        paths = self.images_of(line, index, split) if self.names_folders else []
        return [os.path.relpath(path, index.root) for path in paths] or [line.cell(self.image_column)]


class _Start(NamedTuple):
    """Where a table starts in a sheet."""

    sheet: Sheet
    line: int
    has_header: bool = True


def read_usual_table(path: Path, index: ImageIndex) -> ImageTable | None:
    """Read a table with the usual headers, or with none and a path and a label on each line. Any other is `None`."""
    start = _usual_start(read_sheets(path), index.options)
    return _table(path, start, index, is_usual=True) if start else None


def read_any_table(path: Path, index: ImageIndex, reads_lists: bool = False) -> ImageTable | None:
    """Read a table with any headers, if it names images of the dataset and is not one of features."""
    sheets = read_sheets(path, reads_lists)
    if start := _usual_start(sheets, index.options):
        return _table(path, start, index, is_usual=True)
    start = _any_start(max(sheets, key=_regularity), index)
    if start is None or sum(map(bool, map(FRACTION.fullmatch, start.sheet.head[-1].cells))) > MAX_FRACTIONS:
        return None
    return _table(path, start, index, is_usual=False)


def read_item_columns(path: Path, group_by: str | None) -> list[tuple[str, dict[str, str]]]:
    """Return each row's image, with its cells in the columns that may name items."""

    def item_columns(header: list[str]) -> list[int]:
        images = columns_named(header, COLUMNS["path"])
        if not images:
            return []
        return [column for column, name in enumerate(header) if column != images[0] and may_name_items(name, group_by)]

    start = _find_header(read_sheets(path), lambda cells: bool(item_columns(cells)))
    if start is None:
        return []
    (_, header), *body = start.sheet.lines_from(start.line)
    image = columns_named(header, COLUMNS["path"])[0]
    items = item_columns(header)
    return [(line.cell(image), {header[column]: line.cell(column) for column in items}) for line in body]


def read_columns(path: Path, *names: str) -> list[list[str]]:
    """Return each row's cells in some columns of a table whose form is known."""
    start = _find_header(read_sheets(path), lambda cells: len(columns_named(cells, names)) == len(names))
    if start is None:
        raise DataError(f"{path} lacks the columns {format_list(names)}. Download it again.")
    (_, header), *body = start.sheet.lines_from(start.line)
    columns = columns_named(header, names)
    return [list(map(line.cell, columns)) for line in body]


def columns_named(header: list[str], names: Iterable[str]) -> list[int]:
    """Return the first column of each of `names`, in the order of those."""
    normalized = [normalize_header(cell) for cell in header]
    return [normalized.index(name) for name in map(normalize_header, names) if name in normalized]


def check_cells(table: ImageTable, label_columns: list[int]) -> None:
    """Refuse a table whose rows or columns cannot be told apart."""
    path = table.path
    if table.above_header:
        lines = format_list(table.above_header)
        raise DataError(f"These lines of {path} name images above its header: {lines}. Move the header to the top.")
    names = [normalize_header(cell) for cell in table.header]
    for column in (table.image_column, table.split_column, *label_columns[:1]):
        if column is not None and names[column] and names.count(names[column]) > 1:
            raise DataError(f"{path} has several columns named {table.header[column]!r}. Rename or remove all but one.")
    for line in table.lines:
        quoted_lines = (text for cell in line.cells if "\n" in cell or "\r" in cell for text in cell.splitlines()[1:])
        if table.delimiter and any(_is_row(text, line, table, label_columns[0]) for text in quoted_lines):
            raise DataError(f"Line {line.number} of {path} opens a quote that swallows the lines after it. Close it.")
        if any(line.cells[len(table.header) :]):
            raise DataError(
                f"Line {line.number} of {path} has more cells than the header. Quote any that holds the delimiter."
            )


def _is_row(text: str, line: Line, table: ImageTable, label_column: int) -> bool:
    """Tell whether a text inside a quoted cell of `line` is a row of the table, and not the next line of a comment."""
    cells = text.split(table.delimiter)
    if len(cells) <= max(table.image_column, label_column):
        return False
    name = cells[table.image_column].strip(' "')
    return is_image_name(name) or (not is_image_name(line.cell(table.image_column)) and len(name.split()) == 1)


def _find_header(sheets: list[Sheet], is_header: Callable[[list[str]], bool]) -> _Start | None:
    starts = (_Start(sheet, row) for sheet in sheets for row, line in enumerate(sheet.head) if is_header(line.cells))
    return next(starts, None)


def _usual_start(sheets: list[Sheet], options: DataOptions) -> _Start | None:
    labels = [options.label_column] if options.label_column else COLUMNS["label"]
    start = _find_header(
        sheets, lambda cells: bool(columns_named(cells, COLUMNS["path"]) and columns_named(cells, labels))
    )
    if start:
        return start
    for sheet in sheets:
        cells = sheet.head[0].cells if sheet.head else []
        if len(cells) == 2 and is_image_name(cells[0]):
            return _Start(sheet, 0, has_header=False)
    return None


def _regularity(sheet: Sheet) -> tuple[int, int]:
    """Count the first lines that have the commonest number of cells, and those cells. One cell is no table."""
    widths = Counter(len(line.cells) for line in sheet.head if len(line.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _any_start(sheet: Sheet, index: ImageIndex) -> _Start | None:
    """Find a header by what it says or by the image below it, or else take the first line of the table's width."""
    rows = [row for row, line in enumerate(sheet.head) if len(list(filter(None, line.cells))) > 1]
    for row in rows:
        cells = sheet.head[row].cells
        if any(map(is_image_name, cells)):
            return _Start(sheet, row, has_header=False)
        below = [cell for line in sheet.head[row + 1 : row + 2] for cell in line.cells]
        if columns_named(cells, COLUMNS["path"]) or any(map(is_image_name, below)):
            return _Start(sheet, row)
    _, width = _regularity(sheet)
    for row in rows:
        cells = sheet.head[row].cells
        if len(cells) == width:
            names_images = cells[0] and (index.files_named(cells[0]) or index.files_in(cells[0]))
            return _Start(sheet, row, has_header=not names_images or bool(columns_named(cells, COLUMNS["label"])))
    return None


def _table(path: Path, start: _Start, index: ImageIndex, is_usual: bool) -> ImageTable | None:
    sheet = start.sheet
    lines = sheet.lines_from(start.line)
    if start.has_header:
        header = lines.pop(0).cells
        lines = [line for line in lines if line.cells != header]  # Files that are joined repeat their header.
    else:
        width = max(column for column, cell in enumerate(lines[0].cells, 1) if cell or column == 2)
        header = [str(column + 1) for column in range(width)]
    if not lines:
        return None
    above = tuple(line.number for line in sheet.head[: start.line] if any(map(is_image_name, line.cells)))
    table = ImageTable(path, header, lines, 0, has_usual_header=is_usual, delimiter=sheet.delimiter, above_header=above)
    found = _with_image_column(table, index)
    return found and replace(found, split_column=_split_column(found, index.options))


def _with_image_column(table: ImageTable, index: ImageIndex) -> ImageTable | None:
    """Choose the column that names images of the dataset, or else its folders. A usual header needs no such proof."""
    probed = [table.lines[row] for row in spaced_rows(len(table.lines), PROBED_ROWS)]
    others = [column for column, name in enumerate(table.header) if not NO_IMAGE.search(name.lower())]
    with_suffix = [column for column in others if is_image_name(probed[0].cell(column))]
    named = columns_named(table.header, COLUMNS["path"])
    if table.has_usual_header and (named or [0])[0] in with_suffix:
        return replace(table, image_column=(named or [0])[0])
    ids = [column for column in others if len({line.cell(column) for line in probed}) == len(probed)]
    # Any column of numbers may seem to name numbered images, and `id` or an index may only count the rows.
    ids = [column for column in ids if not probed[0].cell(column).isdecimal() or (column < 3 and not named)]
    ids.sort(key=lambda column: normalize_header(table.header[column]) in ("", "index", "unnamed0"))
    plain = [column for column in named if normalize_header(table.header[column]) != "id"]
    for column in dict.fromkeys([*plain, *with_suffix, *named, *ids]):
        names = [line.cell(column) for line in probed]
        files = [len(index.files_named(name)) for name in names]
        folders = [column not in with_suffix and bool(index.files_in(name)) for name in names]
        if 2 * sum(folders) > len(names) and sum(folders) > files.count(1):
            return replace(table, image_column=column, names_folders=True)
        if 2 * files.count(0) < len(names) or (column in with_suffix and any(files)):
            return replace(table, image_column=column)
    return replace(table, image_column=named[0]) if table.has_usual_header and named else None


def _split_column(table: ImageTable, options: DataOptions) -> int | None:
    """Return the column with the header of splits, or else one that holds only their names."""
    if options.split_column:
        return next(iter(columns_named(table.header, [options.split_column])), None)
    if table.path.name.lower() == ROBOFLOW_TABLE:
        return None
    labels = columns_named(table.header, [options.label_column] if options.label_column else COLUMNS["label"])
    others = [column for column in range(len(table.header)) if column not in (table.image_column, *labels[:1])]
    named = [column for column in columns_named(table.header, COLUMNS["split"]) if column in others]
    if named and (table.has_usual_header or not set(table.cells(named[0])) <= {"0", "1"}):  # Else it is a class.
        return named[0]
    if table.has_usual_header and not labels:
        return None
    holds_splits = (each for each in others if all(line.cell(each).lower() in SPLIT_NAMES for line in table.lines))
    return next(holds_splits, None)
