"""Reads tables that have a column for each label, and tells those columns from the others beside them."""

import math
import re
from collections import Counter, defaultdict
from functools import cache, lru_cache
from itertools import groupby

from ge2ae.data.grouping.rules import IDENTIFIER, ITEM, normalize_header
from ge2ae.data.labels.label_columns import PARTITION_HEADER, ROBOFLOW_NO_CLASS, LabelColumn, names_attribute
from ge2ae.data.labels.label_values import clean_label
from ge2ae.data.labels.numerals import readings
from ge2ae.data.labels.sheets import Line
from ge2ae.data.labels.tabular import ImageTable
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import EVAL_NAMES, normalize_split_name
from ge2ae.utils.errors import DataError

PRESENT, ABSENT, MINUS_ONE, BLANK = "present", "absent", "-1", "blank"
FLAG_NUMBERS = {1.0: PRESENT, 0.0: ABSENT, -1.0: MINUS_ONE}
#: A spreadsheet writes true and false in its own language.
FLAG_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "x", "+", "✓", "✔", "present", "positive", "pos"), PRESENT),
    **dict.fromkeys(("false", "f", "no", "n", "-", "absent", "negative", "neg"), ABSENT),
    **dict.fromkeys(("wahr", "ja", "vrai", "oui", "verdadero", "sí"), PRESENT),
    **dict.fromkeys(("falsch", "nein", "faux", "non", "falso"), ABSENT),
    **dict.fromkeys(("", "nan", "na", "n/a", "<na>", "null", "none"), BLANK),
}
#: Headers of columns that may hold 0 and 1, and are no labels.
NO_LABEL = re.compile(
    rf"(patient)?(sex|gender|age)|u?id|idx|index|unnamed\d*|{PARTITION_HEADER}"
    r"|valid|validation|holdout|group|subject|case|study|session|visit|site|hospital|cent(er|re)|scanner|batch|version"
    r"|(is)?(checked|verified|reviewed|annotated|labell?ed)|annotator|(n|num|numberof)(labels|tags|classes|findings)"
    r"|(label|tag)?(count|sum)|total|followup|(sample)?weight|width|height|[xy](min|max)|notes?|comments?"
)
#: Such a column is a label if it stands among labels, as in CelebA and Pascal VOC. At their edge, that is open.
DOUBTFUL = re.compile(
    r"train|training|val|test|(is)?((fe)?male|smok(er|ing)|pregnant)|view|\w*quality|difficult|frontal|lateral"
)
#: A column of flags may have this share of other cells, or one. They are refused, and do not hide their label.
MAX_OTHER_CELLS = 0.1
#: The same for other numbers beside 0, which may be grades of a label.
MAX_OTHER_NUMBERS = 0.5
#: A column beside the flags whose numbers go no higher may give a label's grade or probability.
MAX_GRADE = 5

#: What a line says of each label.
Flags = tuple[str | None, ...]


@lru_cache(maxsize=256)
def flag(cell: str) -> str | None:
    """Return what a cell says of a label, or `None` if it is no flag."""
    values = list(readings(cell).values())
    return FLAG_NUMBERS.get(values[0]) if values else FLAG_WORDS.get(cell.casefold())


def holds_flags(table: ImageTable, column: int) -> bool:
    """Tell whether a column holds flags, but for a few mistakes and for the placeholders of a scored split."""
    cells = table.cells(column)
    if table.split_column is not None:
        cells = [cell for cell, split in zip(cells, _splits(table), strict=True) if split not in EVAL_NAMES] or cells
    flags = Counter[str | None]()
    for cell, count in Counter(cells).items():
        flags[flag(cell)] += count
    others = flags[None]
    has_flags = PRESENT in flags or ABSENT in flags
    are_numbers = all(readings(cell) for cell in set(cells) if flag(cell) is None)
    share = MAX_OTHER_NUMBERS if are_numbers and ABSENT in flags else MAX_OTHER_CELLS
    return not others or (has_flags and others <= max(share * len(cells), 1))


def label_flags(table: ImageTable, options: DataOptions) -> list[list[int]]:
    """Return each set of columns that could be the labels, the largest first.

    Labels stand side by side and are written alike. A flag that is not, such as `smoker` before `age`, leaves it open.
    """
    names = {each: normalize_header(table.header[each]) for each in table.other_columns if any(table.cells(each))}
    names = {each: name for each, name in names.items() if name != ROBOFLOW_NO_CLASS}
    flags = [each for each in names if holds_flags(table, each)]
    plain = [each for each in names if _may_name_label(table.header[each], options)]
    if set(flags).isdisjoint(plain):
        return []
    graded = [each for each in plain if (each - 1 in flags or each + 1 in flags) and _holds_grades(table, each)]
    columns = [each for each in plain if each in flags or each in graded]
    spanned = [each for each in names if each in columns or (each in flags and columns[0] < each < columns[-1])]

    def notation(column: int) -> bool | None:
        return any(map(readings, set(table.cells(column)))) if column in columns else None

    longest = max((list(run) for key, run in groupby(names, notation) if key is not None), key=len)
    longest = longest if len(longest) > 1 else columns
    sure = [each for each in longest if not DOUBTFUL.fullmatch(names[each])] or longest
    inner = [each for each in longest if sure[0] <= each <= sure[-1]]
    choices = (spanned, columns, inner)
    return [each for place, each in enumerate(choices) if each not in choices[:place]]


def _may_name_label(header: str, options: DataOptions) -> bool:
    name = normalize_header(header)
    is_item = ITEM.fullmatch(name) or IDENTIFIER.search(header) or name == normalize_header(options.group_by or "")
    return not (is_item or NO_LABEL.fullmatch(name))


def _holds_grades(table: ImageTable, column: int) -> bool:
    """Tell whether a column has a label's probabilities or grades. They are refused, and do not hide their label."""
    values = {min(readings(cell).values(), default=math.inf) for cell in set(table.cells(column)) - {""}}
    are_grades = all(0 <= value <= 1 for value in values) or values <= set(range(MAX_GRADE + 1))
    return are_grades and len(values) > 1 and not names_attribute(table.header[column])


def flagged_names(column: LabelColumn, options: DataOptions, is_leading: bool) -> list[list[str] | None]:
    """Return the labels of each line, or `None` for a line that tells of none whether it is there.

    Args:
        column: The columns of the labels.
        options: The data options.
        is_leading: Whether this table speaks for all. Any other may have nothing but placeholders.
    """
    withheld = _withheld_lines(column, is_leading)
    rows = {line.number: _flags(column, line) for line in column.table.lines if line.number not in withheld}
    gaps = set() if options.uncertain else _checked_gaps(column, rows)
    present = (PRESENT, MINUS_ONE) if options.uncertain == PRESENT else (PRESENT,)
    names = [clean_label(header, as_written=True) for header in column.headers]
    lists = {
        row: [name for name, each in zip(names, row, strict=True) if each in present]
        for row in set(rows.values()) - gaps
    }
    return [lists.get(rows.get(line.number, ())) for line in column.table.lines]


def _withheld_lines(column: LabelColumn, is_leading: bool) -> set[int]:
    """Return the numbers of the lines of each split whose cells are all one placeholder, such as -1 or 0.5."""
    splits = defaultdict(list)
    for line, split in zip(column.table.lines, _splits(column.table), strict=True):
        splits[split].append(line)
    withheld: set[int] = set()
    for split, lines in splits.items():
        cell, *others = {line.cell(each) for line in lines for each in column.columns}
        if not others and flag(cell) != PRESENT and (split in EVAL_NAMES or not is_leading):
            withheld.update(line.number for line in lines)
    return withheld


def _splits(table: ImageTable) -> list[str]:
    if table.split_column is None:
        return [""] * len(table.lines)
    return list(map(cache(normalize_split_name), table.cells(table.split_column)))


def _flags(column: LabelColumn, line: Line) -> Flags:
    flags = tuple(flag(line.cell(each)) for each in column.columns)
    if None in flags:
        other = column.columns[flags.index(None)]
        raise DataError(
            f"Line {line.number} of {column.table.path} has {line.cell(other)!r} for {column.table.header[other]!r}. "
            "Write 0 or 1 there. If that column is no label, name those that are with --data-option label_column=A,B."
        )
    return flags


def _checked_gaps(column: LabelColumn, rows: dict[int, Flags]) -> set[Flags]:
    """Return the rows that are not filled in, and refuse a table that has two ways to say something else than 1."""
    distinct = set(rows.values())
    kinds = {each for row in distinct for each in row}
    gaps = {row for row in distinct if set(row) == {BLANK}} if kinds & {ABSENT, MINUS_ONE} else set()
    by_label = [set(each) for each in zip(*distinct - gaps, strict=True)]
    has_zero = any(ABSENT in each for each in by_label)
    for unclear in (MINUS_ONE, BLANK):
        for position, flags in enumerate(by_label):
            has_other = has_zero or BLANK in flags if unclear == MINUS_ONE else ABSENT in flags
            if unclear in flags and has_other:
                number = next(number for number, row in rows.items() if row[position] == unclear and row not in gaps)
                where = f"Line {number} of {column.table.path}"
                raise _uncertain_error(where, column.headers[position], unclear)
    return gaps


def _uncertain_error(where: str, header: str, unclear: str) -> DataError:
    if unclear == BLANK:
        return DataError(
            f"{where} has no value for {header!r}, where other lines have 0 or 1. Fill it in, or read each such cell "
            "as an absent label with --data-option uncertain=absent."
        )
    return DataError(
        f"{where} has -1 for {header!r}, which may mean uncertain, since the table marks absent labels in another "
        "way. Read each -1 as 0 with --data-option uncertain=absent, or as 1 with uncertain=present."
    )
