"""Makes splits: a held-out part or cross-validation folds, from whole groups and stratified by label.

`groups` and `classes` are arrays with a number for each image, or for each entry of its `Strata`. `random_keys` has
one for each group.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ge2ae.data.dataset import Dataset
from ge2ae.data.grouping.partitions import Groups, factorize, groups_in_class
from ge2ae.data.image_source import ImageArray, image_source
from ge2ae.data.splits import CROSS_VALIDATION, HELD_OUT, held_out_placeholder
from ge2ae.data.strata import labels_of, stratify
from ge2ae.data.types import Sample, Split

HOLD_OUT_SHARE = 0.2
HOLD_OUT_SEED = 0
#: The fold of a group whose classes have no other group to learn from.
NEVER_SCORED = -1
#: Odd, so that multiplying by it shuffles 64-bit numbers.
SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)

#: The number of images, by group and then by class.
ClassCounts = dict[int, dict[int, int]]


def hold_out_split(dataset: Dataset) -> Dataset:
    """Hold out a fifth of the training split for scoring, in place of any other scored split."""
    whole = dataset.whole or _undivided(dataset)
    source = dataset if dataset.whole else whole
    if not source.train.samples:
        return whole
    groups = source.groups_of(source.train)
    strata = stratify(labels_of(source.train.samples, source.kind), groups.numbers)
    is_held = hold_out_mask(strata.groups, strata.classes, _random_keys(source, groups))[strata.images]
    train = _subset(source.train, groups, ~is_held)
    held = _subset(source.train, groups, is_held)
    scored = replace(held, name=f"{HELD_OUT} {train.name}", derived_by="hold_out")
    return replace(dataset, train=train, eval=scored if dataset.eval else None, whole=whole)


def cross_validation_split(dataset: Dataset, count: int) -> Dataset:
    """Divide the training split into `count` folds, so that each image is scored by a model fitted to the others."""
    whole = _undivided(dataset)
    groups = whole.groups_of(whole.train)
    strata = stratify(labels_of(whole.train.samples, whole.kind), groups.numbers)
    folds = assign_folds(strata.groups, strata.classes, _random_keys(whole, groups), count)
    train = replace(whole.train, groups=groups, folds=folds[strata.images])
    scorable = _subset(train, groups, scorable_mask(folds, strata.classes)[strata.images])
    if whole.kind.image_label == "classes":
        scorable = _with_learnable_labels(scorable)
    scored = replace(scorable, name=f"{count}-fold {CROSS_VALIDATION} {train.name}", derived_by="cross_validation")
    return replace(dataset, train=train, eval=scored, whole=whole)


def hold_out_split_by_image(dataset: Dataset) -> Dataset:
    """Reproduce the 20% hold-out of stored checkpoints whose split ignored groups."""
    name = dataset.train.name
    samples = dataset.train.samples
    is_held = tuning_mask(np.arange(len(samples)), (sample.get("gt_label") for sample in samples))
    train = Split(name, _select(samples, ~is_held))
    scored = Split(f"{HELD_OUT} {name} with seed {HOLD_OUT_SEED}", _select(samples, is_held), derived_by="hold_out")
    return replace(dataset, train=train, eval=scored if dataset.eval else None)


def drop_duplicate_rows(split: Split) -> Split:
    """Keep the first of the rows that list one image with one label. Without any, return `split` itself."""
    first_rows: dict[str, Sample] = {}
    kept = []
    for sample in split.samples:
        first = first_rows.setdefault(sample["img_path"], sample)
        if first is sample or not _is_same_row(first, sample):
            kept.append(sample)
    return split if len(kept) == len(split.samples) else replace(split, samples=kept)


def hold_out_mask(groups: np.ndarray, classes: np.ndarray, random_keys: np.ndarray) -> np.ndarray:
    """Mark about a fifth of each class: its groups with the lowest keys. Every class keeps a training image."""
    counts = _class_counts(groups, classes)
    remaining = Counter(classes.tolist())
    wanted = {label: max(round(HOLD_OUT_SHARE * count), 1) for label, count in remaining.items()}
    held = Counter[int]()
    is_held = np.zeros(groups.max() + 1, bool)

    def hold_out(group: int) -> None:
        if all(count < remaining[label] for label, count in counts[group].items()):
            is_held[group] = True
            held.update(counts[group])
            remaining.subtract(counts[group])

    order = random_keys.argsort(kind="stable").tolist()
    for label, candidates in _by_rarest_class(counts, classes, order).items():
        for group in candidates:
            if held[label] + counts[group][label] / 2 <= wanted[label]:
                hold_out(group)
        for group in sorted(candidates, key=lambda group: counts[group][label]):
            if not held[label]:  # All are too large, so the smallest must do.
                hold_out(group)
    return is_held[groups]


def assign_folds(groups: np.ndarray, classes: np.ndarray, random_keys: np.ndarray, count: int) -> np.ndarray:
    """Return each image's fold. The largest groups go first, each to the fold that has least of its class."""
    counts = _class_counts(groups, classes)
    group_count = len(random_keys)
    group_sizes = np.bincount(groups, minlength=group_count)
    order = np.lexsort((random_keys, -group_sizes)).tolist()
    fold_sizes = [0] * count
    fold_sizes_by_class: dict[int, list[int]] = defaultdict(lambda: [0] * count)
    fold_of = np.zeros(group_count, np.int64)
    for rarest, candidates in _by_rarest_class(counts, classes, order).items():
        for group in candidates:
            sizes = list(zip(fold_sizes_by_class[rarest], fold_sizes, strict=True))
            fold = sizes.index(min(sizes))
            fold_of[group] = fold
            for label, images in counts[group].items():
                fold_sizes_by_class[label][fold] += images
                fold_sizes[fold] += images
    has_scored = np.bincount(groups, scorable_mask(fold_of[groups], classes), group_count) > 0
    return np.where(has_scored, fold_of, NEVER_SCORED)[groups]


def scorable_mask(folds: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Mark the images whose class can be learnt without their fold."""
    folds_of_class = groups_in_class(folds - NEVER_SCORED, classes)  # The shift makes the numbers start at 0.
    return (folds != NEVER_SCORED) & (folds_of_class[classes] > 1)


def tuning_mask(groups: np.ndarray, labels: Iterable[object]) -> np.ndarray:
    """Mark the training images on which a learning rate or a penalty is chosen."""
    groups = factorize(groups.tolist())
    classes = factorize("" if label is None else label for label in labels)
    return hold_out_mask(groups, classes, seeded_random_keys(groups, classes))


def content_random_keys(groups: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Give each group a random number that other images, a new name or a new order do not change."""
    lowest = np.full(groups.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(lowest, groups, digests)
    return lowest * SCRAMBLE


def seeded_random_keys(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Give each group a random number by its position in its class."""
    generator = random.Random(HOLD_OUT_SEED)  # Only its `random()` is promised to stay the same between releases.
    keys = np.zeros(groups.max() + 1)
    keys[groups[classes.argsort(kind="stable")]] = [generator.random() for _ in groups]
    return keys


def _with_learnable_labels(scored: Split) -> Split:
    """Leave a label unscored if only one fold has it, since the model that scores that fold has never seen it."""
    assert scored.folds is not None
    lists = [sample["gt_label"] for sample in scored.samples]
    pairs = {(fold, label) for fold, labels in zip(scored.folds.tolist(), lists, strict=True) for label in labels}
    folds_of = Counter(label for _, label in pairs)
    kept = ([label for label in labels if folds_of[label] > 1] for labels in lists)
    return replace(scored, samples=[each | {"gt_label": own} for each, own in zip(scored.samples, kept, strict=True)])


def _is_same_row(first: Sample, second: Sample) -> bool:
    if isinstance(image_source(first), ImageArray):  # Different arrays share the path of their batch.
        return False
    return {**first, "img_id": None} == {**second, "img_id": None}


def _undivided(dataset: Dataset) -> Dataset:
    return replace(dataset, train=drop_duplicate_rows(dataset.train), eval=held_out_placeholder(dataset.train))


def _random_keys(dataset: Dataset, groups: Groups) -> np.ndarray:
    return content_random_keys(groups.numbers, dataset.image_stats["digest"][: len(groups.numbers)])


def _subset(split: Split, groups: Groups, is_kept: np.ndarray) -> Split:
    return Split(
        name=split.name,
        samples=_select(split.samples, is_kept),
        groups=groups.of(np.flatnonzero(is_kept).tolist()),
        folds=None if split.folds is None else split.folds[is_kept],
    )


def _select(samples: list[Sample], is_kept: np.ndarray) -> list[Sample]:
    return [samples[row] for row in np.flatnonzero(is_kept)]


def _class_counts(groups: np.ndarray, classes: np.ndarray) -> ClassCounts:
    counts: ClassCounts = defaultdict(dict)
    for (group, label), count in Counter(zip(groups.tolist(), classes.tolist(), strict=True)).items():
        counts[group][label] = count
    return dict(counts)


def _by_rarest_class(counts: ClassCounts, classes: np.ndarray, order: Iterable[int]) -> dict[int, list[int]]:
    """Sort the groups under the rarest class of each. Rare classes come first, since they have the least choice."""
    class_sizes = np.bincount(classes).tolist()
    by_class: dict[int, list[int]] = {label: [] for label in np.argsort(class_sizes, kind="stable").tolist()}
    for group in order:
        if group in counts:
            by_class[min(counts[group], key=class_sizes.__getitem__)].append(group)
    return by_class
