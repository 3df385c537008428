"""Which split trains and which one scores, for layouts that name their splits."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from ge2ae.data.dataset import Sample, Split
from ge2ae.data.options import DataOptions
from ge2ae.errors import UserError, some_of

TRAIN_NAMES = ("train", "training")
EVAL_NAMES = ("val", "valid", "validation", "test", "testing")
SPLIT_NAMES = (*TRAIN_NAMES, *EVAL_NAMES)
#: What a split's name may have beside the above, as in `training_set`. `bullet_train` is no split.
FILLER_WORDS = ("", "set", "data", "dataset", "images", "img", "seg", "labels", "split", "ilsvrc")
HOLD_OUT_SHARE = 0.2
HOLD_OUT_SEED = 0

Source = TypeVar("Source")


def bare_name(name: str) -> str:
    """`val` for `val2017` or `Val_Images`."""
    return " ".join(word for word in re.split(r"[\W\d_]+", name.lower()) if word not in FILLER_WORDS)


def has_splits(names: Iterable[str], options: DataOptions) -> bool:
    return any(bare_name(name) in SPLIT_NAMES or name == options.train_split for name in names)


def read_splits(
    found: Mapping[str, Source], options: DataOptions, read: Callable[[Source], list[Sample]]
) -> tuple[Split, Split]:
    """Read the training and evaluation splits among `found`. A training split alone has part held out."""
    train_name = choose_split(found, "train_split", options.train_split, TRAIN_NAMES)
    others = [name for name in found if name != train_name or options.eval_split]
    # Of several years, as in COCO's folders, the training split's own.
    same_year = [name for name in others if re.findall(r"\d+", name) == re.findall(r"\d+", train_name or "")]
    eval_name = None if options.eval_split else choose_split(same_year, "eval_split", None, EVAL_NAMES)
    eval_name = eval_name or choose_split(others, "eval_split", options.eval_split, EVAL_NAMES)
    if train_name is None:
        unknown = [name for name in found if bare_name(name) not in EVAL_NAMES and name != eval_name]
        if eval_name and not unknown:
            return Split("train", []), Split(eval_name, read(found[eval_name]))
        if len(found) > 1:
            raise UserError(f"The splits are {some_of(found)}. Name one with --data-option train_split=NAME.")
        train_name = unknown[0]
    train = Split(train_name, read(found[train_name]))
    return hold_out(train) if eval_name is None else (train, Split(eval_name, read(found[eval_name])))


def choose_split(names: Iterable[str], option: str, wanted: str | None, usual: tuple[str, ...]) -> str | None:
    names = list(names)
    for candidate in [wanted.lower()] if wanted else usual:
        exact = [name for name in names if name.lower() == candidate]
        matches = exact or [name for name in names if bare_name(name) == candidate]
        if len(matches) > 1:
            raise UserError(f"There are the splits {some_of(matches)}. Name one with --data-option {option}=NAME.")
        if matches:
            return matches[0]
    if wanted:
        raise UserError(f"There is no split {wanted!r}. Set {option} to one of: {some_of(names, 10)}.")
    return None


def evenly_spaced(samples: list[Sample], limit: int | None) -> list[Sample]:
    if limit is None or limit >= len(samples):
        return samples
    return [samples[index * len(samples) // limit] for index in range(limit)]


def held_out_indices(labels: Iterable[object]) -> list[int]:
    """A seeded choice, from each class alike. Every class keeps a training image."""
    by_class: dict[object, list[int]] = defaultdict(list)
    for index, label in enumerate(labels):
        by_class[label].append(index)
    generator, held = random.Random(HOLD_OUT_SEED), []
    for indices in by_class.values():
        count = min(max(round(HOLD_OUT_SHARE * len(indices)), 1), len(indices) - 1)
        # Only `random()` is promised to stay the same between Python releases.
        held += sorted(indices, key=lambda _: generator.random())[:count]
    return held


def hold_out(split: Split) -> tuple[Split, Split]:
    held = set(held_out_indices(sample.get("gt_label") for sample in split.samples))
    kept = [sample for index, sample in enumerate(split.samples) if index not in held]
    name = f"{HOLD_OUT_SHARE:.0%} held out of {split.name} with seed {HOLD_OUT_SEED}"
    return Split(split.name, kept), Split(name, [split.samples[index] for index in sorted(held)])


def number_classes(train: Split, evaluation: Split, root: Path) -> tuple[str, ...]:
    """Turn each sample's class name into its place among the training split's names, which are returned."""
    classes = tuple(sorted({sample["gt_label"] for sample in train.samples or evaluation.samples}))
    if unseen := sorted({sample["gt_label"] for sample in evaluation.samples} - set(classes)):
        raise UserError(
            f"The split {evaluation.name!r} of {root} has classes with no training images: {some_of(unseen)}. "
            "Give its classes the names that they have in the training split."
        )
    index_of = {name: index for index, name in enumerate(classes)}
    for sample in (*train.samples, *evaluation.samples):
        sample["gt_label"] = index_of[sample["gt_label"]]
    return classes
