"""What a task's `rescore` gives, and the arithmetic that ours share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Smoothing(NamedTuple):
    """What supposing a few more right and wrong images does to a score, and adds to its variance."""

    shift: float
    variance: float


@dataclass(frozen=True)
class Estimate:
    """One metric, in the unit of the record."""

    value: float
    #: For each group or for each image, the score of all the others. Their spread is the noise of the test set.
    without: np.ndarray
    #: It counts images, and so moves in steps.
    counts_images: bool = False
    #: How far one image moves it then, where the images do not all count the same.
    step: float | None = None
    #: What always giving the commonest answer scores.
    floor: float | None = None
    smoothing: Smoothing | None = None


class Confusions(NamedTuple):
    """Entries of a confusion matrix, its diagonal included. A pair of classes may come more than once."""

    label: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray
    #: What is counted, such as `images`.
    unit: str


@dataclass(frozen=True)
class Rescored:
    #: By the names of the task's metrics.
    metrics: Mapping[str, Estimate]
    #: Percentages by label, NaN for a class with nothing to score. The first measure, such as `IoU`, orders them.
    classes: Mapping[str, np.ndarray] = field(default_factory=dict)
    confusions: Confusions | None = None


class Tally:
    """Rows that each belong to a group and a class, for a metric that is a mean over classes of a ratio of sums."""

    def __init__(self, group: np.ndarray, label: np.ndarray, group_count: int) -> None:
        self.group_count, self.class_count = group_count, int(label.max(initial=0)) + 1
        pairs, self.pair_of_row = np.unique(group * self.class_count + label, return_inverse=True)
        self.group, self.label = np.divmod(pairs, self.class_count)

    def mean_of_ratios(self, above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each class's percentage, and for each group, their mean without it. A class with 0 below does not count."""
        above, below = (np.bincount(self.pair_of_row, each) for each in (above, below))
        all_above, all_below = (np.bincount(self.label, each, self.class_count) for each in (above, below))
        whole = _percent(all_above, all_below)
        before, after = whole[self.label], _percent(all_above[self.label] - above, all_below[self.label] - below)
        change = np.bincount(self.group, np.nan_to_num(after) - np.nan_to_num(before), self.group_count)
        vanished = np.bincount(self.group, np.isnan(after) & ~np.isnan(before), self.group_count)
        return whole, (np.nansum(whole) + change) / np.maximum((all_below > 0).sum() - vanished, 1)

    def effective_groups(self) -> np.ndarray:
        """For each class, how many groups of one size would weigh as its own do (Kish)."""
        rows = np.bincount(self.pair_of_row).astype(float)
        return np.bincount(self.label, rows) ** 2 / np.bincount(self.label, rows**2).clip(1)


def ratio(above: np.ndarray, below: np.ndarray, counts_images: bool = False) -> Estimate:
    """The percentage of two sums, over the groups or the images."""
    without = _percent(above.sum() - above, below.sum() - below)
    return Estimate(100 * above.sum() / below.sum(), np.nan_to_num(without), counts_images)


def _percent(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return 100 * above / np.where(below > 0, below, np.nan)
