"""Assigns whole groups to a held-out part or to folds, from each class alike."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from ge2ae.data.grouping.partitions import groups_in_class, numbered

HOLD_OUT_SHARE = 0.2
HOLD_OUT_SEED = 0
#: The fold of a group whose classes have no other group to learn from.
NEVER_SCORED = -1
#: Odd, so that multiplying by it shuffles 64-bit numbers.
SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def lots_from_contents(groups: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Give each group a random number that other images, a new name or a new order do not change."""
    least = np.full(groups.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, groups, digests)
    return least * SCRAMBLE


def lots_from_seed(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Give each group a random number by its place in its class."""
    generator = random.Random(HOLD_OUT_SEED)  # Only its `random()` is promised to stay the same between releases.
    lots = np.zeros(groups.max() + 1)
    lots[groups[classes.argsort(kind="stable")]] = [generator.random() for _ in groups]
    return lots


def hold_out_mask(groups: np.ndarray, classes: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """Mark about a fifth of each class: its groups with the lowest lots. Every class keeps a training image."""
    contents, left = _contents(groups, classes), Counter(classes.tolist())
    wanted = {label: max(round(HOLD_OUT_SHARE * count), 1) for label, count in left.items()}
    held, is_held = Counter[int](), np.zeros(groups.max() + 1, bool)

    def take(group: int) -> None:
        if all(count < left[label] for label, count in contents[group].items()):
            is_held[group] = True
            held.update(contents[group])
            left.subtract(contents[group])

    for label, own in _by_rarest_class(contents, classes, lots.argsort(kind="stable").tolist()).items():
        for group in own:
            if held[label] + contents[group][label] / 2 <= wanted[label]:
                take(group)
        for group in sorted(own, key=lambda group: contents[group][label]):
            if not held[label]:
                take(group)
    return is_held[groups]


def assign_folds(groups: np.ndarray, classes: np.ndarray, lots: np.ndarray, count: int) -> np.ndarray:
    """Return each image's fold. The largest groups go first, each to the fold that has least of its class."""
    contents, group_sizes = _contents(groups, classes), np.bincount(groups, minlength=len(lots))
    of_class: dict[int, list[int]] = defaultdict(lambda: [0] * count)
    totals, fold_of = [0] * count, np.zeros(len(lots), np.int64)
    for rarest, own in _by_rarest_class(contents, classes, np.lexsort((lots, -group_sizes)).tolist()).items():
        for group in own:
            fold_of[group] = fold = min(zip(of_class[rarest], totals, range(count), strict=True))[2]
            for label, images in contents[group].items():
                of_class[label][fold] += images
                totals[fold] += images
    has_scored = np.bincount(groups, can_be_scored(fold_of[groups], classes), len(lots)) > 0
    return np.where(has_scored, fold_of, NEVER_SCORED)[groups]


def can_be_scored(folds: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Mark the images whose class can be learnt without their fold."""
    return (folds != NEVER_SCORED) & (groups_in_class(folds - NEVER_SCORED, classes)[classes] > 1)


def _contents(groups: np.ndarray, classes: np.ndarray) -> dict[int, dict[int, int]]:
    """The count of each class in each group."""
    contents: dict[int, dict[int, int]] = defaultdict(dict)
    for (group, label), count in Counter(zip(groups.tolist(), classes.tolist(), strict=True)).items():
        contents[group][label] = count
    return dict(contents)


def _by_rarest_class(
    contents: dict[int, dict[int, int]], classes: np.ndarray, order: Iterable[int]
) -> dict[int, list[int]]:
    """Sort the groups under the rarest class of each. Rare classes come first, since they have the least choice."""
    counts = np.bincount(classes).tolist()
    found: dict[int, list[int]] = {label: [] for label in np.argsort(counts, kind="stable").tolist()}
    for group in order:
        if group in contents:
            found[min(contents[group], key=counts.__getitem__)].append(group)
    return found


def tuning_mask(groups: np.ndarray, labels: Iterable[object]) -> np.ndarray:
    """Mark the training images on which a rate or a penalty is chosen."""
    groups = numbered(groups.tolist())
    classes = numbered("" if label is None else label for label in labels)
    return hold_out_mask(groups, classes, lots_from_seed(groups, classes))
