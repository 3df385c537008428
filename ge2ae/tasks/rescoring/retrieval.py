"""MAP@R and recall from each query's scores, with each image's influence as a query and as a gallery image."""

import numpy as np
from scipy.special import digamma, stdtrit

from ge2ae.data.grouping.partitions import groups_in_class
from ge2ae.data.matches import METRICS, RECALL_AT, Images, has_small_classes
from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Confusions, Estimate, Rescored, Smoothing

#: A jackknife counts the noise of a pair of images twice, once for each. So an image's effect as a gallery image counts
#: only in part, by these shares for each recall, which were chosen by simulation. That of MAP@R grows from the first
#: to 1, as more matches average that noise away.
GALLERY_SHARES = (0.45, 0.2)
#: The part of a right and of a wrong unit that is supposed, so that 0 and 100 get the width that the units allow.
SUPPOSED_UNITS = 0.05
#: For a gain, the part of a step that is supposed. A step lies between that of one image and that of a whole group.
STEP_SHARE = 0.6
#: The fewest units of sampling, groups or classes, with which the intervals were seen to cover.
MIN_UNITS = 10


def rescore(outcomes: Outcomes) -> Rescored:
    """Compute the retrieval metrics, each class's scores, and which classes the nearest images have."""
    labels = outcomes["label"]
    is_scored = outcomes["matches"] > 0
    scores = 100 * outcomes["scores"].astype(float)  # (images, metrics)
    values = scores[is_scored].mean(0)
    queries = np.bincount(labels, is_scored)
    by_class = [np.bincount(labels, column) / np.where(queries, queries, np.nan) for column in scores.T]
    classes = {"MAP@R": by_class[0], "recall at 1": by_class[1]}
    confusions = Confusions(labels[is_scored], outcomes["nearest"][is_scored], np.ones(is_scored.sum()), "queries")

    groups = outcomes.group_of("label")
    is_one_split = "effects" in outcomes.values
    is_by_class = is_one_split and has_small_classes(Images(labels, groups))
    first_images = np.unique(groups, return_index=True)[1]
    unit_of_group = np.unique(labels[first_images] if is_by_class else first_images, return_inverse=True)[1]
    units = unit_of_group[groups]
    unit_count = _effective_count(units[is_scored])
    if unit_count < MIN_UNITS:
        reason = f"The queries come from too few {'classes' if is_by_class else 'groups'} to show how others differ."
        return Rescored({}, classes, confusions, dict.fromkeys(METRICS, reason))

    influences = (scores - values) * is_scored[:, None]
    if is_one_split:
        influences += _gallery_influences(100 * outcomes["effects"].astype(float), labels, units)
    without = values - _spread_over_groups(influences / is_scored.sum(), groups, unit_of_group, unit_count)

    counts = outcomes["matches"][is_scored]
    floors = _chance(counts, outcomes["candidates"][is_scored])
    step = STEP_SHARE * 100 / np.sqrt(len(counts) * _effective_count(groups[is_scored]))
    steps = step * np.array([np.mean(1 / counts), *np.ones(len(RECALL_AT))])
    weight = SUPPOSED_UNITS / unit_count
    metrics = {
        name: Estimate(
            float(value),
            without[:, column],
            counts_images=True,
            step=float(steps[column]),
            floor=float(floors[column]),
            smoothing=Smoothing(shift=weight * (100 - 2 * value), variance=weight * 100**2 / unit_count),
            floor_name="a random order",
        )
        for column, (name, value) in enumerate(zip(METRICS, values, strict=True))
    }
    return Rescored(metrics, classes, confusions)


def _gallery_influences(effects: np.ndarray, labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return (images, metrics) what each image adds to the other queries' scores, beyond what any image does."""
    other_units = groups_in_class(units, labels)[labels] - 1
    has_others = other_units > 0  # Otherwise the queries that it is a match of are left out together with it.
    influences = effects[:, 0] - effects[:, 0].mean(0)
    if has_others.any():
        influences[has_others] += effects[has_others, 1] - effects[has_others, 1].mean(0)
    precision_share = 1 - (1 - GALLERY_SHARES[0]) * np.mean(other_units.clip(1) ** -0.5)
    return influences * (precision_share, *GALLERY_SHARES)


def _spread_over_groups(
    influences: np.ndarray, groups: np.ndarray, unit_of_group: np.ndarray, unit_count: float
) -> np.ndarray:
    """Sum the images' influences by unit, and share them out so that an interval over groups is the one over units."""
    by_unit = np.stack([np.bincount(unit_of_group[groups], column) for column in influences.T], axis=1)
    shared = (by_unit / np.sqrt(np.bincount(unit_of_group))[:, None])[unit_of_group]
    jackknife = unit_count / (unit_count - 1) * len(unit_of_group) / (len(unit_of_group) - 1)
    quantiles = stdtrit([unit_count - 1, _effective_count(groups) - 1], 0.975)
    return shared * np.sqrt(jackknife) * max(quantiles[0] / quantiles[1], 1)


def _effective_count(partition: np.ndarray) -> float:
    """Return how many parts of one size would hold as much information (Kish)."""
    sizes = np.bincount(partition).astype(float)
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def _chance(matches: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return each metric's expected percentage if every query gets its candidates in a random order."""
    harmonic = digamma(matches + 1) + np.euler_gamma
    precision = (harmonic + (matches - 1) / (candidates - 1).clip(1) * (matches - harmonic)) / candidates
    left = candidates[:, None] - np.arange(max(RECALL_AT))
    all_missed = np.cumprod((left - matches[:, None]).clip(0) / left.clip(1), axis=1)
    return 100 * np.array([precision.mean(), *(1 - all_missed[:, k - 1].mean() for k in RECALL_AT)])
