"""What a split spreads evenly, for each kind of label: classes, or ranges of a number."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge2ae.data.grouping.partitions import factorize
from ge2ae.data.label_kinds import LabelKind
from ge2ae.data.types import Sample

#: A range of numbers has about this many groups or more, so that each of five folds gets one.
MIN_GROUPS = 5
MAX_RANGES = 20
#: The search for groups compares images within a range, which must hold many items for that.
SEARCHED_RANGES = 4


class Strata(NamedTuple):
    """An entry for each image and each stratum that it is in. An image with one class has one entry.

    Attributes:
        groups: Each entry's group.
        classes: Each entry's stratum.
        images: The index of each image's first entry.
    """

    groups: np.ndarray
    classes: np.ndarray
    images: np.ndarray


def labels_of(samples: Iterable[Sample], kind: LabelKind) -> list[Any]:
    """Return each sample's class, list of classes or number. Those with any other labels are all of one class."""
    if kind.image_label == "number":
        return [float(sample["target"]) for sample in samples]
    labels = [sample.get("gt_label") for sample in samples]
    return labels if kind.image_label == "classes" else [each if isinstance(each, int | str) else "" for each in labels]


def stratify(labels: Sequence[Any], groups: np.ndarray) -> Strata:
    """Return the strata of images that each have a class, a list of classes or a float."""
    if not isinstance(next(iter(labels), None), list | tuple | float):
        return Strata(groups, factorize(labels), np.arange(len(labels)))
    if isinstance(labels[0], float):
        labels = [[each] for each in _ranges_of_groups(np.array(labels), groups).tolist()]
    # The stratum of all images comes first. It keeps the parts' sizes right, and lets every image be scored.
    entries = [["all", *(own or ["none"])] for own in labels]
    counts = np.array(list(map(len, entries)))
    return Strata(groups.repeat(counts), factorize(each for own in entries for each in own), counts.cumsum() - counts)


def label_partition(labels: Sequence[Any]) -> np.ndarray:
    """Return the partition into images with the same class, the same classes or a similar number."""
    if isinstance(next(iter(labels), None), float):
        values = np.array(labels)
        return factorize((values if could_number_classes(values) else _ranges(values, SEARCHED_RANGES)).tolist())
    return factorize(tuple(each) if isinstance(each, list) else each for each in labels)


def rarest_labels(lists: Sequence[Sequence[int]]) -> np.ndarray:
    """Return the partition of images by the rarest of their labels."""
    counts = Counter(label for labels in lists for label in labels)
    return factorize(min(labels, key=counts.__getitem__, default=-1) for labels in lists)


def repeat_like_classes(labels: Sequence[Any]) -> bool:
    """Tell whether numbers or lists of labels repeat so often that their table may be one for classification."""
    has_fractions = any(isinstance(each, float) and not each.is_integer() for each in labels)
    return len(labels) >= (MIN_GROUPS if has_fractions else 2) * len(set(map(str, labels)))


def could_number_classes(values: np.ndarray) -> bool:
    """Tell whether numbers are 0 or 1 and the next ones, each many times, as grades and counts are."""
    distinct = np.unique(values)
    is_gapless = distinct[0] in (0, 1) and bool((np.diff(distinct) == 1).all())
    return is_gapless and len(values) >= MIN_GROUPS * len(distinct)


def _ranges_of_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give each image the range in which the mean of its group lies. Numbers that may be classes are split as those."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if repeat_like_classes(values.tolist()) and len(sizes) >= 2 * len(np.unique(values)):
        return values
    means = np.bincount(groups, values) / sizes
    return _ranges(means, min(len(means) // MIN_GROUPS, MAX_RANGES))[groups]


def _ranges(values: np.ndarray, count: int) -> np.ndarray:
    """Number up to `count` ranges that hold equally many values. Equal values share one."""
    return np.searchsorted(np.sort(values), values) * count // len(values)
