"""Turns tables of images into rows of an image, its label and its split."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.grouping.rules import may_name_items, normalize_header
from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_columns import Evidence, LabelColumn, column_like, label_columns, only_column
from ge2ae.data.labels.label_values import clean_label
from ge2ae.data.labels.sheets import Line
from ge2ae.data.labels.tabular import COLUMNS, ImageTable, check_cells
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import (
    SPLIT_NAMES,
    TRAIN_NAMES,
    differ_in_split_alone,
    folders_of_split,
    normalize_split_name,
    split_in_cell,
    splits_named_in,
)
from ge2ae.utils.errors import DataError, format_list

#: A table with such a word in its name is what a model wrote, or a competition's form for that.
PREDICTION_WORDS = re.compile(r"pred(s|icted|ictions?)?|(sample)?sub(mit|missions?)|samplesub")
#: So is one with such a word, unless there are no other labels.
OUTPUT_WORDS = re.compile(r"results?|outputs?|features?|embeddings?|logits|scores")
#: The header under which the folders that a table names become groups, if its own would not make them so.
FOLDER_HEADER = "case"


class Row(NamedTuple):
    """One image of a label table. Its label is empty if it has none."""

    line: Line
    path: str
    label: str
    split: str


@dataclass(frozen=True)
class LabelTable:
    """A table of images and their labels.

    Attributes:
        source: The table as it was read.
        folder: Where its paths start: the split's folder that holds it, or else the dataset's.
        rows: At least one row.
        others: The columns with no role, which may tell groups, by their headers.
        notes: Which columns were read, where there was a choice.
    """

    source: ImageTable
    folder: Path
    rows: list[Row]
    others: dict[str, int]
    notes: tuple[str, ...]

    @property
    def path(self) -> Path:
        return self.source.path


def holds_predictions(path: Path) -> bool:
    """Tell by its name whether a table holds predictions, or a competition's stand-ins for them."""
    words = _words(path)
    return any(map(PREDICTION_WORDS.fullmatch, [*words, "".join(words)]))


def may_be_output(path: Path) -> bool:
    """Tell by its name whether a table may be what a model wrote."""
    return holds_predictions(path) or any(map(OUTPUT_WORDS.fullmatch, _words(path)))


def split_in_name(path: Path) -> str:
    """Return the split that a word of a table's name gives, or else that whole name."""
    return next((name for name in SPLIT_NAMES if name in _words(path)), path.stem.lower())


def own_split(path: Path, root: Path, options: DataOptions) -> str:
    """Return the split of a table's rows by its folder, or else by its name."""
    if _folder_of(path, root, options) != root:
        return path.parent.name.lower()
    is_named = path.stem.lower() in map(str.lower, options.named_splits)  # As `test_night` beside `test`.
    return path.stem.lower() if is_named else split_in_name(path)


def leading_columns(tables: list[ImageTable], root: Path, options: DataOptions) -> list[LabelColumn]:
    """Return the columns that could be the labels, in the table that speaks for all: at best, that for training."""

    def rank(candidates: list[LabelColumn]) -> tuple[Evidence, bool, int]:
        table = candidates[0].table
        is_training = normalize_split_name(own_split(table.path, root, options)) in TRAIN_NAMES
        return min(candidates[0].evidence, Evidence.HEADER), is_training, len(table.lines)

    return max(filter(None, (label_columns(table, options) for table in tables)), key=rank, default=[])


def label_tables(
    tables: list[ImageTable], candidates: list[LabelColumn], index: ImageIndex, checks_labels: bool = True
) -> list[LabelTable]:
    """Read the labels of each table that has some, given the `leading_columns`."""
    chosen = only_column(candidates, index.options) if checks_labels else candidates[0]
    columns = (chosen if table is chosen.table else column_like(chosen, table, index.options) for table in tables)
    return [label_table(column, _class_names(column, index.options), index) for column in columns if column]


def rows_by_split(tables: list[LabelTable]) -> dict[str, list[tuple[LabelTable, Row]]]:
    """Sort the rows of all tables, each with its table, by their splits."""
    splits = defaultdict(list)
    for table in tables:
        for row in table.rows:
            if not row.split:
                raise DataError(f"Line {row.line.number} of {table.path} has no split. Fill it in.")
            splits[row.split].append((table, row))
    return splits


def label_table(
    column: LabelColumn, labels: Iterable[str], index: ImageIndex, no_groups: Container[int] = ()
) -> LabelTable:
    """Give each line of a table its label and its split. `no_groups` are further columns that are like labels."""
    table, root, options = column.table, index.root, index.options
    check_cells(table, column.columns)
    split = own_split(table.path, root, options)
    folder = root if table.names_folders else _folder_of(table.path, root, options)
    splits = [split] * len(table.lines)
    if table.split_column is not None:
        splits = list(map(split_in_cell, table.cells(table.split_column)))
    rows = [
        Row(line, name, label, its_split)
        for line, label, its_split in zip(table.lines, labels, splits, strict=True)
        for name in table.names_of(line, index, split)
    ]
    if table.split_column is None and folder == root and split not in SPLIT_NAMES:
        names = _splits_in_paths([row.path for row in rows], rows)
        if not any(names):
            names = _splits_by_place(table, rows, index) or names
        rows = [row._replace(split=name or split) for row, name in zip(rows, names, strict=True)]
    others = {table.header[each]: each for each in table.other_columns if each not in column.columns}
    unused = [name for name in others if others[name] in no_groups or not may_name_items(name, options.group_by)]
    notes = _choice_notes(column, unused)
    others = {name: each for name, each in others.items() if each not in no_groups}
    if table.names_folders:
        header = table.header[table.image_column]
        others[header if may_name_items(header, options.group_by) else FOLDER_HEADER] = table.image_column
    return LabelTable(table, folder, rows, others, notes)


def _class_names(column: LabelColumn, options: DataOptions) -> Iterator[str]:
    clean = cache(lambda cell: clean_label(cell, as_written=column.is_one_hot or bool(options.single_label)))
    yield from map(clean, column.labels())


def _splits_by_place(table: ImageTable, rows: list[Row], index: ImageIndex) -> list[str | None] | None:
    """Return each row's split where a table names its images without the folders of the splits, in which they lie."""
    if not any(folders_of_split(index.root, name) for name in ("val", "dev", "test", "eval")):
        return None
    paths = []
    for row in rows:
        matches = index.files_named(row.path, table.hints(row.line))
        if len(matches) != 1:
            return None
        paths.append(matches[0].removeprefix(f"{index.root}/"))
    names = _splits_in_paths(paths, rows)
    return names if all(names) and len(set(names)) > 1 else None


def _splits_in_paths(paths: list[str], rows: list[Row]) -> list[str | None]:
    """Return each row's split by its image's folder, which keeps test images from being trained on."""
    parents = [re.split(r"[/\\]", path.lower().removeprefix("./"))[:-1] for path in paths]
    for level in zip(*parents, strict=False):  # As in images/train/ and images/test/.
        if len(set(level)) > 1 and set(level) <= set(SPLIT_NAMES):
            return list(level)
        roles = {name: splits_named_in(name) for name in set(level)}
        if len(roles) > 1 and all(differ_in_split_alone(level[0], name) for name in roles if name != level[0]):
            return [min(roles[name]) for name in level]
    tops = (folders[0] if folders else None for folders in parents)
    # A folder of trains is no split.
    return [
        top if top in SPLIT_NAMES and top != row.label.lower() else None for row, top in zip(rows, tops, strict=True)
    ]


def _choice_notes(column: LabelColumn, unused: list[str]) -> tuple[str, ...]:
    """Name the columns that are read, where others are left over or a header is unusual."""
    table = column.table
    roles = {"path": repr(table.header[table.image_column])}
    roles["label"] = "a column for each class" if column.is_one_hot else repr(column.name)
    is_plain = table.has_usual_header or column.is_one_hot
    if table.split_column is not None:
        roles["split"] = repr(table.header[table.split_column])
        is_plain &= normalize_header(roles["split"]) in COLUMNS["split"]
    if is_plain and not unused:
        return ()
    sources = ", ".join(f"the {role} from {source}" for role, source in roles.items())
    rest = f" Columns not used: {format_list(map(repr, unused))}." if unused else ""
    return (f"{table.path} gives {sources} (set by --data-option label_column=NAME, split_column=NAME).{rest}",)


def _folder_of(path: Path, root: Path, options: DataOptions) -> Path:
    name = path.parent.name
    is_split = normalize_split_name(name) in SPLIT_NAMES or name in options.named_splits
    return path.parent if is_split else root


def _words(path: Path) -> list[str]:
    return re.split(r"[^a-z]+", path.stem.lower())
