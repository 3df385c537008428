"""Tells which columns of a table may hold the labels, by their headers and by what they hold."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from pathlib import Path

from ge2ae.data.grouping.rules import may_name_items, normalize_header
from ge2ae.data.labels.multi_label import multi_label_error
from ge2ae.data.labels.tabular import COLUMNS, FRACTION, ROBOFLOW_TABLE, ImageTable, columns_named
from ge2ae.data.options import DataOptions, format_value
from ge2ae.data.splits import SPLIT_NAMES
from ge2ae.utils.errors import DataError, format_list, format_setting

#: Headers that call a column the labels, beside the usual ones.
LABEL_HEADER = re.compile(
    r"(.*(labels?|class(es)?|classification|category|diagnos(is|tic)|species|breed|grade|groundtruth)"
    r"|target|dx|finding|disease|pathology|emotion|outcome|gt|truth|y)(id|name|idx|index|code|num|number|int|str)?"
)
#: These headers mean the label, unless a column with one of the `RIVAL_HEADERS` cuts across their classes.
PLAINEST_HEADERS = ("label", "labels", "target")
RIVAL_HEADERS = (*PLAINEST_HEADERS, "class", "classname")
#: Headers that speak of several labels.
LIST_HEADER = re.compile(
    r".*(labels|tags|classes|categories|genres?|attributes|findings|diagnoses|keywords|concepts|objects|diseases|targets"
    r"|(label|tag|class|category|attribute)(ids|names|list))|tag|attribute"
)
#: The header of a column that counts something, in lower case and with its spaces and punctuation.
COUNT_HEADER = re.compile(
    r"(n|nb|num|number)([_ .]|of|labels|tags|classes|findings).+|(.*[_ .]|label|tag)?(count|total|sum)"
)
#: Words in the header of a column that tells of a file, of how it was made, or of what a model made of it.
NO_LABEL_WORDS = re.compile(
    r"width|height|[xywh](min|max|\d)|[xwh]|bbox|size|bytes|depth|channels?|bits|mode|format|ext|extension|mime|hash|md5"
    r"|sha\d*|resolution|dpi|orientation|aspect|brightness|exposure|iso|focal|aperture|flash|lens|camera|make|device"
    r"|scanner|date|time|timestamp|datetime|year|month|day|created|modified|taken|lat|latitude|lon|lng|longitude|gps"
    r"|source|url|link|licen[cs]e|copyright|credit|author|photographer|owner|user|annotator|labell?er|reviewer|version"
    r"|caption|text|prompt|description|comments?|notes?|remarks?|quality|checked|verified|age|sex|gender|site|hospital"
    r"|clinic|cent(er|re)|location|batch|frame|slice|view|k?folds?|split|index|unnamed|path|file|filename|folder|dir"
    r"|mask|weight|pred(s|icted|ictions?)?|prob(a|s|ability)?|conf|confidence|logits?|loss|correct|cluster"
    r"|feat(ures?)?|emb(edding)?|pixel|dim"
)
#: Of those words, these may also be what is to be learnt.
TRAIT_WORDS = re.compile(r"quality|gender|sex|^view|orientation|^age")
#: The header of a column that puts each image into a fold or a split.
PARTITION_HEADER = (
    r"(k|cv|strat|stratified|group|data|(train|val|test)\w*)?(k?fold|split)(s|id|idx|index|no|nr|num|number|\d+)?"
    r"|(is|for|use|in(?!valid))(train|training|val|valid|validation|test|testing|holdout)(set)?"
)
NEVER_LABEL = re.compile(r"(patient|participant|subject|video|clip|group|lesion)\w*|\w*(width|height|folds?)")
LABELS_NAME = re.compile(r"label|truth|annot|target|diagnos|answer|solution|(?<![a-z])gt(?![a-z])")
DATE = re.compile(r"\d{1,4}[-/.:]\d\d?[-/.:]\d{1,4}([ T].*)?")
#: What the column of one class holds. Some datasets write -1 for "uncertain".
FLAG_WORDS = {"true": True, "false": False, "": False}
FLAG_NUMBERS = {1.0: True, 0.0: False, -1.0: False}
ROBOFLOW_NO_CLASS = "unlabeled"


class Evidence(IntEnum):
    """What says that a column holds the labels."""

    CELLS = 1
    HEADER = 2
    USUAL_HEADER = 3


@dataclass(frozen=True)
class LabelColumn:
    """A column that may hold the labels, or a one-hot set of columns.

    Attributes:
        table: The table that has it.
        columns: Its index, or the index of each class's column.
        evidence: What speaks for it.
        is_one_hot: Whether the headers are the classes.
        spellings: The training table's spelling of each header that this table spells otherwise.
    """

    table: ImageTable
    columns: list[int]
    evidence: Evidence
    is_one_hot: bool = False
    spellings: dict[str, str] = field(default_factory=dict)

    @property
    def headers(self) -> list[str]:
        return [self.table.header[column] for column in self.columns]

    @property
    def name(self) -> str:
        """The value of `label_column` that chooses it."""
        return format_value(self.headers) if len(self.columns) > 1 or self.is_one_hot else self.headers[0]

    def labels(self) -> list[str]:
        """Return each line's label, which is empty where it has none. An image with several is refused."""
        if not self.is_one_hot:
            return self.table.cells(self.columns[0])
        _refuse_several_classes(self.table, self.columns)
        names = (classes[0] if classes else "" for classes in _flagged(self.table, self.columns))
        return [self.spellings.get(name, name) for name in names]


def label_columns(table: ImageTable, options: DataOptions) -> list[LabelColumn]:
    """Return the columns that could be the labels, with the likeliest first. Those that say the same count once."""
    if options.label_column:
        return _named_by_option(table, options.label_column)
    if table.path.name.lower() == ROBOFLOW_TABLE:
        classes = _roboflow_columns(table)
        if classes:
            return [LabelColumn(table, classes, Evidence.HEADER, is_one_hot=True)]
    if table.header == ["1", "2"] and table.has_usual_header:
        return [LabelColumn(table, [1], Evidence.USUAL_HEADER)]
    usual = [each for each in columns_named(table.header, COLUMNS["label"]) if each in table.other_columns]
    one_hot = _one_hot(table)
    if usual and not (one_hot and len(one_hot.columns) > 2 and usual[0] in one_hot.columns):
        return _with_rivals(table, usual[0], options)
    likely = _likely_columns(table, options)
    flags = _flag_columns(table)
    headed = [each for each in likely if _has_label_header(table, each) and (each not in flags or len(flags) < 3)]
    found = [LabelColumn(table, [column], Evidence.HEADER) for column in headed]
    found += [one_hot] if one_hot else []
    likely = likely or _unlikely_columns(table, options)
    return _distinct(found or [LabelColumn(table, [column], Evidence.CELLS) for column in likely])


def only_column(candidates: list[LabelColumn], options: DataOptions) -> LabelColumn:
    """Return the one column that could be the labels, and refuse several."""
    table = candidates[0].table
    if candidates[0].evidence is Evidence.CELLS:  # With no header to go by, `quality` is as likely as `side`.
        flags = [column for column in _flag_columns(table) if not names_attribute(table.header[column])]
        if all(each.columns[0] in flags for each in candidates):
            _refuse_several_classes(table, flags)
        others = [LabelColumn(table, [column], Evidence.CELLS) for column in _class_like_columns(table, options)]
        candidates = _distinct([*candidates, *others])
    if len(candidates) > 1:
        settings = (format_setting("label_column", each.name) for each in candidates)
        raise DataError(
            f"Several columns of {table.path} could be the labels. Choose with --data-option and one of: "
            f"{format_list(settings, 10)}."
        )
    if not options.label_column and not candidates[0].is_one_hot:
        _refuse_count_of_labels(table, candidates[0].columns[0])
    return candidates[0]


def is_named_for_labels(path: Path) -> bool:
    """Tell whether a file's name says that it labels the images, as `ground_truth.csv` and `train.csv` do."""
    name = path.stem.lower()
    return bool(LABELS_NAME.search(name)) or name in SPLIT_NAMES


def column_like(chosen: LabelColumn, table: ImageTable, options: DataOptions) -> LabelColumn | None:
    """Return the column of another table that holds such labels as `chosen` does, or `None` if it has no labels."""
    if chosen.is_one_hot:
        if one_hot := _one_hot_like(chosen, table):
            return one_hot
    elif same := [each for each in columns_named(table.header, chosen.headers) if each in table.other_columns]:
        return LabelColumn(table, same, chosen.evidence)
    # A test table keeps the training table's other columns when it loses the labels.
    others = [each for each in label_columns(table, options) if not columns_named(chosen.table.header, each.headers)]
    known = set(chosen.labels())
    fitting = (each for each in others if each.evidence is Evidence.USUAL_HEADER or set(each.labels()) <= known)
    return next(fitting, None)


def listed_headers(label_column: str) -> tuple[str, ...]:
    """Read the data option `label_column` as a list, as every option of lists is read."""
    return DataOptions.parse({"labels_from": label_column}).labels_from or ()


def is_one_to_one(pairs: Iterable[tuple[object, object]]) -> bool:
    """Tell whether two labellings of some images make the same classes, whatever they call them."""
    distinct = set(pairs)
    return len(distinct) == len({first for first, _ in distinct}) == len({second for _, second in distinct})


def is_rival(header: str, cells: Sequence[object], label_header: str, labels: Sequence[object]) -> bool:
    """Tell whether a column that is headed like labels has as good a claim as `labels`, and makes other classes."""
    pairs = set(zip(labels, cells, strict=True))
    if not 1 < len(set(cells)) < len(cells) or is_one_to_one(pairs):
        return False
    if normalize_header(label_header) not in PLAINEST_HEADERS:
        return True
    are_nested = len(pairs) == max(len(set(labels)), len(set(cells)))  # One only has finer classes than the other.
    return normalize_header(header) in RIVAL_HEADERS and not are_nested


def _one_hot_like(chosen: LabelColumn, table: ImageTable) -> LabelColumn | None:
    """Return the columns of `chosen`'s classes in another table, and of any class that only this table has."""
    known = {header.lower(): header for header in chosen.headers}
    same = [column for column in table.other_columns if table.header[column].lower() in known]
    if not any(_flag(line.cell(column)) for line in table.lines for column in same):  # As 0.25 in every cell.
        return None
    old = {ROBOFLOW_NO_CLASS, *map(str.lower, chosen.table.header)}
    new = [each for each in _flag_columns(table) if table.header[each].lower() not in old]
    columns = [*same, *(column for column in new if not names_attribute(table.header[column]))]
    others = [table.header[column] for column in same if table.header[column] not in chosen.headers]
    return LabelColumn(table, columns, chosen.evidence, True, {header: known[header.lower()] for header in others})


def _roboflow_columns(table: ImageTable) -> list[int]:
    """Return the columns of the classes. A cell that is no flag is refused later, and must not hide its class."""
    columns = [column for column in table.other_columns if table.header[column].lower() != ROBOFLOW_NO_CLASS]
    return [column for column in columns if any(cell and _flag(cell) is not None for cell in table.cells(column))]


def _named_by_option(table: ImageTable, name: str) -> list[LabelColumn]:
    if column := columns_named(table.header, [name]):
        return [LabelColumn(table, column, Evidence.USUAL_HEADER)]
    names = listed_headers(name)
    columns = columns_named(table.header, names)
    is_one_hot = len(columns) == len(names) > 1 and set(columns) <= set(_flag_columns(table))
    return [LabelColumn(table, columns, Evidence.USUAL_HEADER, is_one_hot=True)] if is_one_hot else []


def _with_rivals(table: ImageTable, first: int, options: DataOptions) -> list[LabelColumn]:
    """Return a column with a usual header, and those that put it in doubt."""
    likely = _likely_columns(table, options)
    rivals = [column for column in likely if _has_label_header(table, column)]
    if first in likely:
        own, labels = table.header[first], table.cells(first)
        rivals = [column for column in rivals if is_rival(table.header[column], table.cells(column), own, labels)]
    return _distinct([LabelColumn(table, [column], Evidence.USUAL_HEADER) for column in (first, *rivals)])


def _distinct(candidates: list[LabelColumn]) -> list[LabelColumn]:
    by_partition: dict[tuple[int, ...], LabelColumn] = {}
    for candidate in candidates:
        numbers: dict[str, int] = {}
        partition = tuple(numbers.setdefault(label, len(numbers)) for label in candidate.labels())
        by_partition.setdefault(partition, candidate)
    return list(by_partition.values())


def _likely_columns(table: ImageTable, options: DataOptions) -> list[int]:
    """Return the class-like columns whose headers do not say that they are something else."""

    def is_other(column: int) -> bool:
        header = table.header[column]
        return names_attribute(header) or (may_name_items(header, None) and not _has_label_header(table, column))

    return _class_like_columns(table, options, skip=is_other)


def _unlikely_columns(table: ImageTable, options: DataOptions) -> list[int]:
    """Return columns such as `gender` or `landmark_id`, if the table is named for labels or tells one trait alone."""
    columns = _class_like_columns(table, options)
    is_one_trait = len(columns) == 1 and TRAIT_WORDS.search(normalize_header(table.header[columns[0]]))
    return columns if is_one_trait or is_named_for_labels(table.path) else []


def _class_like_columns(
    table: ImageTable, options: DataOptions, skip: Callable[[int], bool] = lambda _: False
) -> list[int]:
    """Return the columns whose values repeat as classes do, and that name no groups."""
    columns = []
    for column in table.other_columns:
        header = normalize_header(table.header[column])
        if skip(column) or NEVER_LABEL.fullmatch(header) or header == normalize_header(options.group_by or ""):
            continue
        cells = list(filter(None, table.cells(column)))
        values = set(cells)
        repeats = len(values) < len(cells) if _has_label_header(table, column) else 2 * len(values) <= len(cells)
        if len(values) > 1 and repeats and not any(FRACTION.fullmatch(each) or DATE.fullmatch(each) for each in values):
            columns.append(column)
    return columns


def _has_label_header(table: ImageTable, column: int) -> bool:
    name = normalize_header(table.header[column])
    is_coordinate = name == "y" and columns_named(table.header, ["x"])
    return bool(LABEL_HEADER.fullmatch(name)) and not is_coordinate


def names_attribute(header: str) -> bool:
    """Tell whether a header speaks of a file, of how it was made, or of what a model made of it."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()
    words = [*re.findall(r"[^\W\d_]+", spaced), *re.findall(r"[^\W_]+", spaced)]
    is_model_output = any(word.startswith(("pred", "prob")) for word in words)
    is_label = LABEL_HEADER.fullmatch(normalize_header(header)) and not is_model_output
    return not is_label and any(map(NO_LABEL_WORDS.fullmatch, words))


def names_count(header: str) -> bool:
    """Tell whether a header speaks of a count, as `n_tags` and `total` do."""
    return bool(COUNT_HEADER.fullmatch(header.lower()))


@lru_cache(maxsize=256)
def _flag(cell: str) -> bool | None:
    """Read a cell of a one-hot column, or return `None` if it is none."""
    try:
        return FLAG_NUMBERS.get(float(cell.replace(",", ".")))
    except ValueError:
        return FLAG_WORDS.get(cell.lower())


def _flag_columns(table: ImageTable) -> list[int]:
    return [each for each in table.other_columns if all(_flag(line.cell(each)) is not None for line in table.lines)]


def _flagged(table: ImageTable, columns: list[int]) -> list[list[str]]:
    """Return, for each line, the headers of the columns in which it has a 1."""
    classes = []
    for line in table.lines:
        flags = {table.header[column]: _flag(line.cell(column)) for column in columns}
        if None in flags.values():
            header = next(header for header, flag in flags.items() if flag is None)
            raise DataError(f"Line {line.number} of {table.path} has neither 0 nor 1 for {header!r}. Write one.")
        classes.append([header for header, flag in flags.items() if flag])
    return classes


def _one_hot(table: ImageTable) -> LabelColumn | None:
    """Return the columns among which each line has exactly one 1. Flags such as `checked` may stand beside them."""
    flags = _flag_columns(table)
    plain = [column for column in flags if not names_attribute(table.header[column])]
    for columns in (flags, plain):
        if len(columns) > 1 and all(len(classes) == 1 for classes in _flagged(table, columns)):
            is_attribute = all(names_attribute(table.header[column]) for column in columns)
            return None if is_attribute else LabelColumn(table, columns, Evidence.HEADER, is_one_hot=True)
    return None


def _refuse_count_of_labels(table: ImageTable, column: int) -> None:
    """Refuse a count as the classes, where other columns give each image several labels."""
    header = table.header[column]
    if not names_count(header):
        return
    others = [each for each in table.other_columns if each != column]
    _refuse_several_classes(table, [each for each in _flag_columns(table) if each in others])
    for name in (table.header[each] for each in others):
        if LIST_HEADER.fullmatch(normalize_header(name)) and not names_count(name):
            raise DataError(
                f"{table.path} lists labels in {name!r}, which the task `multi-label` reads. If the counts are the "
                f"classes, add --data-option {format_setting('label_column', header)}."
            )


def _refuse_several_classes(table: ImageTable, columns: list[int]) -> None:
    for line, classes in zip(table.lines, _flagged(table, columns), strict=True):
        if len(classes) > 1:
            evidence = f"Line {line.number} of {table.path} has the labels {format_list(classes)}"
            setting = format_setting("label_column", classes[0])
            raise multi_label_error(evidence, f" To tell one class from the rest, add --data-option {setting}.")
