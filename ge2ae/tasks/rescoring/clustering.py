"""Normalised mutual information (NMI), from each image's label and its cluster in each run of k-means."""

import numpy as np
from scipy.special import xlogy

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Estimate, Rescored

#: The jackknife keeps each image in its cluster, although other images would move the centres too.
#: This factor on the variance was chosen by simulation.
REFIT_INFLATION = 1.4
#: The floor is a mean over shuffles of the labels. Many groups need few, so they move about this many groups in all.
SHUFFLED_GROUPS = 10_000
MAX_SHUFFLES = 100
#: An entropy below this, in nats, is rounding.
NO_ENTROPY = 1e-12


def rescore(outcomes: Outcomes) -> Rescored:
    """Compute NMI as the mean over the runs of k-means, with the noise of the images and of those runs."""
    labels = outcomes["label"].astype(np.int64)
    groups = outcomes.group_of("label")
    runs = np.array([_nmi(labels, clusters, groups) for clusters in outcomes["clusters"].T])  # (repeats, 1 + groups)
    if len(runs) < 2:
        return Rescored({}, no_interval={"nmi": "One run of k-means does not show how far the next would differ."})
    value = runs[:, 0].mean()
    without = runs[:, 1:].mean(0)
    estimate = Estimate(
        value=float(value),
        without=value + np.sqrt(REFIT_INFLATION) * (without - value),
        floor=_by_chance(labels, groups),
        floor_name="a random clustering",
        repeat_variance=float(runs[:, 0].var(ddof=1) / len(runs)),
    )
    return Rescored({"nmi": estimate})


def _by_chance(labels: np.ndarray, groups: np.ndarray) -> float:
    """Return the NMI of labels that are shuffled among whole groups, since any encoder keeps a clip's frames together.

    Where the groups are no more than the classes, keeping them together is the task, and images are shuffled.
    """
    if len(np.unique(groups)) <= len(np.unique(labels)):
        groups = np.arange(len(labels))
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    generator = np.random.default_rng(0)
    count = min(SHUFFLED_GROUPS // len(firsts) + 1, MAX_SHUFFLES)
    shuffles = (generator.permutation(labels[firsts])[numbers] for _ in range(count))
    return float(np.mean([_nmi(labels, shuffled, np.zeros_like(labels))[0] for shuffled in shuffles]))


def _nmi(labels: np.ndarray, clusters: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return 2 I(labels; clusters) / (H(labels) + H(clusters)) in percent: of all images, then without each group."""
    separate = _entropies(labels, groups) + _entropies(clusters, groups)
    joint = _entropies(labels * (clusters.max() + 1) + clusters, groups)
    return (200 * (separate - joint) / separate.clip(NO_ENTROPY)).clip(0, 100)


def _entropies(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the entropy log N - Σ n log n / N of the values' counts n: of all images, then without each group."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    pairs, removed = np.unique(groups * len(counts) + kinds, return_counts=True)
    group, kind = np.divmod(pairs, len(counts))
    terms = xlogy(counts, counts)
    left = counts[kind] - removed
    changes = np.bincount(group, xlogy(left, left) - terms[kind])
    sums = terms.sum() + np.append(0, changes)
    sizes = (len(values) - np.append(0, np.bincount(groups))).clip(1)
    return np.log(sizes) - sums / sizes
