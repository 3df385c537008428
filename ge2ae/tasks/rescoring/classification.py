"""Accuracy, macro F1 and AUROC, from each image's label and its likeliest classes."""

from dataclasses import replace

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Confusions, Estimate, Rescored, Smoothing, Tally, ratio

#: Stands among the likeliest classes in place of one with no score at all.
NO_CLASS = -1
#: The jackknife sees no noise in a rare class that is all right, so an interval supposes a fraction of a group more,
#: after Price and Bonett. These were chosen by simulation: a right and a wrong one for a mean over classes, one
#: ranked by chance for AUROC, and for a gain, what part of a step one image makes.
SUPPOSED_GROUPS = 0.4
SUPPOSED_FOR_AUROC = 0.1
STEP_SHARE = 0.3
STEP_SHARE_FOR_AUROC = 0.03
BIASED_ECE = "On a finite test set, the calibration error comes out too high by an unknown amount."


def rescore(outcomes: Outcomes) -> Rescored:
    """Compute the classification metrics, each class's accuracy and the confusions."""
    labels = outcomes["label"]
    predicted = outcomes["predicted"]  # (images, 5)
    groups = outcomes.group_of("label")
    is_found = predicted == labels[:, None]
    is_right = is_found[:, 0]
    has_answer = predicted[:, 0] != NO_CLASS
    ones = np.ones(len(labels))
    shares = np.sort(np.bincount(labels))[::-1] / len(labels)  # The commonest class first.
    present = np.count_nonzero(shares)

    def accuracy(is_correct: np.ndarray, k: int) -> Estimate:
        estimate = ratio(np.bincount(groups, is_correct), np.bincount(groups), counts_images=True)
        return replace(estimate, floor=100 * shares[:k].sum())

    tally = Tally(groups, labels, outcomes.group_count)
    recalls, recalls_without = tally.mean_of_ratios(is_right, ones)
    counts = tally.effective_groups()

    # An image adds to F1's denominator for its true and its predicted class, and if it is right, to the numerator too.
    answers = predicted[has_answer, 0]
    both = Tally(np.append(groups, groups[has_answer]), np.append(labels, answers), outcomes.group_count)
    f1, f1_without = both.mean_of_ratios(np.append(is_right, is_right[has_answer]), np.append(ones, ones[has_answer]))
    f1_floor = 200 * shares[0] / (1 + shares[0]) / present

    metrics = {
        "top1": accuracy(is_right, 1),
        "top5": accuracy(is_found.any(1), 5),
        "mean_class_accuracy": _mean_over_classes(recalls, recalls_without, counts, len(labels), floor=100 / present),
        "macro_f1": _mean_over_classes(f1, f1_without, counts, len(labels), floor=f1_floor),
    }
    auroc = _auroc(outcomes, counts[counts > 0]) if "scores" in outcomes.values else None
    if auroc:
        metrics["auroc"] = auroc
    confusions = Confusions(labels[has_answer], answers, ones[has_answer], "images")
    return Rescored(metrics, {"accuracy": recalls}, confusions, no_interval={"ece": BIASED_ECE}, image_classes=labels)


def _mean_over_classes(
    scores: np.ndarray, without: np.ndarray, counts: np.ndarray, images: int, floor: float
) -> Estimate:
    """Estimate a mean over classes, from each one's percentage in `scores` and its effective groups in `counts`."""
    classes = np.count_nonzero(~np.isnan(scores))
    shares = scores[: len(counts)][counts > 0] / 100
    counts = counts[counts > 0]
    steps = 100 / classes / counts
    weights = steps**2 / np.square(steps).sum()  # The classes in which one group moves the mean most get most.
    added = SUPPOSED_GROUPS * weights
    smoothed = (shares * counts + added) / (counts + 2 * added)
    variances = smoothed * (1 - smoothed) / (counts + 2 * added) - shares * (1 - shares) / counts
    smoothing = Smoothing(
        shift=100 / classes * (smoothed - shares).sum(),
        variance=(100 / classes) ** 2 * variances.clip(0).sum(),
    )
    step = STEP_SHARE * np.sqrt(weights @ steps**2) * counts.sum() / images
    value = float(np.nanmean(scores))
    return Estimate(value, without, counts_images=True, step=float(step), floor=floor, smoothing=smoothing)


def _auroc(outcomes: Outcomes, counts: np.ndarray) -> Estimate | None:
    """Estimate the mean AUROC of each class against the rest.

    Only images of one fold are compared, since each fold has its own head.
    """
    labels = outcomes["label"]
    groups = outcomes.group_of("label")
    folds = np.zeros_like(labels) if outcomes.folds is None else outcomes.folds
    found = (_area(outcomes["scores"][:, label], labels == label, groups, folds) for label in np.unique(labels))
    by_class = list(filter(None, found))
    if not by_class:
        return None
    areas, changes = zip(*by_class, strict=True)
    value = 100 * float(np.mean(areas))
    count = (1 / counts).sum() ** 2 / (1 / counts**3).sum()  # The rare classes' groups, by Satterthwaite's rule.
    weight = SUPPOSED_FOR_AUROC / (count + SUPPOSED_FOR_AUROC)
    smoothing = Smoothing(
        shift=weight * (50 - value),
        variance=weight * ((value - 50) ** 2 + 100**2 / 12) / (count + SUPPOSED_FOR_AUROC),
    )
    without = value + 100 * np.mean(changes, axis=0)
    step = STEP_SHARE_FOR_AUROC * 100 / count
    return Estimate(value, without, counts_images=True, step=step, floor=50, smoothing=smoothing)


def _area(
    scores: np.ndarray, is_own: np.ndarray, groups: np.ndarray, folds: np.ndarray
) -> tuple[float, np.ndarray] | None:
    """Return one class's area, and its change without each group: DeLong's, as Obuchowski sums it over clusters."""

    def change(placements: np.ndarray, rows: np.ndarray) -> np.ndarray:
        left = len(rows) - np.bincount(groups[rows], minlength=groups.max() + 1)
        return -np.bincount(groups[rows], placements - placements.mean(), len(left)) / left.clip(1)

    placed = []
    rows = []
    through_others = np.zeros(groups.max() + 1)
    for fold in np.intersect1d(folds[is_own], folds[~is_own]):
        own = np.flatnonzero((folds == fold) & is_own)
        others = np.flatnonzero((folds == fold) & ~is_own)
        placed.append(_share_below(scores[others], scores[own]))
        rows.append(own)
        through_others += len(own) * change(1 - _share_below(scores[own], scores[others]), others)
    if not placed:
        return None
    placements = np.concatenate(placed)
    return placements.mean(), change(placements, np.concatenate(rows)) + through_others / len(placements)


def _share_below(reference: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the share of `reference` that lies below each score. A tie counts half."""
    ordered = np.sort(reference)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / (2 * len(ordered))
