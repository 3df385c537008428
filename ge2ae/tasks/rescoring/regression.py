"""R² and the mean absolute error, from each image's target and prediction. The jackknife of both is exact."""

import math
from typing import NamedTuple

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Estimate, Rescored, Smoothing

#: A sample of a skewed target usually lacks the rare, extreme images on which a model errs most, so an interval
#: supposes such a group. From this skewness on it is a whole one, and lies this share beyond the farthest target.
#: The absolute error feels more of the tail than its end, and supposes more. All three were chosen by simulation.
FULL_SKEWNESS = 3.0
BEYOND = 0.9
SUPPOSED_FOR_MAE = 1.6
#: In cross-validation on K effective groups, each one moves the other folds' heads so much that the jackknife's values
#: must spread more, by this / K. Chosen by simulation.
SPREAD_IN_FOLDS = 8
#: If the targets lose more of their variance without one group, R² is a score of that group.
MAX_SHARE_OF_ONE_GROUP = 0.9
ONE_GROUP_DECIDES = "Nearly all of the variance of the scored targets comes from one image or group, which decides R²."


class SupposedGroup(NamedTuple):
    """Images in the tail of the targets, beyond those that were scored.

    Attributes:
        images: Their number, which is 0 for targets without skew.
        deviation: How far their target is from the mean.
        error: How far it is beyond the farthest prediction.
    """

    images: float
    deviation: float
    error: float


def rescore(outcomes: Outcomes) -> Rescored:
    """Compute both metrics. Their floors are the scores of the best constant."""
    groups = outcomes.group_of("target")
    targets = outcomes["target"]
    errors = outcomes["predicted"] - targets
    deviations = targets - targets.mean()
    count = len(targets)
    sizes = np.bincount(groups)
    left = (count - sizes).clip(1)
    group_size = np.square(sizes).sum() / count
    supposed = _supposed_group(deviations, errors, group_size)
    spread = 1 if outcomes.folds is None else 1 + SPREAD_IN_FOLDS * group_size / count

    def sum_without(values: np.ndarray) -> np.ndarray:
        return values.sum() - np.bincount(groups, values)

    absolute = abs(errors).sum()
    mae = float(absolute / count)
    without = sum_without(abs(errors)) / left
    added = SUPPOSED_FOR_MAE * supposed.images
    worse = (absolute + added * supposed.error) / (count + added)
    metrics = {
        "mae": Estimate(
            mae,
            mae + spread * (without - mae),
            floor=float(abs(targets - np.median(targets)).mean()),
            smoothing=_stretch(mae, worse, without, direction=1),
            floor_name="always giving the median",
            perfect=0,
        )
    }

    total = np.square(deviations).sum()
    totals_without = sum_without(deviations**2) - sum_without(deviations) ** 2 / left
    if totals_without.min() <= (1 - MAX_SHARE_OF_ONE_GROUP) * total:
        return Rescored(metrics, no_interval={"r2": ONE_GROUP_DECIDES})
    squared = np.square(errors).sum()
    r2 = float(1 - squared / total)
    without = 1 - sum_without(errors**2) / totals_without
    worse = (squared + supposed.images * supposed.error**2) / (total + supposed.images * supposed.deviation**2)
    estimate = Estimate(
        r2,
        r2 + spread * (without - r2),
        floor=0,
        smoothing=_stretch(squared / total, worse, without, direction=-1),
        floor_name="always giving the mean",
        perfect=1,
    )
    return Rescored({"r2": estimate, **metrics})


def _supposed_group(deviations: np.ndarray, errors: np.ndarray, group_size: float) -> SupposedGroup:
    skewness = np.mean((deviations / deviations.std()) ** 3)
    side = np.copysign(1, skewness)
    share = min(abs(skewness) / FULL_SKEWNESS, 1)
    deviation = (side * deviations).max() * (1 + BEYOND * share)
    return SupposedGroup(share * group_size, deviation, max(deviation - (side * (deviations + errors)).max(), 0))


def _stretch(loss: float, worse: float, without: np.ndarray, direction: int) -> Smoothing:
    """Return what moves only the bad end of an interval, by the factor from `loss` to `worse`.

    `direction` is 1 if the score rises with the loss, and else -1.
    """
    if not 0 < loss < worse:
        return Smoothing(0, 0)
    half = loss * math.log(worse / loss) / 2
    error = without.std() * math.sqrt(len(without) - 1)
    return Smoothing(direction * half, (error + half / 2) ** 2 - error**2)  # A half-width is about two errors.
