"""Decides which images train a detector: those with an object, as in mmdet, and with `keep_empty` the others too."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ge2ae.data.dataset import Dataset
from ge2ae.data.splits import held_out_placeholder, is_held_out
from ge2ae.data.splitting import drop_duplicate_rows, hold_out_split
from ge2ae.data.types import Instance, Sample, Split
from ge2ae.utils.errors import format_list


def is_empty(sample: Sample) -> bool:
    """Tell a background image: one that is labelled as showing no object."""
    return sample.get("instances") == []


def split_for_detector(dataset: Dataset, splitter: Callable[[Dataset], Dataset]) -> Dataset:
    """Make the splits, and leave in the training split what a detector is to train on.

    Background images are added last, so that every recipe, and pre-training too, holds out the same images.
    """
    assert dataset.eval is not None
    source = dataset if is_held_out(dataset.eval) else with_trainable_objects(dataset)  # Empty ones may be held out.
    divided = splitter(source)
    if not any(map(is_empty, dataset.train.samples)):
        return divided
    if dataset.options.keep_empty:
        return _with_empty_images(divided, dataset, source)
    left_out = _paths(dataset.train, is_empty) - _paths(divided.eval)
    note = f"{len(left_out)} training images without objects are left out (set by --data-option keep_empty=true|false)."
    return replace(divided, notes=(*divided.notes, note)) if left_out else divided


def with_trainable_objects(dataset: Dataset) -> Dataset:
    """Leave out of the training split what mmdet would not train on. Data without objects stays as it is."""
    train = dataset.train
    if not train.samples or "instances" not in train.samples[0]:
        return dataset
    kept = {}
    dropped_from = []
    ignored_images = 0
    for row, sample in enumerate(train.samples):
        usable = [instance for instance in sample["instances"] if _is_usable(instance, sample)]
        dropped_from += [sample["img_path"]] * (len(sample["instances"]) - len(usable))
        if any(not instance["ignore_flag"] for instance in usable):
            kept[row] = {**sample, "instances": usable}
        elif not is_empty(sample):
            ignored_images += 1
    notes = list(dataset.notes)
    if dropped_from:
        notes.append(
            f"{len(dropped_from)} training objects under a pixel wide or off their image are left out, in "
            f"{format_list(dict.fromkeys(dropped_from), 3)}."
        )
    if ignored_images:
        notes.append(f"{ignored_images} training images whose objects are all ignored are left out.")
    train = replace(train, samples=list(kept.values()), groups=train.groups and train.groups.of(list(kept)))
    return replace(dataset, train=train, notes=tuple(notes))


def _is_usable(instance: Instance, sample: Sample) -> bool:
    left, top, right, bottom = instance["bbox"]
    is_on_image = right > 0 and bottom > 0 and left < sample["width"] and top < sample["height"]
    return is_on_image and min(right - left, bottom - top) >= 1


def _with_empty_images(divided: Dataset, original: Dataset, source: Dataset) -> Dataset:
    """Put the background images of `original` back among the training images of `divided`, made from `source`."""
    trained = {sample["img_path"]: sample for sample in divided.train.samples}
    whole = None
    groups = None
    samples = original.train.samples
    is_held = np.zeros(len(samples), bool)
    if divided.whole:  # No image may train whose group is held out, in any round.
        whole = replace(original, train=drop_duplicate_rows(original.train), eval=held_out_placeholder(original.train))
        samples = whole.train.samples
        groups = whole.groups_of(whole.train)
        held = _paths(divided.eval) | (_paths(with_trainable_objects(source).train) - trained.keys())
        if (original.options.hold_out or 0) > 1:
            held |= _paths(hold_out_split(source).eval)
        is_held = np.isin(groups.numbers, groups.numbers[[sample["img_path"] in held for sample in samples]])
    rows = [
        row
        for row, sample in enumerate(samples)
        if sample["img_path"] in trained or (is_empty(sample) and not is_held[row])
    ]
    kept = [trained.get(samples[row]["img_path"], samples[row]) for row in rows]
    train = replace(divided.train, samples=kept, groups=groups and groups.of(rows))
    count = sum(map(is_empty, kept))
    note = f"{count} images without objects train as background (set by --data-option keep_empty=true|false)."
    return replace(divided, train=train, whole=whole, notes=(*divided.notes, note))


def _paths(split: Split | None, test: Callable[[Sample], bool] = bool) -> set[str]:
    return {sample["img_path"] for sample in split.samples if test(sample)} if split else set()
