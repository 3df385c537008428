"""What a task's `rescore` gives, and the arithmetic that ours share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

COMMONEST_ANSWER = "always giving the commonest answer"


class Smoothing(NamedTuple):
    """What supposing a few more right and wrong images does to a score, and adds to its variance."""

    shift: float
    variance: float


@dataclass(frozen=True)
class Estimate:
    """One metric of one run, with its jackknife values.

    Attributes:
        value: The score, in the unit of the record. It must agree with the record's own.
        without: For each group or for each image, the score of all the others. Their spread is the test set's noise.
        counts_images: Whether the score counts images, and so moves in steps.
        step: How far one image then moves it, where the images do not all count the same.
        floor: What can be scored without looking at the images. An encoder wins only if it is shown to do better.
        smoothing: The correction for classes with too few images for the jackknife to see their noise.
        floor_name: What scores the floor, in words that can follow "it does not beat", such as `a random order`.
        repeat_variance: The noise that is left in a score which is a mean over random repeats within its run.
        perfect: The score of no error at all, for a metric whose errors have no bound, such as R². The interval is then
            that of the logarithm of the distance from it, and is wider where a few groups make most of the noise.
    """

    value: float
    without: np.ndarray
    counts_images: bool = False
    step: float | None = None
    floor: float | None = None
    smoothing: Smoothing | None = None
    floor_name: str = COMMONEST_ANSWER
    repeat_variance: float = 0.0
    perfect: float | None = None


class Confusions(NamedTuple):
    """Entries of a confusion matrix, its diagonal included. A pair of classes may come more than once.

    Attributes:
        label: The true class of each entry.
        predicted: Its predicted class.
        counts: How often that happened.
        unit: What is counted, such as `images`.
    """

    label: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray
    unit: str


@dataclass(frozen=True)
class Rescored:
    """What a task's rescoring function computes from a run's outcomes.

    Attributes:
        metrics: The estimates, by the names of the task's metrics.
        classes: For each measure, such as `IoU`, a percentage for each class, or NaN where there is nothing to
            score. The first measure orders the classes.
        confusions: The entries of the confusion matrix.
        no_interval: For each metric that no honest interval can be had for, the reason, as a sentence that the
            table shows. Such a metric has no estimate, and no win is claimed by it.
        image_classes: Each image's class, if it has just one and is scored without regard to the other images. Two
            splits with different classes are then compared on those that they share.
    """

    metrics: Mapping[str, Estimate]
    classes: Mapping[str, np.ndarray] = field(default_factory=dict)
    confusions: Confusions | None = None
    no_interval: Mapping[str, str] = field(default_factory=dict)
    image_classes: np.ndarray | None = None


class Tally:
    """Rows that each belong to a group and a class, for a metric that is a mean over classes of a ratio of sums."""

    def __init__(self, group: np.ndarray, label: np.ndarray, group_count: int) -> None:
        self.group_count = group_count
        self.class_count = int(label.max(initial=0)) + 1
        pairs, self.pair_of_row = np.unique(group * self.class_count + label, return_inverse=True)
        self.group, self.label = np.divmod(pairs, self.class_count)

    def mean_of_ratios(self, numerators: np.ndarray, denominators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's percentage, and for each group the mean over classes without that group.

        The arguments have a value for each row. A class whose denominators sum to 0 does not count.
        """
        pair_numerators = np.bincount(self.pair_of_row, numerators)
        pair_denominators = np.bincount(self.pair_of_row, denominators)
        class_numerators = np.bincount(self.label, pair_numerators, self.class_count)
        class_denominators = np.bincount(self.label, pair_denominators, self.class_count)
        by_class = _percent(class_numerators, class_denominators)

        # For each pair of a group and a class, that class's score with and without the group.
        before = by_class[self.label]
        after = _percent(
            class_numerators[self.label] - pair_numerators, class_denominators[self.label] - pair_denominators
        )
        change = np.bincount(self.group, np.nan_to_num(after) - np.nan_to_num(before), self.group_count)
        vanished = np.bincount(self.group, np.isnan(after) & ~np.isnan(before), self.group_count)
        classes_left = np.maximum((class_denominators > 0).sum() - vanished, 1)
        return by_class, (np.nansum(by_class) + change) / classes_left

    def effective_groups(self) -> np.ndarray:
        """Return for each class how many groups of one size would weigh as its own do (Kish)."""
        rows = np.bincount(self.pair_of_row).astype(float)
        return np.bincount(self.label, rows) ** 2 / np.bincount(self.label, rows**2).clip(1)


def commonest_pairs(
    labels: np.ndarray, predicted: np.ndarray, counts: np.ndarray, limit: int
) -> dict[tuple[int, int], float]:
    """Sum the entries of a confusion matrix, and return the largest cells off its diagonal by their two classes."""
    is_wrong = labels != predicted
    width = int(predicted.max(initial=0)) + 1
    flat_cells = labels[is_wrong].astype(np.int64) * width + predicted[is_wrong]
    cells, cell_of_row = np.unique(flat_cells, return_inverse=True)
    cases = np.bincount(cell_of_row, counts[is_wrong])
    return {divmod(int(cells[each]), width): float(cases[each]) for each in (-cases).argsort(kind="stable")[:limit]}


def ratio(above: np.ndarray, below: np.ndarray, counts_images: bool = False) -> Estimate:
    """Estimate a percentage that is the ratio of two sums, such as right pixels to all pixels.

    Args:
        above: The numerator's part from each group, or from each image.
        below: The denominator's part from each.
        counts_images: Whether the sums count images, as those of an accuracy do.
    """
    without = _percent(above.sum() - above, below.sum() - below)
    return Estimate(100 * above.sum() / below.sum(), np.nan_to_num(without), counts_images)


def _percent(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return 100 * numerator / np.where(denominator > 0, denominator, np.nan)
