"""Reads tables whose labels are not one class each. A subclass knows the columns and the cells of one kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset
from ge2ae.data.grouping.rules import normalize_header
from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_columns import Evidence, LabelColumn, is_named_for_labels, listed_headers
from ge2ae.data.labels.label_table import LabelTable, label_table, may_be_output, own_split
from ge2ae.data.labels.table_splits import ClassCells, SplitReader
from ge2ae.data.labels.tabular import ImageTable, check_cells, columns_named
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, TRAIN_NAMES, normalize_split_name
from ge2ae.utils.errors import DataError, format_list, format_setting


class ColumnLabels(ClassCells, ABC):
    """One reading of a dataset's tables."""

    cure = ""
    #: What messages call the contents of the column.
    noun: str

    def __init__(self, root: Path, options: DataOptions) -> None:
        self.root = root
        self.options = options
        self.index = ImageIndex(root, options)

    @abstractmethod
    def candidates(self, table: ImageTable) -> list[LabelColumn]:
        """Return the columns that could be the labels, where no option names them."""

    @abstractmethod
    def named(self, table: ImageTable, columns: list[int]) -> LabelColumn:
        """Return the columns that the user has named."""

    @abstractmethod
    def lookalikes(self, table: ImageTable) -> Iterable[int]:
        """Return the columns that hold such labels, whether or not they are read. None of them tells groups."""

    @abstractmethod
    def row_labels(self, columns: list[LabelColumn]) -> list[list[str]]:
        """Return the label of each line of each table, as `placeholders` and `fields` take it."""

    @abstractmethod
    def finish(self, dataset: Dataset) -> Dataset:
        """Check the labels of both splits together, and give them their final form."""

    def label_tables(self, tables: list[ImageTable]) -> list[LabelTable]:
        """Choose the columns, and read the labels of each table that has them."""
        chosen, *rivals = self.leading_columns(tables)
        if rivals:
            settings = (format_setting("label_column", each.name) for each in (chosen, *rivals))
            raise DataError(
                f"{chosen.table.path} leaves open which column has {self.noun}. Choose with --data-option and one of: "
                f"{format_list(settings, 10)}."
            )
        columns = self.columns_like(chosen, tables)
        for column in columns:
            check_cells(column.table, column.columns)
        return [
            label_table(column, labels, self.index, self._no_groups(column.table))
            for column, labels in zip(columns, self.row_labels(columns), strict=True)
        ]

    def dataset(self, reader: SplitReader) -> Dataset:
        """Read the two splits."""
        train, evaluation = reader.read_splits()
        dataset = Dataset(
            self.root,
            (),
            train,
            evaluation,
            notes=tuple(reader.notes(train, evaluation)),
            label_files=tuple(reader.tables),
            columns=dict(reader.columns),
            cautions=reader.cautions(evaluation),
        )
        return self.finish(dataset)

    def leading_columns(self, tables: list[ImageTable]) -> list[LabelColumn]:
        """Return the columns that could be the labels, in the tables that speak for all: at best, that for training."""

        def rank(candidates: list[LabelColumn]) -> tuple[bool, Evidence, bool, bool]:
            path = candidates[0].table.path
            is_training = self._split_of(candidates[0].table) in (*TRAIN_NAMES, self.options.train_split)
            evidence = min(candidates[0].evidence, Evidence.HEADER)
            return not may_be_output(path), evidence, is_training, is_named_for_labels(path)

        found = list(filter(None, map(self._by_option if self.options.label_column else self.candidates, tables)))
        if not found:
            table = max(tables, key=lambda table: len(table.other_columns))
            headers = format_list(map(repr, table.header), 20)
            wanted = repr(self.options.label_column) if self.options.label_column else f"known to hold {self.noun}"
            raise DataError(
                f"Of the columns of {table.path}, which are {headers}, none is {wanted}. "
                "Name the right one with --data-option label_column=NAME."
            )
        best = max(map(rank, found))
        leading = (column for candidates in found if rank(candidates) == best for column in candidates)
        by_name: dict[str, LabelColumn] = {}
        for column in leading:
            by_name.setdefault(normalize_header(column.name), column)
        return list(by_name.values())

    def _by_option(self, table: ImageTable) -> list[LabelColumn]:
        name = self.options.label_column or ""
        names = [name] if _columns_headed(table, [name]) else listed_headers(name)
        columns = _columns_headed(table, names)
        return [self.named(table, columns)] if names and len(columns) == len(names) else []

    def columns_like(self, chosen: LabelColumn, tables: list[ImageTable]) -> list[LabelColumn]:
        """Return `chosen`, and then its like in each other table that has labels."""
        reads_outputs = self.options.labels_from or may_be_output(chosen.table.path)
        others = (
            each for each in tables if each is not chosen.table and (reads_outputs or not may_be_output(each.path))
        )
        return [chosen, *filter(None, (self._like(chosen, table) for table in others))]

    def _like(self, chosen: LabelColumn, table: ImageTable) -> LabelColumn | None:
        # A test table keeps the training table's other columns when it loses the labels.
        own = self.candidates(table) if not self.options.label_column else []
        new = [each for each in own if len(_columns_headed(chosen.table, each.headers)) < len(each.columns)]
        if same := _columns_headed(table, chosen.headers):
            wider = (each for each in new if chosen.is_one_hot and set(each.columns) > set(same))
            return next(wider, None) or replace(chosen, table=table, columns=same)
        if not new or self._split_of(table) not in (*SPLIT_NAMES, *map(str.lower, self.options.scored_splits)):
            return None
        if len(new) == 1 and new[0].evidence > Evidence.CELLS:
            return new[0]
        raise DataError(
            f"{chosen.table.path} has {self.noun} in {chosen.name!r}, and {table.path} has {new[0].name!r} instead. "
            "Give the column one header in both."
        )

    def _split_of(self, table: ImageTable) -> str:
        """Return the split that a table is for, or else its name."""
        splits = set(table.cells(table.split_column)) if table.split_column is not None else set()
        name = splits.pop() if len(splits) == 1 else own_split(table.path, self.root, self.options)
        return normalize_split_name(name) if normalize_split_name(name) in SPLIT_NAMES else name

    def _no_groups(self, table: ImageTable) -> set[int]:
        return set(self.lookalikes(table)) - set(_columns_headed(table, filter(None, [self.options.group_by])))


def _columns_headed(table: ImageTable, names: Iterable[str]) -> list[int]:
    """Return the column of each name that the table has. `C+` and `C-` are told apart where both are there."""
    found = (
        [table.header.index(name)] if name in table.header else columns_named(table.header, [name]) for name in names
    )
    return [column for columns in found for column in columns if column in table.other_columns]
