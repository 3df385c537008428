"""What a user must know of a dataset's groups, and where they leave a derived split without meaning."""

from collections import Counter
from typing import Any

import numpy as np

from ge2ae.data.dataset import Dataset
from ge2ae.data.grouping.partitions import groups_in_class
from ge2ae.data.options import DEFAULT_FOLDS
from ge2ae.data.strata import labels_of
from ge2ae.data.types import Split
from ge2ae.utils.errors import format_list

#: A split with fewer groups has an interval so wide that its reader should know why.
FEW_GROUPS = 10
#: The share of scored images from which similarity alone counts as leakage. Public datasets have a few such images.
MIN_OVERLAP_BY_SIMILARITY = 0.05
#: The search takes 5 kB and a decoding for each image, which is too much for a caution on a split that is published.
MAX_PUBLISHED_SEARCHED = 300_000


def summarize_groups(dataset: Dataset) -> str:
    """Say in one line how many groups each split has, and what showed them."""
    source = dataset.whole or dataset
    found = [_describe(source, split) for split in source.splits if split.samples and not _is_unused(source, split)]
    return f"Groups: {'; '.join(found)} (set by --data-option group_by=COLUMN|folder|regex:PATTERN|none)."


def group_cautions(dataset: Dataset) -> list[str]:
    """Return the cautions on leakage and on too few groups, which go beside every score on this data."""
    assert dataset.eval is not None
    cautions = []
    scored = dataset.groups_of(dataset.eval)
    if images := count_leaked_images(dataset):
        cautions.append(
            f"the given split cuts through groups: at least {images} of the {len(scored.numbers)} scored images show "
            f"an item that is also trained on (found by {' and '.join(dataset.overlap.evidence)}), so the score may be "
            "too high for new items."
        )
    if scored.count < min(FEW_GROUPS, len(scored.numbers)):
        noun = "groups" if scored.count > 1 else "group"
        cautions.append(f"the scored images are only {scored.count} {noun}.")
    counts = _groups_by_class(dataset.whole) if dataset.whole and dataset.eval.derived_by else {}
    if lone := [name for name, count in counts.items() if count == 1]:
        cautions.append(
            f"these classes have one group each, so they are trained on and not scored: {format_list(lone)}."
        )
    if few := [name for name, count in counts.items() if 1 < count < DEFAULT_FOLDS]:
        cautions.append(
            f"these classes have fewer than {DEFAULT_FOLDS} groups, too few for a sure score: {format_list(few)}."
        )
    return cautions


def count_leaked_images(dataset: Dataset) -> int:
    """Count the scored images of a given split whose group is trained on too."""
    assert dataset.eval is not None
    if dataset.fits_nothing:
        return 0
    if dataset.whole or not dataset.train.samples or dataset.eval.name == dataset.train.name or is_unsearched(dataset):
        return 0
    overlap = dataset.overlap
    is_slight = overlap.images < MIN_OVERLAP_BY_SIMILARITY * len(dataset.eval.samples)
    return 0 if is_slight and overlap.is_by_similarity_alone else overlap.images


def invalid_split_reason(dataset: Dataset) -> str | None:
    """Say why a derived split would score nothing, or only one class."""
    if dataset.whole is None or dataset.eval is None or not dataset.eval.derived_by:
        return None
    counts = _groups_by_class(dataset.whole)
    labels = labels_of(dataset.eval.samples, dataset.kind)
    if dataset.kind.image_label == "classes":
        can_be_scored = len(set(map(tuple, labels))) > 1
    else:
        can_be_scored = len(set(labels)) > (1 if counts or dataset.kind.image_label else 0)
    if can_be_scored:
        return None
    lone = [name for name, count in counts.items() if count == 1]
    classes = f" These classes have one group each: {format_list(lone)}." if lone else ""
    groups = dataset.whole.groups_of(dataset.whole.train)
    cure = ""
    if groups.count < len(groups.numbers):
        cure = " If the groups are others, name them with group_by."
        cure += " If each image shows an item of its own, add --data-option group_by=none."
    return (
        f"{dataset.root} has too few groups for a part to be held out: {_describe(dataset.whole, dataset.whole.train)}."
        f"{classes} Add images of other items, or a test split.{cure}"
    )


def _is_unused(dataset: Dataset, split: Split) -> bool:
    """Tell the training split of a task that fits nothing, unless it is a gallery or gives the scored images."""
    has_own_scored_split = dataset.eval is not None and not dataset.eval.derived_by
    return dataset.fits_nothing and split is dataset.train and has_own_scored_split and not dataset.has_gallery


def is_unsearched(dataset: Dataset) -> bool:
    """Tell whether the training split is searched only by a task that needs its groups. `group_by` needs no search."""
    is_large = len(dataset.train.samples) > MAX_PUBLISHED_SEARCHED
    return is_large and dataset.is_published and not dataset.options.group_by


def _groups_by_class(whole: Dataset) -> dict[str, int]:
    """Count the groups of each class, by its name. Labels that are no class indices give none."""
    labels: list[Any] = [sample.get("gt_label") for sample in whole.train.samples]
    if whole.kind.image_label == "classes":
        groups = whole.groups_of(whole.train).numbers.tolist()
        pairs = {(group, label) for group, own in zip(groups, labels, strict=True) for label in own}
        return dict(sorted(Counter(whole.classes[label] for _, label in pairs).items()))
    if not (whole.classes and labels and all(isinstance(label, int) for label in labels)):
        return {}
    counts = groups_in_class(whole.groups_of(whole.train).numbers, np.array(labels))
    return dict(zip(whole.classes, counts.tolist(), strict=False))


def _describe(dataset: Dataset, split: Split) -> str:
    images = f"the {len(split.samples)} images of {split.name!r}"
    if split is dataset.train and is_unsearched(dataset):
        return f"{images} are too many to search for data leakage"
    groups = dataset.groups_of(split)
    if groups.count == len(split.samples):
        return f"none among {images}"
    return f"{groups.count} among {images}, by {' and '.join(groups.evidence)}"
