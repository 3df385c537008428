"""Accuracy, macro F1 and AUROC, from each image's label and its likeliest classes."""

from dataclasses import replace

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Confusions, Estimate, Rescored, Smoothing, Tally, ratio

#: Among the likeliest, in place of a class with no score at all.
NO_CLASS = -1
#: The jackknife sees no noise in a rare class that is all right, so an interval supposes a fraction of a group more,
#: after Price and Bonett. These were chosen by simulation: a right and a wrong one for a mean over classes, one
#: ranked by chance for AUROC, and for a gain, what part of a step one image makes.
SUPPOSED_GROUPS, SUPPOSED_FOR_AUROC = 0.4, 0.1
STEP_SHARE, STEP_SHARE_FOR_AUROC = 0.3, 0.03


def rescore(outcomes: Outcomes) -> Rescored:
    labels, predicted, groups = outcomes["label"], outcomes["predicted"], outcomes.group_of("label")
    is_found, each = predicted == labels[:, None], np.ones(len(labels))
    shares = np.sort(np.bincount(labels))[::-1] / len(labels)
    tally = Tally(groups, labels, outcomes.group_count)
    recalls, without = tally.mean_of_ratios(is_found[:, 0], each)
    counts, present = tally.effective_groups(), np.count_nonzero(shares)
    named = predicted[:, 0] != NO_CLASS

    def top(is_right: np.ndarray, answers: int) -> Estimate:
        estimate = ratio(np.bincount(groups, is_right), np.bincount(groups), counts_images=True)
        return replace(estimate, floor=100 * shares[:answers].sum())

    # An image counts below for its true class and for the predicted one, and above for both if they are the same.
    both = Tally(np.append(groups, groups[named]), np.append(labels, predicted[named, 0]), outcomes.group_count)
    f1, f1_without = both.mean_of_ratios(np.append(is_found[:, 0], is_found[named, 0]), np.append(each, each[named]))
    metrics = {
        "top1": top(is_found[:, 0], 1),
        "top5": top(is_found.any(1), 5),
        "mean_class_accuracy": _mean_over_classes(recalls, without, counts, len(labels), 100 / present),
        "macro_f1": _mean_over_classes(
            f1, f1_without, counts, len(labels), 200 * shares[0] / (1 + shares[0]) / present
        ),
    }
    if "scores" in outcomes.values and (auroc := _auroc(outcomes, counts[counts > 0])):
        metrics["auroc"] = auroc
    return Rescored(
        metrics, {"accuracy": recalls}, Confusions(labels[named], predicted[named, 0], each[named], "images")
    )


def _mean_over_classes(
    scores: np.ndarray, without: np.ndarray, counts: np.ndarray, images: int, floor: float
) -> Estimate:
    """`scores` and `counts` have each class's percentage, and its effective count of groups."""
    value, classes = float(np.nanmean(scores)), np.count_nonzero(~np.isnan(scores))
    shares, counts = scores[: len(counts)][counts > 0] / 100, counts[counts > 0]
    steps = 100 / classes / counts
    say = steps**2 / np.square(steps).sum()  # The classes in which one group moves the mean most get most.
    added = SUPPOSED_GROUPS * say
    smoothed = (shares * counts + added) / (counts + 2 * added)
    variances = smoothed * (1 - smoothed) / (counts + 2 * added) - shares * (1 - shares) / counts
    smoothing = Smoothing(100 / classes * (smoothed - shares).sum(), (100 / classes) ** 2 * variances.clip(0).sum())
    step = STEP_SHARE * np.sqrt(say @ steps**2) * counts.sum() / images
    return Estimate(value, without, True, float(step), floor, smoothing)


def _auroc(outcomes: Outcomes, counts: np.ndarray) -> Estimate | None:
    """The mean of each class against the rest. Only images of one fold are compared, since each has its own head."""
    labels, groups = outcomes["label"], outcomes.group_of("label")
    folds = np.zeros_like(labels) if outcomes.folds is None else outcomes.folds
    found = (_area(outcomes["scores"][:, label], labels == label, groups, folds) for label in np.unique(labels))
    if not (by_class := list(filter(None, found))):
        return None
    areas, changes = zip(*by_class, strict=True)
    value = 100 * float(np.mean(areas))
    count = (1 / counts).sum() ** 2 / (1 / counts**3).sum()  # Of the rare classes' groups, by Satterthwaite's rule.
    weight = SUPPOSED_FOR_AUROC / (count + SUPPOSED_FOR_AUROC)
    smoothing = Smoothing(
        weight * (50 - value), weight * ((value - 50) ** 2 + 100**2 / 12) / (count + SUPPOSED_FOR_AUROC)
    )
    return Estimate(
        value, value + 100 * np.mean(changes, axis=0), True, STEP_SHARE_FOR_AUROC * 100 / count, 50, smoothing
    )


def _area(
    scores: np.ndarray, is_own: np.ndarray, groups: np.ndarray, folds: np.ndarray
) -> tuple[float, np.ndarray] | None:
    """Return one class's area, and its change without each group: DeLong's, as Obuchowski sums it over clusters."""

    def change(placements: np.ndarray, rows: np.ndarray) -> np.ndarray:
        left = len(rows) - np.bincount(groups[rows], minlength=groups.max() + 1)
        return -np.bincount(groups[rows], placements - placements.mean(), len(left)) / left.clip(1)

    placed, rows, through_others = [], [], np.zeros(groups.max() + 1)
    for fold in np.intersect1d(folds[is_own], folds[~is_own]):
        own, others = (np.flatnonzero((folds == fold) & side) for side in (is_own, ~is_own))
        placed.append(_share_below(scores[others], scores[own]))
        rows.append(own)
        through_others += len(own) * change(1 - _share_below(scores[own], scores[others]), others)
    if not placed:
        return None
    placements = np.concatenate(placed)
    return placements.mean(), change(placements, np.concatenate(rows)) + through_others / len(placements)


def _share_below(reference: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A tie counts half."""
    ordered = np.sort(reference)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / (2 * len(ordered))
