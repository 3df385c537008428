"""Turns the rows of label tables into the samples of two splits, whatever kind of label they have."""

import re
from collections import defaultdict
from pathlib import Path

from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_table import LabelTable, Row, rows_by_split
from ge2ae.data.labels.label_values import is_placeholder
from ge2ae.data.labels.table_images import SplitImages, SplitRows
from ge2ae.data.labels.tabular import ROBOFLOW_TABLE
from ge2ae.data.options import parts_of
from ge2ae.data.splits import EVAL_NAMES, normalize_split_name, partly_scored_caution, read_splits
from ge2ae.data.types import Sample, Split
from ge2ae.utils.errors import DataError, format_list, format_setting

#: A sign of damage, or of UTF-16 without its byte order mark.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


class ClassCells:
    """What the label of a row means, where it is the name of one class. Other kinds of label override this."""

    #: The label of a row that has none.
    blank = ""
    #: Ends the refusal of such a row.
    cure = " If a text such as NA is a class, add --data-option single_label=true."

    def placeholders(self, labels: set[str], trained: set[str]) -> set[str]:
        """Return those labels of a scored split that only fill a gap, given the labels of the training images."""
        return {label for label in labels if is_placeholder(label, trained)}

    def fields(self, table: LabelTable, row: Row) -> Sample:
        """Return what a row's label adds to its sample."""
        return {"gt_label": row.label}


class SplitReader:
    """Turns the rows of a split into samples, and collects what the dataset keeps of all splits that are read.

    Args:
        tables: The tables.
        index: The dataset's images.
        cells: What the labels mean, or `None` in pre-training, which takes the images whatever their labels.
    """

    def __init__(self, tables: list[LabelTable], index: ImageIndex, cells: ClassCells | None) -> None:
        options = index.options
        if options.split_column and all(table.source.split_column is None for table in tables):
            raise DataError(
                f"{tables[0].path} has no column {options.split_column!r}. Set split_column to one that it has."
            )
        splits = rows_by_split(tables)
        self.index = index
        self.options = options
        self.checks_labels = cells is not None
        self.cells = cells or ClassCells()
        self.scored = [name for name in splits if self._may_be_scored(name)]
        self.trained = {row.label for name in splits if name not in self.scored for _, row in splits[name]}
        self.withheld = [name for name in self.scored if self._is_withheld(splits[name])]
        self.splits = {name: rows for name, rows in splits.items() if name not in self.withheld}
        self.tables: dict[Path, LabelTable] = {}
        self.columns: dict[str, dict[str, str]] = defaultdict(dict)
        self._unlabelled: dict[str, int] = {}
        self._notes: list[str] = []

    def read_splits(self) -> tuple[Split, Split]:
        """Return the training split and the scored one."""
        return read_splits({name: name for name in self.splits}, self.options, self.read, may_join=True)

    def read(self, split: str) -> list[Sample]:
        """Return the samples of a split, with the names of their classes."""
        self._add_tables(split)
        rows = self._labelled_rows(split) if self.checks_labels else self.splits[split]
        for table, row in rows:
            if CONTROL_CHARACTER.search(row.path + row.label):
                problem = f"Line {row.line.number} of {table.path} has a control character"
                raise DataError(f"{problem}. Remove it, or save the file as 'CSV UTF-8'.")
        samples = self._find_images(split, rows)
        for (table, row), sample in zip(rows, samples, strict=True):
            sample |= self.cells.fields(table, row)
            for header, column in table.others.items():
                self.columns[header][sample["img_path"]] = row.line.cell(column)
        return samples

    def notes(self, train: Split, evaluation: Split) -> list[str]:
        """Say which columns were read, and which rows were not."""
        notes = [note for table in self.tables.values() for note in table.notes] + self._notes
        notes += (f"The split {name!r} has no labels, and is not used." for name in self.withheld)
        if count := self._count_unlabelled(train):
            notes.append(f"{count} images of {train.name!r} have no label, and are not used.")
        used = {*self._unlabelled, train.name, evaluation.name, *map(str.lower, self.options.named_splits)}
        if unused := [f"{name!r} ({len(rows)})" for name, rows in self.splits.items() if name not in used]:
            notes.append(f"The rows of these splits are not used: {format_list(unused)}.")
        return notes

    def cautions(self, evaluation: Split) -> tuple[str, ...]:
        """Say so if only a part of the scored split has labels."""
        count = 0 if self.options.hold_out else self._count_unlabelled(evaluation)
        return (partly_scored_caution(evaluation, count),) if count else ()

    def _find_images(self, split: str, rows: SplitRows) -> list[Sample]:
        """Return a sample without its label for each row."""
        images = SplitImages(self.index, split, rows)
        paths = [images.find(table, row) for table, row in rows]
        for (table, row), path in zip(rows, paths, strict=True):
            if path in images.finder.inexact:  # Two exact names of one file are a repeated row.
                images.finder.check_unique(path, row.path, table.path)
        self._notes += images.finder.notes()
        return [{"img_path": path} for path in paths]

    def _count_unlabelled(self, split: Split) -> int:
        return sum(count for name, count in self._unlabelled.items() if _is_named_by(name, split.name))

    def _may_be_scored(self, name: str) -> bool:
        is_usual = normalize_split_name(name) in EVAL_NAMES or _is_named_by(name, self.options.eval_split)
        return is_usual and not _is_named_by(name, self.options.train_split)

    def _is_withheld(self, rows: SplitRows) -> bool:
        """Tell whether a split has no labels. One that has only some is as good, where it would not be scored."""
        if self.options.eval_split or not self.trained:
            return False
        labels = {row.label for _, row in rows}
        gaps = self.cells.placeholders(labels, self.trained)
        return bool(gaps) if self.options.hold_out else gaps == labels

    def _add_tables(self, split: str) -> None:
        root = self.index.root
        tables = {table.path: table for table, _ in self.splits[split]}
        if len(tables) > 1 and not self.options.labels_from:
            names = format_list(path.relative_to(root) for path in tables)
            raise DataError(
                f"The split {split!r} of {root} is in several tables: {names}. "
                "Remove all but one, or name the tables to read with --data-option labels_from=FILE,FILE."
            )
        self.tables.update(tables)

    def _labelled_rows(self, split: str) -> SplitRows:
        """Leave out the rows without a label, where their table or an option says so, and refuse any others."""
        rows = self.splits[split]
        is_scored = split in self.scored and bool(self.trained)
        labels = {row.label for _, row in rows}
        gaps = self.cells.placeholders(labels, self.trained) if is_scored else labels & {self.cells.blank}
        unlabelled = [(table, row) for table, row in rows if row.label in gaps]
        self._unlabelled[split] = len(unlabelled)
        is_asked = is_scored and self.options.eval_split and gaps != labels
        if not unlabelled or is_asked or unlabelled[0][0].path.name.lower() == ROBOFLOW_TABLE:
            return [(table, row) for table, row in rows if row.label not in gaps]
        table, row = unlabelled[0]
        problem = f"Line {row.line.number} of {table.path} has no label"
        if is_scored and gaps != labels:
            raise DataError(
                f"{problem}, and {split!r} has only {len(rows) - len(unlabelled)} labels for {len(rows)} images. "
                f"Score those alone with --data-option {format_setting('eval_split', split)}, or a part of the "
                "training split with hold_out=true."
            )
        raise DataError(f"{problem}. Fill it in, or remove the line.{self.cells.cure}")


def _is_named_by(split: str, option: str | None) -> bool:
    """Tell whether a split is the one that an option names, or one of those that it joins."""
    return bool(option and split in (option.lower(), *parts_of(option.lower())))
