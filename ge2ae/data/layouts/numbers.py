"""Tables that give each image a number, which is the target of a regression."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from ge2ae.data.dataset import Dataset, Sample
from ge2ae.data.grouping.rules import IDENTIFIER, may_name_items, normalize_header
from ge2ae.data.labels.column_labels import ColumnLabels
from ge2ae.data.labels.label_columns import DATE, LABEL_HEADER, LIST_HEADER, PARTITION_HEADER, Evidence, LabelColumn
from ge2ae.data.labels.label_table import LabelTable, Row
from ge2ae.data.labels.label_values import MISSING, is_placeholder
from ge2ae.data.labels.numerals import COMMA, POINT, decimal_mark, readings
from ge2ae.data.labels.tabular import PROBED_ROWS, ImageTable, columns_named
from ge2ae.data.layouts.label_tables import table_layout
from ge2ae.data.splits import is_held_out, spaced_rows
from ge2ae.utils.errors import DataError

#: Headers that call a column the target. The last two may also head classes.
TARGET_HEADERS = ("target", "targets", "y", "gt", "groundtruth", "label", "labels")
#: Headers of numbers that count the rows, divide them, or tell of the file.
NO_TARGET = re.compile(
    r"(row|sample|record|serial|line|item|s|sl|sr)?(u?id|idx|index|no|nr)|row(num|number)?|unnamed\d*|level0|\w*indexlevel\d"
    rf"|{PARTITION_HEADER}|cv|seed|date|(sample|class)weight"
    r"|(image|img|orig|original|file|pixel)\w*(width|height|size|[wh])|width(px)?|[wh]|bytes|channels|dpi|timestamp"
    r"|(image|img|file|photo|frame|slice|class|category|label)(u?id|idx|index|no|nr|num|number)|[xy](min|max)"
    r"|class|category|sex|gender|site|batch|frame|slice|pred(s|icted|ictions?)?"
)
#: A number with a unit or a bound, such as `12 kg` or `>90`. Its column is a measurement, and the cell is refused.
QUANTITY = re.compile(r"\W{0,3}\d[\d.,' ]*\D{0,8}")
#: Codes for a missing value, unless other targets are negative too.
MISSING_CODES = (-99, -999, -9999)
#: A column that is headed `label` may number classes, if it has no more whole values than this. Any may flag two.
MAX_CLASS_NUMBERS = 20


class Targets(ColumnLabels):
    """Reads a column of numbers. A row's label is its cell."""

    noun = "the target"
    #: The decimal mark of each table, where it is known.
    marks: dict[Path, str | None]

    def candidates(self, table: ImageTable) -> list[LabelColumn]:
        plain = [column for column in table.other_columns if not self._is_no_target(table, column)]
        numeric = [column for column in plain if _holds_numbers(table, column)]
        headed = [
            each
            for each in plain
            if _has_target_header(table, each) and (each in numeric or not _is_label(table, each))
        ]
        measured = [column for column in numeric if _is_measured(table, column)]
        if headed and not (set(measured) - set(headed) and _may_hold_classes(table, headed[0])):
            return [LabelColumn(table, [column], Evidence.HEADER) for column in headed]
        columns = list(dict.fromkeys([*headed, *measured]))
        if not columns and len(plain) == 1 and (not numeric or len(set(table.cells(plain[0]))) < 3):
            columns = plain  # Its cells will show what is wrong with it.
        return [LabelColumn(table, [column], Evidence.CELLS) for column in columns]

    def named(self, table: ImageTable, columns: list[int]) -> LabelColumn:
        if len(columns) > 1:
            raise DataError("A regression has one target. Run it once for each, with --data-option label_column=NAME.")
        return LabelColumn(table, columns, Evidence.USUAL_HEADER)

    def lookalikes(self, table: ImageTable) -> Iterator[int]:
        plain = (column for column in table.other_columns if not self._is_no_target(table, column))
        yield from (column for column in plain if _holds_numbers(table, column))
        for column in table.other_columns:  # Images of one class look alike, and are no group for that.
            name = normalize_header(table.header[column])
            if LABEL_HEADER.fullmatch(name) or LIST_HEADER.fullmatch(name):
                yield column

    def row_labels(self, columns: list[LabelColumn]) -> list[list[str]]:
        cells = [column.labels() for column in columns]
        by_delimiter = defaultdict(set)
        for column, own in zip(columns, cells, strict=True):
            by_delimiter[column.table.delimiter].update(own)
        shared = {delimiter: decimal_mark(each, delimiter) for delimiter, each in by_delimiter.items()}
        self.marks = {
            table.path: self.options.decimal or shared[table.delimiter] or decimal_mark(own, table.delimiter)
            for table, own in zip((column.table for column in columns), cells, strict=True)
        }
        return cells

    def placeholders(self, labels: set[str], trained: set[str]) -> set[str]:
        """Take `?` or -1 for a gap only if all cells are such, since one that is no number must not pass unseen."""
        filled = {label for label in labels if is_placeholder(label, trained) or MISSING.fullmatch(label)}
        is_withheld = filled == labels and (len(labels) == 1 or not any(map(readings, labels)))
        return labels if is_withheld else labels & {self.blank}

    def fields(self, table: LabelTable, row: Row) -> Sample:
        values = readings(row.label)
        mark = self.marks[table.path]
        if mark in values:
            return {"target": values[mark]}
        where = f"Line {row.line.number} of {table.path} has the target {row.label!r}"
        if not values or self.options.decimal:
            with_mark = f" with a decimal {mark}" if values else ""
            raise DataError(f"{where}, which is no number{with_mark}. Write a bare number there, or remove the line.")
        if len(set(values.values())) > 1:
            raise DataError(
                f"{where}, which is {values[POINT]:g} with --data-option decimal=point and {values[COMMA]:g} with "
                "decimal=comma. Choose one."
            )
        return {"target": next(iter(values.values()))}

    def finish(self, dataset: Dataset) -> Dataset:
        assert dataset.eval is not None
        is_scored = not (is_held_out(dataset.eval) or self.options.hold_out)
        for split in dataset.splits if is_scored else [dataset.train]:
            targets = {sample["target"] for sample in split.samples}
            lowest, *others = sorted(targets) or [0]
            if lowest in MISSING_CODES and others and others[0] >= 0:
                path = next(sample["img_path"] for sample in split.samples if sample["target"] == lowest)
                raise DataError(f"{path} has the target {lowest:g}, a code for a missing value. Remove such lines.")
            if len(targets) == 1:
                problem = f"Every image of the split {split.name!r} of {self.root} has the target {targets.pop():g}"
                if split is dataset.train:
                    raise DataError(f"{problem}, so there is nothing to learn. Name another with label_column=NAME.")
                raise DataError(
                    f"{problem}, which leaves R² undefined. If the true ones are withheld, score a part of the "
                    "training split with --data-option hold_out=true."
                )
        return dataset

    def _is_no_target(self, table: ImageTable, column: int) -> bool:
        header = table.header[column]
        name = normalize_header(header)
        is_count = name.endswith("s")  # As `plants` is, where `plant` names one.
        is_item = may_name_items(header, None) and not is_count
        is_group = self.options.group_by and may_name_items(header, self.options.group_by)
        is_side = name in ("height", "heightpx") and columns_named(table.header, ["width", "widthpx"])
        return bool(NO_TARGET.fullmatch(name) or IDENTIFIER.search(header) or is_item or is_group or is_side)


def _has_target_header(table: ImageTable, column: int) -> bool:
    name = normalize_header(table.header[column])
    return name in TARGET_HEADERS and not (name == "y" and columns_named(table.header, ["x"]))


def _is_label(table: ImageTable, column: int) -> bool:
    return normalize_header(table.header[column]).startswith("label")


def _holds_numbers(table: ImageTable, column: int) -> bool:
    """Tell whether most cells of a column that have a value are numbers, with or without a unit."""
    cells = [cell for cell in table.cells(column) if cell and not MISSING.fullmatch(cell)]
    probed = [cells[row] for row in spaced_rows(len(cells), 5 * PROBED_ROWS)]
    numbers = [cell for cell in probed if readings(cell) or (QUANTITY.fullmatch(cell) and not DATE.fullmatch(cell))]
    return 2 * len(numbers) > len(probed)


def _is_measured(table: ImageTable, column: int) -> bool:
    """Tell a measurement from a constant, from a flag, and from a counter of the rows that leads them."""
    cells = table.cells(column)
    if len(set(cells) - {""}) < 2 or set(cells) <= {"", "0", "1", "0.0", "1.0"}:
        return False
    counts_rows = all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in pairwise(cells))
    return not (counts_rows and column < table.image_column)


def _may_hold_classes(table: ImageTable, column: int) -> bool:
    values = set(table.cells(column)) - {""}
    has_few = len(values) <= MAX_CLASS_NUMBERS if _is_label(table, column) else values == {"0", "1"}
    return has_few and all(map(str.isdecimal, values))


LAYOUT = table_layout("numbers", Targets, "one of numbers")
