"""Tables that give each image any number of labels: in one cell, in a column for each, or in a row for each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ge2ae.data.dataset import Dataset, Sample, Split
from ge2ae.data.grouping.rules import may_name_items, normalize_header
from ge2ae.data.labels.column_labels import ColumnLabels
from ge2ae.data.labels.flag_columns import PRESENT, flag, flagged_names, holds_flags, label_flags
from ge2ae.data.labels.label_columns import (
    DATE,
    LABEL_HEADER,
    LIST_HEADER,
    Evidence,
    LabelColumn,
    names_attribute,
    names_count,
)
from ge2ae.data.labels.label_lists import are_multi_hot, lists_several, split_cells
from ge2ae.data.labels.label_table import LabelTable, Row
from ge2ae.data.labels.label_values import commonest_spellings, is_placeholder
from ge2ae.data.labels.numerals import readings
from ge2ae.data.labels.tabular import FRACTION, ImageTable
from ge2ae.data.layouts.label_tables import table_layout
from ge2ae.data.splits import is_held_out
from ge2ae.utils.errors import DataError, format_list

#: The header of one of several columns that each hold a name: `label1`, `label2`.
NUMBERED = re.compile(r"(label|tag|class|category|genre|finding|diagnosis)\d+")
#: In a table with a row for each image and label, such a column says whether the label is there.
PRESENCE_HEADER = re.compile(r"(is|has)?(present|presence|positive|label)|value|confidence|target|y|flag|answer|exists")
#: If a smaller share of the images has several rows, those may be slips in a table of lists.
MIN_REPEATED = 0.1
#: A cell that says that the labels are not known.
UNKNOWN = re.compile(r"\?+|#(N/A|[A-Z/0]+[!?])")


class LabelSets(ColumnLabels):
    """Reads the labels of multi-label tables. A row's label is its names, one on each line."""

    noun = "the labels"
    blank = "?"
    #: Whether the rows of an image each give one of its labels.
    has_row_for_each = False

    def candidates(self, table: ImageTable) -> list[LabelColumn]:
        texts = [column for column in table.other_columns if self._may_hold_names(table, column)]
        numbered = [each for each in texts if NUMBERED.fullmatch(normalize_header(table.header[each]))]
        headed = [[column] for column in texts if _has_label_header(table, column)] + [numbered] * bool(numbered)
        plural = [each for each in headed if _lists_several(table, each)]
        lists = [LabelColumn(table, each, Evidence.HEADER) for each in plural or headed]
        wide = [LabelColumn(table, each, Evidence.HEADER, is_one_hot=True) for each in label_flags(table, self.options)]
        if wide and len(wide[0].columns) > 1 and not (lists and _repeats_images(table)):
            return _lists_or_flags(lists, wide, is_plural=bool(plural))
        plain = [each for each in texts if not names_attribute(table.header[each]) and not _is_numeric(table, each)]
        plain = [each for each in plain if _lists_several(table, [each])] or plain
        if not plain and len(texts) == 1 == len(table.other_columns):
            plain = texts
        choices = [[column] for column in plain]
        if len(plain) > 1 and all(table.header[column].isdecimal() for column in plain):  # A name in each cell.
            choices.insert(0, plain)
        return lists or [LabelColumn(table, each, Evidence.CELLS) for each in choices]

    def named(self, table: ImageTable, columns: list[int]) -> LabelColumn:
        flags = [column for column in columns if holds_flags(table, column)]
        is_list = len(columns) == 1 and _has_label_header(table, columns[0])
        has_names = all(not any(table.cells(column)) for column in flags) and flags != columns
        return LabelColumn(table, columns, Evidence.USUAL_HEADER, is_one_hot=not (is_list or has_names))

    def lookalikes(self, table: ImageTable) -> Iterator[int]:
        yield from next(iter(label_flags(table, self.options)), [])
        yield from (column for column in table.other_columns if _has_label_header(table, column))

    def row_labels(self, columns: list[LabelColumn]) -> list[list[str]]:
        wide = (flagged_names(each, self.options, each is columns[0]) for each in columns if each.is_one_hot)
        listed = iter(self._listed_names([each for each in columns if not each.is_one_hot]))
        tables = (next(wide if column.is_one_hot else listed) for column in columns)
        return [[self.blank if names is None else "\n".join(names) for names in lines] for lines in tables]

    def placeholders(self, labels: set[str], trained: set[str]) -> set[str]:
        """Take all rows for gaps if none has a label, since a blank test table is no set of negatives."""
        names = {name for label in trained for name in label.split("\n")} - {self.blank}
        gaps = {label for label in labels if label and is_placeholder(label, names)}
        return labels if labels - gaps <= {""} else gaps

    def fields(self, table: LabelTable, row: Row) -> Sample:
        return {"gt_label": row.label.split("\n") if row.label else []}

    def finish(self, dataset: Dataset) -> Dataset:
        assert dataset.eval is not None
        trained = [name for sample in dataset.train.samples for name in sample["gt_label"]]
        # The scored split has no say, so that one fit serves any of them.
        spellings = commonest_spellings([*trained, *sorted(_names_in(dataset.eval).difference(trained))])
        train, scored = (self._with_sets(split, spellings) for split in (dataset.train, dataset.eval))
        is_fitted = bool(train.samples) and not self.options.fits_nothing
        classes = sorted(_names_in(train) if is_fitted else {*_names_in(train), *_names_in(scored)})
        if not classes:
            raise DataError(f"No image in {format_list(dataset.label_files)} has a label. Fill the labels in.")
        if is_fitted and len({frozenset(sample["gt_label"]) for sample in train.samples}) == 1:
            raise DataError(f"Every training image of {self.root} has the same labels. List only those that it shows.")
        notes = []
        if spellings:
            pairs = format_list(f"{rare!r} as {usual!r}" for rare, usual in spellings.items())
            notes.append(f"These labels are read as another spelling: {pairs}.")
        cautions = [] if is_held_out(scored) or self.options.hold_out else self._cautions(classes, scored)
        index_of = {name: index for index, name in enumerate(classes)}
        for sample in (*train.samples, *scored.samples):
            sample["gt_label"] = sorted(index_of[name] for name in sample["gt_label"] if name in index_of)
        return replace(
            dataset,
            classes=tuple(classes),
            train=train,
            eval=scored,
            notes=(*dataset.notes, *notes),
            cautions=(*dataset.cautions, *cautions),
        )

    def _may_hold_names(self, table: ImageTable, column: int) -> bool:
        header = table.header[column]
        if _has_label_header(table, column):
            return not holds_flags(table, column) or _is_blank_list(table, column)
        is_item = may_name_items(header, None) or may_name_items(header, self.options.group_by)
        cells = set(table.cells(column))
        is_other = is_item or holds_flags(table, column) or any(map(DATE.fullmatch, cells))
        return not is_other and not all(FRACTION.fullmatch(cell) and "." in cell for cell in cells - {""})

    def _listed_names(self, columns: list[LabelColumn]) -> list[list[list[str] | None]]:
        """Return the labels in each line's cells, or `None` if they are not known."""
        if not columns:
            return []
        tables = [[list(map(line.cell, each.columns)) for line in each.table.lines] for each in columns]
        is_long = any(_repeats_images(column.table) for column in columns)
        cells = [cell for lines in tables for line in lines for cell in line if not UNKNOWN.fullmatch(cell)]
        if not self.options.label_separator and _are_measurements(list(filter(None, cells))):
            raise DataError(
                f"The labels in {columns[0].table.path} look like measurements, which the task `regression` reads. "
                "If they number the labels, add --data-option label_separator=comma."
            )
        has_one_each = any(map(_has_row_for_each, columns)) or len(columns[0].columns) > 1
        lists = split_cells(cells, self.options.label_separator, has_one_each, columns[0].table.path)
        if are_multi_hot(lists.values()):
            lists = {cell: self._switched_on(flags) for cell, flags in lists.items() if flags}
        else:
            self.has_row_for_each = is_long and all(len(names) < 2 for names in lists.values())
        found: list[list[list[str] | None]] = []
        for column, lines in zip(columns, tables, strict=True):
            names = [
                [name for cell in line for name in lists[cell]] if lists.keys() >= set(line) else None for line in lines
            ]
            found.append(self._where_present(column, names) if is_long else names)
        return found

    def _switched_on(self, flags: list[str]) -> list[str]:
        names = self.options.classes or tuple(map(str, range(len(flags))))
        if len(names) != len(flags):
            raise DataError(f"Each image has {len(flags)} flags, and `classes` has {len(names)} names. Name them all.")
        return [name for name, each in zip(names, flags, strict=True) if flag(each) == PRESENT]

    def _where_present(self, column: LabelColumn, lists: list[list[str] | None]) -> list[list[str] | None]:
        """Take the labels out of the rows that say that they are absent, as those of Open Images do."""
        table = column.table
        others = (each for each in table.other_columns if each not in column.columns and holds_flags(table, each))
        presence = [each for each in others if PRESENCE_HEADER.fullmatch(normalize_header(table.header[each]))]
        if len(set(_images(table))) * len(set(table.cells(column.columns[0]))) == len(table.lines):
            presence = presence or next(iter(label_flags(table, self.options)), [])  # Each image has each row.
        if not presence:
            return lists
        flags = flagged_names(replace(column, columns=presence[:1]), self.options, is_leading=True)
        return [names if present else present for names, present in zip(lists, flags, strict=True)]

    def _with_sets(self, split: Split, spellings: dict[str, str]) -> Split:
        """Give each sample a set of names, and join those of one image where each row gives one."""
        samples: dict[object, Sample] = {}
        for row, sample in enumerate(split.samples):
            joined = samples.setdefault(
                sample["img_path"] if self.has_row_for_each else row, sample | {"gt_label": set()}
            )
            joined["gt_label"].update(spellings.get(name, name) for name in sample["gt_label"])
        return replace(split, samples=list(samples.values()))

    def _cautions(self, classes: list[str], scored: Split) -> list[str]:
        """Name the labels that only the scored split has, and refuse it if no other label tells its images apart."""
        names = _names_in(scored)
        unseen = format_list(sorted(names.difference(classes)))
        if names and names.isdisjoint(classes):
            raise DataError(
                f"The split {scored.name!r} of {self.root} has only labels that no training image has: {unseen}. "
                f"Give them the names that they have in the training split, such as {format_list(classes, 3)}."
            )
        if len({frozenset(sample["gt_label"]).intersection(classes) for sample in scored.samples}) == 1:
            raise DataError(
                f"Every image of the split {scored.name!r} of {self.root} has the same labels, so there is nothing to "
                "rank. If they are placeholders, score a part of the training split with --data-option hold_out=true."
            )
        return [f"these labels have no training image, so they are not scored: {unseen}."] if unseen else []


def _names_in(split: Split) -> set[str]:
    return {name for sample in split.samples for name in sample["gt_label"]}


def _has_label_header(table: ImageTable, column: int) -> bool:
    header = table.header[column]
    name = normalize_header(header)
    is_output = name.startswith(("pred", "prob"))
    return bool(LABEL_HEADER.fullmatch(name) or LIST_HEADER.fullmatch(name)) and not (names_count(header) or is_output)


def _is_blank_list(table: ImageTable, column: int) -> bool:
    """Tell whether a column that is headed like labels and holds only flags is one of names all the same."""
    return len(table.other_columns) == 1 or bool(re.fullmatch("labels|tags", normalize_header(table.header[column])))


def _is_numeric(table: ImageTable, column: int) -> bool:
    return all(map(readings, set(table.cells(column)) - {""}))


def _are_measurements(cells: list[str]) -> bool:
    """Tell whether all cells are numbers that seldom repeat, or that would fall apart at a decimal comma."""
    distinct = set(cells)
    return all(map(readings, distinct)) and (2 * len(distinct) > len(cells) or any("," in cell for cell in distinct))


def _lists_several(table: ImageTable, columns: list[int]) -> bool:
    """Tell by its header or by its cells whether a column lists labels."""
    is_plural = len(columns) > 1 or LIST_HEADER.fullmatch(normalize_header(table.header[columns[0]]))
    return bool(is_plural) or any(map(lists_several, set(table.cells(columns[0]))))


def _repeats_images(table: ImageTable) -> bool:
    return len(set(_images(table))) < len(table.lines)


def _images(table: ImageTable) -> Iterator[tuple[str, str]]:
    """Yield each line's image with its split, since splits may number their images alike."""
    splits = table.cells(table.split_column) if table.split_column is not None else [""] * len(table.lines)
    return zip(table.cells(table.image_column), splits, strict=True)


def _has_row_for_each(column: LabelColumn) -> bool:
    """Tell whether images come again with other labels, and too often for that to be a slip."""
    cells = defaultdict(set)
    for image, cell in zip(_images(column.table), column.table.cells(column.columns[0]), strict=True):
        cells[image].add(cell)
    repeated = sum(len(own) > 1 for own in cells.values())
    labels = set().union(*cells.values())
    joined = [label for label in labels if len(words := re.split(r"[\s,]+", label)) > 1 and labels.issuperset(words)]
    return repeated > len(joined) and repeated >= MIN_REPEATED * len(cells)


def _lists_or_flags(lists: list[LabelColumn], wide: list[LabelColumn], is_plural: bool) -> list[LabelColumn]:
    """Choose between columns of names and columns of flags. A table may have both, for the same labels."""
    if not lists:
        return wide
    for column in lists:
        text = normalize_header(" ".join(set(column.table.cells(column.columns[0]))))
        if 2 * sum(normalize_header(header) in text for header in wide[0].headers) > len(wide[0].headers):
            return [column] if is_plural else wide
    is_plain = all(normalize_header(column.name).endswith(("labels", "tags")) for column in lists)
    return lists if is_plain else [*wide, *lists]


LAYOUT = table_layout("multi-label", LabelSets, "labels such as cat|dog, or a column of 0 and 1 for each")
