"""The mean average precision, from each image's labels and logits.

Each positive counts towards its own precision, so a sample's AP is too high, the more so the rarer its label. A mean
over labels shrinks the noise and not that bias. The interval therefore lies around a corrected score.
"""

import math
from typing import NamedTuple

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Estimate, Rescored, Smoothing

#: A label's `optimism` is what its AP loses if each positive's own group counts only this much in its precision.
OWN_WEIGHT = 0.5
#: These were chosen by simulation. In multiples of the optimism: the bias, and what the doubt about it adds to the
#: standard error of a score, and in quadrature, to that of a gain. Only high scores differ much in their bias.
BIAS = 2.1
BIAS_DOUBT = 0.5
BIAS_DOUBT_IN_GAINS = 0.5
#: The jackknife sees no noise in a rare label that is ranked perfectly. So a score's variance gets this part of the
#: square of the step that one group makes, and a gain supposes the next part of a step.
SUPPOSED_GROUPS = 0.35
STEP_SHARE = 0.2
#: A fold's head lacks a fifth of the positives, which lowers a good score and adds noise. So cross-validation raises
#: the centre by the standard error times the score's share of 100, and the jackknife's values spread this much more.
SPREAD_IN_FOLDS = 1.15
#: Where most labels have their positives in fewer groups, the bias cannot be told from the score.
MIN_POSITIVE_GROUPS = 3
TOO_RARE = (
    f"Most labels have fewer than {MIN_POSITIVE_GROUPS} independent positives among the scored images, so their AP is "
    "too high by an unknown amount."
)


class LabelPrecision(NamedTuple):
    """One label's average precision, in percent.

    Attributes:
        value: The AP.
        without: (groups,) The AP without each group, or NaN without the one that holds all positives.
        optimism: A measure of its bias. See `OWN_WEIGHT`.
        positive_groups: The number of groups with a positive.
        effective_groups: How many groups with equally many positives would weigh as those do (Kish).
    """

    value: float
    without: np.ndarray
    optimism: float
    positive_groups: int
    effective_groups: float


def rescore(outcomes: Outcomes) -> Rescored:
    """Compute the AP of each label that some scored images have and others lack, and their mean."""
    groups = outcomes.group_of("target")
    targets = outcomes["target"]  # (images, labels)
    scored = np.flatnonzero(targets.any(0) & ~targets.all(0))
    labels = [_average_precision(outcomes["logits"][:, label], targets[:, label], groups) for label in scored]
    by_label = np.full(targets.shape[1], np.nan)
    by_label[scored] = [label.value for label in labels]
    if np.median([label.positive_groups for label in labels]) < MIN_POSITIVE_GROUPS:
        return Rescored({}, {"AP": by_label}, no_interval={"map": TOO_RARE})
    estimate = _mean_over_labels(labels, 100 * targets[:, scored].mean(), has_folds=outcomes.folds is not None)
    return Rescored({"map": estimate}, {"AP": by_label})


def _mean_over_labels(labels: list[LabelPrecision], floor: float, has_folds: bool) -> Estimate:
    values, withouts, optimisms, _, counts = map(np.array, zip(*labels, strict=True))
    value = float(values.mean())
    without = np.nanmean(withouts, axis=0)
    error = without.std() * math.sqrt(len(without) - 1)
    optimism = optimisms.mean()
    step = 100 / len(labels) * math.sqrt(np.mean(1 / counts**2))
    centre = value - BIAS * optimism
    if has_folds:
        centre += error * value / 100
        without = value + SPREAD_IN_FOLDS * (without - value)
    smoothing = Smoothing(
        shift=float(np.clip(centre, 0, 100)) - value,
        variance=(error + BIAS_DOUBT * optimism) ** 2 - error**2 + SUPPOSED_GROUPS * step**2,
    )
    return Estimate(
        value,
        without,
        counts_images=True,
        step=math.hypot(STEP_SHARE * step, BIAS_DOUBT_IN_GAINS * optimism * value / 100),
        floor=floor,
        smoothing=smoothing,
        floor_name="a constant prediction",
    )


def _average_precision(logits: np.ndarray, is_positive: np.ndarray, groups: np.ndarray) -> LabelPrecision:
    """Return the mean, over the positives, of the precision among the images that score at least as high.

    Take a positive with the precision p = hits / seen, and another group that has k of the images seen and t of the
    hits. Without that group, p falls by (t - k p) / (seen - k). The denominator takes the typical k of the other
    groups, so that cumulative sums give all groups' changes at once. That is exact where each group is one image.
    """
    group_count = groups.max() + 1
    _, level = np.unique(-logits, return_inverse=True)  # 0 for the highest. Ties share one.
    levels = level.max() + 1
    keys = groups * levels + level
    order = keys.argsort()
    keys, level, groups, is_positive = keys[order], level[order], groups[order], is_positive[order]
    group_start = np.searchsorted(groups, np.arange(group_count))[groups]

    def down_to_positives(values: np.ndarray) -> np.ndarray:
        return np.bincount(level, values).cumsum()[level[is_positive]]

    seen = down_to_positives(np.ones(len(level)))
    hits = down_to_positives(is_positive)
    precision = hits / seen

    # What each positive's own group has among those images.
    start = group_start[is_positive]
    end = np.searchsorted(keys, keys[is_positive], "right")
    hits_before = np.append(0, is_positive.cumsum())
    own_seen = end - start
    own_hits = hits_before[end] - hits_before[start]
    squared_sizes = down_to_positives(2 * (np.arange(len(level)) - group_start) + 1)
    leverage = 1 / (seen - (squared_sizes - own_seen**2) / (seen - own_seen).clip(1))

    def sum_below(values: np.ndarray) -> np.ndarray:
        return np.bincount(level[is_positive], values, levels)[::-1].cumsum()[::-1][level]

    owner = groups[is_positive]
    lost = np.bincount(groups, is_positive * sum_below(leverage) - sum_below(leverage * precision))
    # A group takes its own positives with it, so their precisions are lost whole.
    lost += np.bincount(owner, precision - leverage * (own_hits - own_seen * precision), group_count)
    positives = np.bincount(owner, minlength=group_count)
    left = len(owner) - positives
    discount = 1 - OWN_WEIGHT
    return LabelPrecision(
        value=100 * precision.mean(),
        without=100 * (precision.sum() - lost) / np.where(left > 0, left, np.nan),
        optimism=100 * np.mean(precision - (hits - discount * own_hits) / (seen - discount * own_seen)),
        positive_groups=int(np.count_nonzero(positives)),
        effective_groups=len(owner) ** 2 / np.square(positives).sum(),
    )
