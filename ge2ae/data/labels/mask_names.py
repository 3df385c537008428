"""Reads the `_classes.csv` that names the value of each class in the masks, as Roboflow writes it."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.text import read_lines
from ge2ae.utils.errors import DataError

#: It lies at the dataset's top, or as Roboflow has it, in each split's folder among the images and their masks.
CLASS_LIST = "_classes.csv"
DELIMITERS = ",;\t|"


def read_mask_names(paths: list[Path]) -> dict[int, str]:
    """Return the name of each value, in rising order, from lists that must agree."""
    name_of: dict[int, str] = {}
    for path in paths:
        for value, name in _rows(path):
            other = name_of.setdefault(value, name)
            if other != name:
                raise DataError(
                    f"The mask value {value} is {name!r} in {path}, and {other!r} elsewhere. Export the splits at once."
                )
    return dict(sorted(name_of.items()))


def check_named_as_listed(dataset: Dataset, name_of: dict[int, str], path: Path) -> None:
    """Refuse masks with a value that the list lacks, if that has shifted the names of the listed ones."""
    classes = dataset.classes
    named = {value: classes[label] for value, label in dataset.mask_classes.items() if label < len(classes)}
    unlisted = sorted(named.keys() - name_of.keys())
    if unlisted and any(name_of.get(value, name) != name for value, name in named.items()):
        raise DataError(f"The masks have the value {unlisted[0]}, which {path} does not name. Add a line for it.")


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the first number and the first name of each line. Lines above the first class are a title or a header."""
    has_begun = False
    for number, line in enumerate(read_lines(path), 1):
        try:
            row = next(csv.reader([line], delimiter=max(DELIMITERS, key=line.count), skipinitialspace=True), [])
        except csv.Error as error:
            raise DataError(f"Line {number} of {path} cannot be read ({error}). Export it again.") from error
        cells = [cell.strip() for cell in row if cell.strip()]
        if len(cells) > 1 and _whole_number(cells[0]) is None:
            cells[:2] = cells[1], cells[0]
        value = _whole_number(cells[0]) if len(cells) > 1 else None
        if line.startswith("#") or not cells or (value is None and not has_begun):
            continue
        if value is None:
            raise DataError(f"Line {number} of {path} is {line!r}. Write a mask value and a name, such as 1,cat.")
        has_begun = True
        yield value, cells[1]


def _whole_number(text: str) -> int | None:
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    return None
