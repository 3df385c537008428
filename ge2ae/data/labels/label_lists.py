"""Reads cells that list several labels, and tells what stands between those."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ge2ae.data.labels.label_values import WHOLE_NUMBER, clean_label
from ge2ae.utils.errors import DataError

#: Values of `label_separator`, beside a character.
SEPARATOR_WORDS = {"space": " ", "comma": ",", "tab": "\t", "none": None}
#: These stand between labels wherever they occur.
SURE_SEPARATORS = re.compile(r"[|;\t\r\n\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]")
#: These may as well be part of a name. The likelier separators come first.
OTHER_SEPARATORS = ",+/& "
#: A separator may be a slip if another mark occurs in this many times as many rows.
STRAY_ROWS = 10
#: A list, a tuple, a set or an array, as JSON, Python, NumPy, R or PostgreSQL writes it.
BRACKETS = re.compile(r"\[([^\[\]]*|\s*['\"].*)\]|\{(.*)\}|(?:c|set)?\(([^()]*|\s*['\"].*)\)", re.DOTALL)
QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
#: What people and programs write for an image that shows none of the labels.
NO_LABELS = re.compile(r"[-\N{EN DASH}\N{EM DASH}]*|none|nan|null|n/?a|<na>|no[ _]labels?", re.IGNORECASE)
BIT = re.compile(r"[01](\.0*)?|true|false", re.IGNORECASE)
#: Two words that only occur side by side may be one name, if they do so in this many rows.
MIN_ROWS_OF_A_NAME = 3

#: The labels in each distinct cell.
Lists = dict[str, list[str]]


def split_cells(cells: Sequence[str], separator: str | None, has_row_for_each: bool, path: Path) -> Lists:
    """Return the labels in each cell.

    Args:
        cells: All cells of the column, in all tables.
        separator: The data option `label_separator`.
        has_row_for_each: Whether images come again with other labels, so that a cell need not hold several.
        path: The table that an error names.
    """
    rows = Counter(cells)
    quoted = {cell: names for cell in rows if (names := _quoted_names(cell)) is not None}
    bare = {cell: [_inside_brackets(cell)] for cell in rows if cell not in quoted}
    bare = {cell: [] if NO_LABELS.fullmatch(texts[0]) else texts for cell, texts in bare.items()}
    if separator:
        mark = SEPARATOR_WORDS.get(separator.lower(), separator)
        bare = _split(bare, lambda text: text.split(mark)) if mark else bare
    elif not any(quoted.values()):  # Beside lists, a bare text is a list of one.
        bare = _split_as_seen(bare, rows, has_row_for_each, path)
    return _split(quoted | bare, lambda text: [text])


def lists_several(cell: str) -> bool:
    """Tell whether a cell plainly holds a list."""
    return bool(BRACKETS.fullmatch(cell) or SURE_SEPARATORS.search(cell))


def _quoted_names(cell: str) -> list[str] | None:
    """Return the names in a list whose items are quoted, or the keys of a JSON object that are switched on."""
    if not (BRACKETS.fullmatch(cell) and QUOTED.search(cell)):
        return None
    with suppress(ValueError, RecursionError):
        items = json.loads(cell)
        return [str(item) for item in items if item is not None and (isinstance(items, list) or items[item])]
    if re.search(r"[^\s,]", QUOTED.sub("", _inside_brackets(cell)).replace("np.str_()", "")):
        return None
    return [re.sub(r"\\(.)", r"\1", single or double) for single, double in QUOTED.findall(cell)]


def _inside_brackets(cell: str) -> str:
    match = BRACKETS.fullmatch(cell)
    return "".join(filter(None, match.groups())).strip() if match else cell


def _split(lists: Lists, split: Callable[[str], list[str]]) -> Lists:
    def names(texts: list[str]) -> list[str]:
        cleaned = (clean_label(name, as_written=True) for text in texts for name in split(text))
        return [name for name in cleaned if name not in ("", "nan")]  # pandas joins missing values in as `nan`.

    return {cell: names(texts) for cell, texts in lists.items()}


def _split_as_seen(lists: Lists, rows: Counter[str], has_row_for_each: bool, path: Path) -> Lists:
    """Split at each mark that the cells show to stand between labels. Names hold commas and spaces too."""
    used = next((match[0] for cell in rows if (match := SURE_SEPARATORS.search(cell))), None)
    lists = _split(lists, SURE_SEPARATORS.split)
    for mark in "" if has_row_for_each else OTHER_SEPARATORS:
        texts = Counter[str]()
        for cell, names in lists.items():
            texts.update(dict.fromkeys(map(str.casefold, names), rows[cell]))
        pieces = {text: list(filter(None, map(str.strip, text.split(mark)))) for text in texts}
        if not any(mark in text for text in texts):
            continue
        split_rows = sum(rows[cell] for cell, names in lists.items() if len(names) > 1)
        if split_rows or mark not in ", ":
            separates = _also_separates(mark, pieces, texts, split_rows)
        else:
            separates = _separates(mark, pieces, texts)
        if separates is None:
            example = max(texts, key=lambda text: len(pieces[text]))
            several, one = (_setting(each) for each in (mark, used))
            raise DataError(
                f"In {path}, {example!r} may be one label or several. Add --data-option label_separator={several} for "
                f"several, or label_separator={one} for one. If both occur, write | between all labels."
            )
        if separates:
            lists = _split(lists, re.compile(re.escape(mark)).split)
            used = used or mark
    return lists


def _setting(mark: str | None) -> str:
    return next((word for word, each in SEPARATOR_WORDS.items() if each == mark), shlex.quote(mark or ""))


def _also_separates(mark: str, pieces: Lists, rows: Counter[str], split_rows: int) -> bool | None:
    """Tell the same of a mark that is seldom a separator, or that stands beside one which splits `split_rows`."""
    compounds = [text for text in pieces if mark in text]
    joined = [text for text in compounds if all(piece in pieces for piece in pieces[text])]
    if len(joined) == len(compounds) and (mark == "," or not split_rows):
        return True
    if split_rows and mark in ", " and sum(rows[text] for text in compounds) > STRAY_ROWS * split_rows:
        return None if _separates(mark, pieces, rows) else False
    if not split_rows and _separates(mark, pieces, rows):
        return None
    return None if joined and (mark == "," or not split_rows) else False


def _separates(mark: str, pieces: Lists, rows: Counter[str]) -> bool | None:
    """Tell whether a comma or a space stands between labels, or return `None` if that is open.

    Labels come back in other company. Most words of names, as in `sports car` or `tench, Tinca tinca`, do not.
    """
    compounds = [own for own in pieces.values() if len(own) > 1]
    company = Counter(piece for own in set(map(frozenset, pieces.values())) for piece in own)
    if not compounds or all(map(WHOLE_NUMBER.fullmatch, company)):
        return True
    recurring = {piece for piece, count in company.items() if count > 1}
    if mark == ",":
        share = sum(not recurring.isdisjoint(own) for own in compounds) / len(compounds)
        return True if share > 0.5 else None
    if any("_" in piece for own in compounds for piece in own):  # It stands for the space within a name.
        return True if recurring else None
    if not any(recurring.issuperset(own) for own in compounds) and not any(own[0] in pieces for own in compounds):
        return False
    is_common = 2 * len(recurring) > len(company)
    return True if is_common and not _has_fixed_pair(pieces, rows) else None


def _has_fixed_pair(pieces: Lists, rows: Counter[str]) -> bool:
    """Tell whether two words only ever occur side by side, as `traffic light` does."""
    counts = Counter[str | tuple[str, str]]()
    for text, words in pieces.items():
        counts.update(dict.fromkeys([*words, *pairwise(words)], rows[text]))
    pairs = (each for each in counts if isinstance(each, tuple))
    return any(counts[pair[0]] == counts[pair[1]] == counts[pair] >= MIN_ROWS_OF_A_NAME for pair in pairs)


def are_multi_hot(lists: Iterable[Collection[str]]) -> bool:
    """Tell whether the lists hold a 0 or a 1 for each label, as `[0, 1, 0]` does, in place of the labels' numbers."""
    filled = list(filter(None, lists))
    are_flags = all(BIT.fullmatch(each) for own in filled for each in own)
    lengths = set(map(len, filled))
    return are_flags and len(lengths) == 1 and min(lengths) > 1
