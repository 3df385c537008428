"""A table of paths and labels: one file for each split, or a single file with or without a split column."""

import csv
import io
import re
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from unicodedata import normalize

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.listing import IMAGE_SUFFIXES, list_tables, unread_tables
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, number_classes, read_splits
from ge2ae.errors import UserError, some_of
from ge2ae.limits import read_annotations

#: Headers in order of preference, in lower case and without spaces or punctuation.
COLUMNS = {
    "path": (
        "path",
        "filepath",
        "imagepath",
        "imgpath",
        "filename",
        "file",
        "image",
        "imagename",
        "img",
        "imageid",
        "id",
    ),
    "label": ("label", "class", "classname", "category", "target", "labels"),
    "split": ("split", "set", "subset"),
}
DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER = 20

Row = tuple[int, dict[str, str]]  # The line's number, and its cells by their role.


def read(root: Path, options: DataOptions) -> Dataset | None:
    files = list_tables(root)
    tables = {path: rows for path in files if (rows := _rows(path))}
    if not tables:
        return None
    named = {path: _split_named(path) for path in tables}
    splits: dict[str, list[tuple[Path, Row]]] = defaultdict(list)
    for path, rows in tables.items():
        for number, cells in rows:
            if cells.get("split") == "":
                raise UserError(f"Line {number} of {path} has no split. Fill it in.")
            splits[cells.get("split", _split_by_place(cells["path"], named[path])).lower()].append(
                (path, (number, cells))
            )
    train, evaluation = read_splits(splits, options, lambda rows: [_sample(root, path, *row) for path, row in rows])
    classes, notes = number_classes(train, evaluation, root), [*unread_tables(p for p in files if p not in tables)]
    if unused := [
        f"{name!r} ({len(rows)})" for name, rows in splits.items() if name not in (train.name, evaluation.name)
    ]:
        notes.append(f"The rows of these splits are not used: {some_of(unused)}.")
    spellings = Counter(name.casefold() for name in classes)
    if alike := some_of(name for name in classes if spellings[name.casefold()] > 1):
        notes.append(f"These labels differ only in case, and count as different classes: {alike}.")
    return Dataset(root, classes, train, evaluation, notes=tuple(notes))


def _split_named(path: Path) -> str:
    words = re.split(r"[^a-z]+", path.stem.lower())
    return next((name for name in SPLIT_NAMES if name in words), path.stem.lower())


def _split_by_place(image: str, table_split: str) -> str:
    """A table that names no split leaves it to the images' folders, lest test images be trained on."""
    folder = re.split(r"[/\\]", image.removeprefix("./"))[0].lower()
    return folder if table_split not in SPLIT_NAMES and folder in SPLIT_NAMES else table_split


def _rows(path: Path) -> list[Row]:
    """The delimiter is the one under which a header appears. With no header, a line is a path and a label."""
    try:
        text = read_annotations(path).decode("utf-8-sig", "replace")  # Only the cells in use must be sound.
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
            for index, (_, cells) in enumerate(lines[:LINES_BEFORE_HEADER]):
                if columns := _columns(cells):
                    return [_row(path, *line, columns, len(cells)) for line in lines[index + 1 :]]
                if index == 0 and len(cells) == 2 and cells[0].lower().endswith(IMAGE_SUFFIXES):
                    return [_row(path, *line, {"path": 0, "label": 1}, 2) for line in lines]
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV ({error}). Save it again.") from error
    return []


def _columns(header: list[str]) -> dict[str, int] | None:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    found = {role: [names.index(name) for name in known if name in names] for role, known in COLUMNS.items()}
    return {role: places[0] for role, places in found.items() if places} if found["path"] and found["label"] else None


def _row(path: Path, number: int, cells: list[str], columns: dict[str, int], width: int) -> Row:
    if any(cells[width:]):
        raise UserError(f"Line {number} of {path} has more cells than the header. Quote any that holds the delimiter.")
    return number, {role: cells[index] if index < len(cells) else "" for role, index in columns.items()}


def _sample(root: Path, table: Path, number: int, cells: dict[str, str]) -> Sample:
    if "\N{REPLACEMENT CHARACTER}" in cells["path"] + cells["label"]:
        raise UserError(f"Line {number} of {table} is not UTF-8. Save the file as 'CSV UTF-8'.")
    if not cells["label"]:
        raise UserError(f"Line {number} of {table} has no label. Fill it in, or remove the line.")
    name = cells["path"].replace("\\", "/")
    spellings = dict.fromkeys([name, normalize("NFC", name), normalize("NFD", name)])  # macOS stores accents apart.
    split, label = cells.get("split", _split_named(table)), normalize("NFC", " ".join(cells["label"].split()))
    suffixes = ("",) if name.lower().endswith(IMAGE_SUFFIXES) else ("", *IMAGE_SUFFIXES)  # Kaggle's ids have none.
    for folder in (root, root / split, root / f"{split}_images", root / "images", root / "train"):
        for suffix, spelling in product(suffixes, spellings):
            if (folder / (spelling + suffix)).is_file():
                return {"img_path": str(folder / (spelling + suffix)), "gt_label": label}
    raise UserError(
        f"Line {number} of {table} names the image {name!r}, which is not there. Give its path from {root}."
    )


LAYOUT = Layout("classes", "train.csv and val.csv, or one .csv, with the columns path and label", read)
