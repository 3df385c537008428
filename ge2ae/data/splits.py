"""Which split trains and which one scores, for layouts that name their splits."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from ge2ae.data.dataset import Sample, Split
from ge2ae.data.options import DataOptions
from ge2ae.errors import UserError, some_of

TRAIN_NAMES = ("train", "training")
EVAL_NAMES = ("val", "valid", "validation", "test", "testing")
HOLD_OUT_SHARE = 0.2
HOLD_OUT_SEED = 0

Source = TypeVar("Source")


def has_train_split(found: Mapping[str, object], options: DataOptions) -> bool:
    return _first(found, (options.train_split or "", *TRAIN_NAMES)) is not None


def read_splits(
    found: Mapping[str, Source], options: DataOptions, read: Callable[[Source], list[Sample]]
) -> tuple[Split, Split]:
    """Read the training and evaluation splits among `found`. With no second one, hold part out."""
    train_name = _choose(found, "train_split", options.train_split, TRAIN_NAMES) or next(iter(found))
    others = {name: source for name, source in found.items() if name != train_name}
    eval_name = _choose(found if options.eval_split else others, "eval_split", options.eval_split, EVAL_NAMES)
    train = Split(train_name, read(found[train_name]))
    return hold_out(train) if eval_name is None else (train, Split(eval_name, read(found[eval_name])))


def hold_out(split: Split) -> tuple[Split, Split]:
    """A seeded hold-out, from each class alike where images have one. Every class keeps a training image."""
    by_class: dict[object, list[int]] = defaultdict(list)
    for index, sample in enumerate(split.samples):
        by_class[sample.get("gt_label")].append(index)
    generator, held = random.Random(HOLD_OUT_SEED), set()
    for indices in by_class.values():
        count = min(max(round(HOLD_OUT_SHARE * len(indices)), 1), len(indices) - 1)
        # Only `random()` is promised to stay the same between Python releases.
        held.update(sorted(indices, key=lambda _: generator.random())[:count])
    kept = [sample for index, sample in enumerate(split.samples) if index not in held]
    name = f"{HOLD_OUT_SHARE:.0%} held out of {split.name} with seed {HOLD_OUT_SEED}"
    return Split(split.name, kept), Split(name, [split.samples[index] for index in sorted(held)])


def number_classes(train: Split, evaluation: Split, root: Path) -> tuple[str, ...]:
    """Turn each sample's class name into its place among the training split's names, which are returned."""
    classes = tuple(sorted({sample["gt_label"] for sample in train.samples}))
    if unseen := sorted({sample["gt_label"] for sample in evaluation.samples} - set(classes)):
        raise UserError(
            f"The split {evaluation.name!r} of {root} has classes with no training images: {some_of(unseen)}. "
            "Give its classes the names that they have in the training split."
        )
    index_of = {name: index for index, name in enumerate(classes)}
    for sample in (*train.samples, *evaluation.samples):
        sample["gt_label"] = index_of[sample["gt_label"]]
    return classes


def _choose(found: Mapping[str, object], option: str, wanted: str | None, usual: tuple[str, ...]) -> str | None:
    name = _first(found, (wanted,) if wanted else usual)
    if wanted and name is None:
        raise UserError(f"There is no split {wanted!r}. Set {option} to one of: {', '.join(found)}.")
    return name


def _first(found: Mapping[str, object], names: tuple[str, ...]) -> str | None:
    by_lower_case = {name.lower(): name for name in found}
    return next((by_lower_case[name.lower()] for name in names if name.lower() in by_lower_case), None)
