"""Refuses labels that give an image several classes."""

import re
from collections.abc import Iterable
from pathlib import Path

from ge2ae.utils.errors import DataError

#: A label that is a list, a tuple or a set, as Python or JSON writes it.
LIST_LABEL = re.compile(r"\[.*[,\s].*\]|\(['\"\d].*,.+\)|\{.*,.*\}")
#: What may stand between several labels in one cell.
LABEL_SEPARATORS = "|;, "


def multi_label_error(evidence: str, cure: str = "") -> DataError:
    """Return the error for a dataset whose images have several labels."""
    problem = f"{evidence}, and multi-label data is for the task `multi-label`, not for this one."
    return DataError(f"{problem} Give each image one label, or name another column with label_column=NAME.{cure}")


def check_single_labels(labels: Iterable[str], root: Path) -> None:
    """Refuse labels that name several classes, such as `cat|dog`."""
    labels = sorted(labels)
    lists = filter(LIST_LABEL.fullmatch, labels)
    combinations = (_combined_label(labels, separator) for separator in LABEL_SEPARATORS)
    example = next(lists, None) or next(filter(None, combinations), None)
    if example:
        cure = " If such a label is one class, add --data-option single_label=true."
        raise multi_label_error(f"The label {example!r} in {root} names several classes", cure)


def _combined_label(labels: list[str], separator: str) -> str | None:
    """Return a label that joins several classes by `separator`, if the labels are those of a multi-label dataset.

    `tench, Tinca tinca` and `sports car` are names. In a multi-label dataset, the parts of a label come back alone.
    """
    parts = {label: frozenset(filter(None, map(str.strip, label.split(separator)))) for label in labels}
    known = set(parts.values())
    compound = [label for label in labels if len(parts[label]) > 1]
    made_of_labels = [label for label in compound if all(frozenset([part]) in known for part in parts[label])]
    # One word more than another name is usual, as in `car` and `sports car`, unless that name has several itself.
    min_parts = 3 if separator == " " else 2
    extends_a_label = [
        label
        for label in compound
        if len(parts[label]) >= min_parts and any(parts[label] - {part} in known for part in parts[label])
    ]
    suspects = {*made_of_labels, *extends_a_label}
    is_certain = made_of_labels and separator in "|;"
    # `orange`, `juice` and `orange juice` may well be three classes among many.
    is_common = 2 * len(suspects) > len(compound) >= len(labels) / 4
    return min(suspects) if suspects and (is_certain or is_common) else None
