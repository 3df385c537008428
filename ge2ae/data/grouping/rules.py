"""What the columns, folders and names of a dataset's images may say of their groups."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from ge2ae.data.grouping.partitions import factorize, groups_in_class, intersect_partitions, join_partitions
from ge2ae.data.options import BY_FOLDER, BY_REGEX, NO_GROUPS
from ge2ae.utils.errors import ConfigError, format_list

ENDING = r"(s?(u?id|no|nr|num|number|name|key|code|index|idx))?"
#: Headers that name an item, however few there are.
ITEM = re.compile(rf"(patient|participant|video|clip){ENDING}")
#: Headers that do so only if they have many values. Else they may be a kind of class, a site or a kind of scan.
LIKELY_ITEM = re.compile(
    r"(group|subject|person|individual|case|study|exam|series|scan|slide|specimen|sample|session|scene|item|product"
    rf"|part|serial|object|animal|plant|writer|lesion|track|sequence|seq|burst){ENDING}"
)
#: Any other identifier may too, unless it counts the images within an item, or names their class.
IDENTIFIER = re.compile(r"([\W_](?i:u?id)|[a-z]I[dD])$")
COUNTER = re.compile(
    r"frame|slice|tile|patch|crop|view|angle|instance|page|image|img|photo|file|class|label|categ|fold"
)
#: Words that name an item where they stand before a number in the name of a folder.
SHORT_ITEMS = ("p", "pat", "v", "vid", "id", "take", "shot", "run", "batch")
#: The number of values from which a column has many.
MIN_ITEMS = 10
#: The share of the groups that must remain when a further column joins them.
NESTED_SHARE = 0.8
NO_VALUE = {"", "-", "-1", "na", "n/a", "nan", "none", "null", "unknown", "?"}
WORD = re.compile(r"\d+|[^\W\d_]+")
SEPARATOR = re.compile(r"[\W_]+")

Columns = Mapping[str, Sequence[str]]


class Rule(NamedTuple):
    """One way to group images.

    Attributes:
        evidence: Words that complete "found by".
        keys: A number for each image, which is the same within a group.
    """

    evidence: str
    keys: np.ndarray


class _Confidence(IntEnum):
    """How surely a header names an item."""

    NONE = 0
    IDENTIFIER = 1
    LIKELY_ITEM = 2
    ITEM = 3


class _ItemColumn(NamedTuple):
    confidence: _Confidence
    values: int
    header: str
    keys: np.ndarray


def normalize_header(header: str) -> str:
    """Keep a header's letters and digits alone, in lower case."""
    return re.sub(r"[\W_]", "", header.lower())


def may_name_items(header: str, group_by: str | None) -> bool:
    """Tell whether a column may give groups: the one that `group_by` names, or else one with a likely header."""
    if group_by:
        return normalize_header(header) == normalize_header(group_by)
    return _confidence(header) > _Confidence.NONE


def names_an_item(folder: str) -> bool:
    """Tell a folder such as `clip3` or `patient_07` from a class."""
    word = re.fullmatch(r"(\D+)\d+", normalize_header(folder))
    return bool(word and (word[1] in SHORT_ITEMS or may_name_items(word[1], None)))


def given_rule(group_by: str, names: Sequence[str], columns: Columns) -> Rule:
    """Read the data option `group_by`. An image that it gives no key is a group of its own."""
    evidence = f"group_by={group_by}"
    if group_by == NO_GROUPS:
        return Rule(evidence, np.arange(len(names)))
    if group_by == BY_FOLDER:
        return Rule(evidence, factorize(name.rpartition("/")[0] for name in names))
    if group_by.startswith(BY_REGEX):
        matches = list(map(re.compile(group_by.removeprefix(BY_REGEX)).search, names))
        if not any(matches):
            raise ConfigError(f"{evidence} matches no image's path, such as {names[0]}. Change the pattern.")
        return Rule(evidence, factorize(match and (match.groups() or match[0]) for match in matches))
    for header, cells in columns.items():
        if normalize_header(header) == normalize_header(group_by):
            return Rule(evidence, _column_keys(cells))
    choices = format_list([*columns, BY_FOLDER, f"{BY_REGEX}PATTERN", NO_GROUPS], 20)
    raise ConfigError(f"The data has no column {group_by!r}. Set group_by to one of: {choices}.")


def item_rules(columns: Columns, classes: np.ndarray) -> Iterator[Rule]:
    """Yield the columns that name an item. They need no similarity, since one patient's images may look unlike."""
    found = []
    for header in filter(_confidence, columns):
        confidence = _confidence(header)
        keys = _column_keys(columns[header])
        values = int(keys.max()) + 1
        has_many = values >= MIN_ITEMS and np.median(groups_in_class(keys, classes)) > 1
        is_flag = values <= 2 and not IDENTIFIER.search(header)  # As `patient` is beside healthy controls.
        if values < len(keys) and (has_many or (confidence is _Confidence.ITEM and not is_flag)):
            found.append(_ItemColumn(confidence, values, header, keys))
    found.sort(key=lambda column: (column.confidence, column.values, column.header), reverse=True)
    groups = np.arange(len(classes))
    for column in found:
        merged = join_partitions(groups, column.keys)
        # One that cuts across the groups so far, as a number within each patient does, would join them all.
        is_nested = merged.max() + 1 >= NESTED_SHARE * min(groups.max() + 1, column.values)
        if column is found[0] or (column.confidence >= _Confidence.LIKELY_ITEM and is_nested):
            groups = merged
            yield Rule(column_evidence(column.header), column.keys)


def candidate_rules(names: Sequence[str], columns: Columns, classes: np.ndarray) -> Iterator[Rule]:
    """Yield each way to read groups, both within a class and across classes. Similarity must confirm it."""
    folders = [name.rpartition("/")[0] for name in names]
    stems = [name.rpartition("/")[2].rsplit(".", 1)[0] for name in names]
    in_folder = factorize(folders)
    for header, cells in columns.items():
        yield from _within_and_across(column_evidence(header), _column_keys(cells), classes)
    paths = {folder: folder.split("/") for folder in folders}
    for depth in range(1, 5):
        yield Rule("folders", factorize(tuple(paths[folder][:depth]) for folder in folders))
        yield from _within_and_across("folders", factorize(paths[each][-depth:][0] for each in folders), classes)
    for part in _name_parts():
        keys = factorize(part(stem) or None for stem in stems)
        yield from _within_and_across("file names", keys, intersect_partitions(in_folder, classes))


def sorted_positions(names: Sequence[str], classes: np.ndarray) -> np.ndarray:
    """Return each image's position once they are sorted by class and then by name, with `9` before `10`."""
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names]
    by_name = np.argsort(sorted(range(len(names)), key=padded.__getitem__))
    return np.lexsort((by_name, classes)).argsort()


def _confidence(header: str) -> _Confidence:
    plain = normalize_header(header)
    if ITEM.fullmatch(plain):
        return _Confidence.ITEM
    if LIKELY_ITEM.fullmatch(plain):
        return _Confidence.LIKELY_ITEM
    if IDENTIFIER.search(header) and not COUNTER.search(plain):
        return _Confidence.IDENTIFIER
    return _Confidence.NONE


def _within_and_across(evidence: str, keys: np.ndarray, scope: np.ndarray) -> Iterator[Rule]:
    """Yield a rule within `scope` and across it. Numbers often restart in a class, and a patient may be in several."""
    yield Rule(evidence, intersect_partitions(keys, scope))
    yield Rule(evidence, keys)


def _name_parts() -> Iterator[Callable[[str], tuple[str, ...]]]:
    """Yield functions that each take some words out of a file's stem."""
    for words in (slice(1), slice(2), slice(3), slice(4), slice(-1), slice(1, 2), slice(2, 3), slice(-1, None)):
        yield partial(_words_of, WORD.findall, words)
    for words in (slice(1), slice(-1), slice(-2), slice(-3), slice(None)):  # A hash is one word here.
        yield partial(_words_of, SEPARATOR.split, words)


def _words_of(split: Callable[[str], list[str]], words: slice, stem: str) -> tuple[str, ...]:
    return tuple(split(stem)[words])


def item_in_cell(cell: str) -> str | None:
    """Return one spelling for the cells that name one item, or `None` for a cell that names none."""
    value = cell.strip().casefold().removesuffix(".0")
    return None if value in NO_VALUE else value


def column_evidence(header: str) -> str:
    """Return the `evidence` of the rule that a column gives."""
    return f"the column {header!r}"


def _column_keys(cells: Sequence[str]) -> np.ndarray:
    return factorize(map(item_in_cell, cells))
