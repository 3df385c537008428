"""Checks and mends a detection dataset's objects, so that every layout gives one fault the same treatment."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ge2ae.data.dataset import Dataset, Sample, Split
from ge2ae.data.labels.geometry import area, clipped, is_far_outside, sticks_out
from ge2ae.data.labels.image_sizes import match_image_sizes, stated_size
from ge2ae.data.labels.object_classes import settle_classes
from ge2ae.data.labels.unlabelled_images import Convention, settle_unlabelled
from ge2ae.data.splits import is_held_out
from ge2ae.utils.errors import DataError, format_list

#: Boxes are taken to be misread if over this share of them, and this many, have over `MAX_LOSS` of their area outside.
MAX_SHARE_OUTSIDE = 0.25
MIN_BOXES_OUTSIDE = 3
MAX_LOSS = 0.1
#: Shares of an image reach no further than this, even if a width is taken for an edge.
MAX_EDGE_OF_SHARES = 2
#: Of the images with objects, the share that may have only such boxes, since a tile's corner has cut theirs off.
MAX_SHARE_OF_SLIVERS = 0.1
MEANINGS = {"xyxy": "two corners", "xywh": "a corner and the sides", "cxcywh": "the centre and the sides"}


def check_objects(
    dataset: Dataset,
    box_format: str,
    without_label_file: Convention = None,
    declared_classes: Collection[str] | None = None,
    is_published: bool = False,
) -> Dataset:
    """Check a dataset whose samples have `instances`, and mend in place what has only one reading.

    Args:
        dataset: What a layout has read, with its data options.
        box_format: The format in which the layout has read the boxes.
        without_label_file: What the layout takes an image without a label file for.
        declared_classes: The classes that the training labels name, if they are not all of them.
        is_published: Whether this is a benchmark whose objects must stay as they are, so that scores compare.
    """
    assert dataset.eval is not None
    if dataset.options.hold_out and dataset.train.samples:  # The given split is not scored, so its faults stop nothing.
        dataset = replace(dataset, eval=replace(dataset.eval, samples=[]))
    dataset = match_image_sizes(settle_unlabelled(dataset, without_label_file))
    for split in dataset.splits:
        _check_units(split)
        if not dataset.options.box_format:
            _check_on_image(split, box_format)
        _check_not_all_ignored(split, dataset)
    dataset = settle_classes(dataset, dataset.classes if declared_classes is None else declared_classes)

    assert dataset.eval is not None
    scored = dataset.train if is_held_out(dataset.eval) else dataset.eval
    notes = list(dataset.notes)
    for split in dataset.splits:
        if not is_published:
            notes += _mend(split, is_scored=split is scored)
        notes += _describe_ignored(split, dataset)
    return replace(dataset, notes=tuple(notes), label_files=tuple(dict.fromkeys(dataset.label_files)))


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


def _check_units(split: Split) -> None:
    """Refuse boxes in shares of the sides. Tiling leaves a few as small, but those touch the image's edge."""
    tiny = list(filter(_has_only_tiny_boxes, split.samples))
    are_on_edge = all(min(each["bbox"]) <= 0 for each in instances_of(tiny))
    if not are_on_edge or len(tiny) > MAX_SHARE_OF_SLIVERS * sum(bool(each["instances"]) for each in split.samples):
        raise DataError(f"The boxes of {tiny[0]['img_path']} are in shares of its sides. Export them again in pixels.")


def _has_only_tiny_boxes(sample: Sample) -> bool:
    boxes = [instance["bbox"] for instance in sample["instances"]]
    are_tiny = all(max(box) <= MAX_EDGE_OF_SHARES for box in boxes)
    return are_tiny and any(area(box) and (box[2] % 1 or box[3] % 1) for box in boxes)


def _check_on_image(split: Split, box_format: str) -> None:
    """Refuse boxes that leave their images further, or more often, than a hasty or a cut-off outline does."""
    boxes = [(each["bbox"], stated_size(sample), sample) for sample in split.samples for each in sample["instances"]]
    outside = [(box, size, sample) for box, size, sample in boxes if sticks_out(box, size)]
    much = [(box, sample) for box, size, sample in outside if area(clipped(box, size)) < (1 - MAX_LOSS) * area(box)]
    is_common = len(much) >= MIN_BOXES_OUTSIDE and len(much) > MAX_SHARE_OUTSIDE * len(boxes)
    refused = much if is_common else [(box, sample) for box, size, sample in outside if is_far_outside(box, size)]
    if refused:
        box, sample = refused[0]
        edges = ", ".join(f"{edge:g}" for edge in box)
        others = " or ".join(f"box_format={name} ({words})" for name, words in MEANINGS.items() if name != box_format)
        raise DataError(
            f"{len(refused)} of the {len(boxes)} boxes in the split {split.name!r} lie well outside their images. One "
            f"in {sample['img_path']}, of {sample['width']}×{sample['height']}, has the edges {edges}. If their "
            f"numbers mean something else, add --data-option {others}. "
            f"If the boxes are right, clip them with --data-option box_format={box_format}."
        )


def _check_not_all_ignored(split: Split, dataset: Dataset) -> None:
    instances = instances_of(split.samples)
    if not instances or not all(each["ignore_flag"] for each in instances):
        return
    where = f"the split {split.name!r} of {dataset.root}"
    if all("difficult" in each for each in instances):
        raise DataError(
            f"All objects in {where} are marked difficult, and those are neither learnt nor scored. Remove the marks."
        )
    raise DataError(
        f"All {len(instances)} objects in {where} have iscrowd set, and crowd regions are neither learnt nor "
        "scored. Some tools set it on every RLE mask. Set iscrowd to 0 for single objects."
    )


def _mend(split: Split, is_scored: bool) -> list[str]:
    """Clip boxes to their image, and drop the objects that no detector could find. Return notes on that."""
    clips = 0
    repeats = 0
    empties = 0
    for sample in split.samples:
        kept: dict[tuple[float, ...], list[dict[str, Any]]] = {}
        instances = []
        for instance in sample["instances"]:
            if sticks_out(instance["bbox"], stated_size(sample)):
                instance["bbox"] = clipped(instance["bbox"], stated_size(sample))
                clips += 1
            alike = kept.setdefault((instance["bbox_label"], instance["ignore_flag"], *instance["bbox"]), [])
            if any(other.get("mask") == instance.get("mask") for other in alike):
                repeats += 1
            elif is_scored and not area(instance["bbox"]):  # Training has a filter of its own.
                empties += 1
            else:
                alike.append(instance)
                instances.append(instance)
        sample["instances"] = instances
    fates = (
        (clips, "leave their image, and are clipped to it"),
        (repeats, "repeat another, and count once"),
        (empties, "enclose nothing, and are left out"),
    )
    return [f"{count} boxes in {split.name!r} {fate}." for count, fate in fates if count]


def _describe_ignored(split: Split, dataset: Dataset) -> Iterator[str]:
    ignored = [each for each in instances_of(split.samples) if each["ignore_flag"]]
    difficult = Counter(dataset.classes[each["bbox_label"]] for each in ignored if "difficult" in each)
    crowds = Counter(dataset.classes[each["bbox_label"]] for each in ignored) - difficult
    for classes, kind in ((crowds, "crowd regions (iscrowd), which"), (difficult, "marked difficult, and")):
        if classes:
            counts = format_list(f"{name}: {count}" for name, count in classes.most_common())
            yield f"{classes.total()} objects in {split.name!r} are {kind} are neither learnt nor scored: {counts}."
