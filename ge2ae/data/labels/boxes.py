"""Checks a detection dataset's objects, from any layout: which are used, and what a user must know of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ge2ae.data.dataset import Dataset, Sample, Split
from ge2ae.data.splits import is_held_out
from ge2ae.utils.errors import DataError, format_list


def detection_dataset(
    root: Path, classes: tuple[str, ...], train: Split, evaluation: Split, notes: Iterable[str], files: Iterable[Path]
) -> Dataset:
    """Build a dataset from splits whose samples have `instances`, with the layout's notes and label files."""
    notes = (*notes, *_describe_objects(train, evaluation, classes, root))
    return Dataset(root, classes, train, evaluation, notes=notes, label_files=tuple(dict.fromkeys(files)))


def instances_of(samples: Iterable[Sample]) -> list[dict[str, Any]]:
    """Return the objects of all samples in one list."""
    return [instance for sample in samples for instance in sample["instances"]]


def without_masks(dataset: Dataset) -> Dataset:
    """Remove each object's mask in place, and return the dataset."""
    for instance in instances_of(dataset.samples):
        instance.pop("mask", None)
    return dataset


def check_has_masks(dataset: Dataset) -> None:
    """Refuse a dataset in which any object has no mask."""
    images = [sample["img_path"] for sample in dataset.samples for each in sample["instances"] if "mask" not in each]
    if images:
        total = len(instances_of(dataset.samples))
        raise DataError(
            f"{len(images)} of the {total} objects in {dataset.root} have a box and no segmentation, as in "
            f"{images[0]}, and this task needs masks. Use the task faster-rcnn, which needs only boxes."
        )


def _describe_objects(train: Split, evaluation: Split, classes: Sequence[str], root: Path) -> list[str]:
    """Return notes on the objects of both splits. One that has images and nothing to learn or score is refused."""
    scored = train if is_held_out(evaluation) else evaluation
    notes = []
    for split in (train, evaluation):
        notes += _describe_split(split, classes, root, is_scored=split is scored)
    spellings = Counter(name.casefold() for name in set(classes))
    similar = [name for name in classes if spellings[name.casefold()] > 1]
    if similar:
        notes.append(f"These names differ only in case, and count as different classes: {format_list(similar)}.")
    unseen = sorted(_used_classes(evaluation, classes) - _used_classes(train, classes))
    if unseen and train.samples:
        notes.append(f"These classes are scored, and have no training object: {format_list(unseen)}.")
    return notes


def _describe_split(split: Split, classes: Sequence[str], root: Path, is_scored: bool) -> list[str]:
    instances = instances_of(split.samples)
    difficult = Counter(classes[each["bbox_label"]] for each in instances if "difficult" in each)
    crowds = Counter(classes[each["bbox_label"]] for each in instances if each["ignore_flag"]) - difficult
    are_all_ignored = all(each["ignore_flag"] for each in instances)
    where = f"the split {split.name!r} of {root}"
    if crowds and are_all_ignored:
        raise DataError(
            f"All {crowds.total()} objects in {where} have iscrowd set, and crowd regions are neither learnt nor "
            "scored. Some tools set it on every RLE mask. Set iscrowd to 0 for single objects."
        )
    if difficult and are_all_ignored:
        raise DataError(f"All objects in {where} are marked difficult, and those are neither learnt nor scored.")
    if is_scored and split.samples and not instances:
        raise DataError(f"There is no object to score in {where}. Annotate it, or name another with eval_split.")

    notes = []
    for ignored, kind in ((crowds, "crowd regions (iscrowd), which"), (difficult, "marked difficult, and")):
        if ignored:
            counts = format_list(f"{name}: {count}" for name, count in ignored.most_common())
            notes.append(
                f"{ignored.total()} objects in {split.name!r} are {kind} are neither learnt nor scored: {counts}."
            )
    without_area = sum(each["area"] == 0 for each in instances)
    if without_area:
        notes.append(f"{without_area} objects in {split.name!r} state an `area` of 0. That field drops none.")
    return notes


def _used_classes(split: Split, classes: Sequence[str]) -> set[str]:
    return {classes[each["bbox_label"]] for each in instances_of(split.samples) if not each["ignore_flag"]}
