"""Tells the images that show no object from those that were never labelled, or whose labels are lost or withheld."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ge2ae.data.dataset import Dataset, Sample, Split
from ge2ae.data.splits import held_out_placeholder, is_held_out, normalize_split_name
from ge2ae.utils.errors import DataError, format_list

#: A layout gives an image without a label file no objects, and under this key the path where that file would be.
MISSING_LABEL_FILE = "missing_label_file"
#: Fewer images may lack objects, or have the same ones, by chance.
MIN_IMAGES = 5
#: In the name of a folder whose images are meant to have no labels.
BACKGROUND_FOLDER = re.compile(r"background|negative|empty|\b(bg|neg)\b", re.IGNORECASE)
CHOICE = (
    "If they were never labelled, leave them out with --data-option unlabelled=skip. "
    "If they show no object, add --data-option unlabelled=empty."
)

#: What a layout takes an image without a label file for, or `None` if it has no convention.
Convention = Literal["empty", "skip"] | None


def settle_unlabelled(dataset: Dataset, convention: Convention) -> Dataset:
    """Keep or leave out the images without annotations, and refuse a split whose labels seem incomplete."""
    dataset = _without_withheld_split(dataset)
    assert dataset.eval is not None
    choice = dataset.options.unlabelled
    _check_has_objects(dataset)
    _check_no_placeholders(dataset)
    if choice is None:
        _check_label_files(dataset.train, dataset, convention, is_scored=False)
        _check_label_files(dataset.eval, dataset, convention, is_scored=True)

    samples = [*dataset.train.samples, *dataset.eval.samples]
    paths = {sample["img_path"] for sample in samples if sample.pop(MISSING_LABEL_FILE, None)}
    lack = "no label file"
    if choice == "skip" and not paths:
        paths = {sample["img_path"] for sample in samples if not sample["instances"]}
        lack = "no annotation"
    fate = "hold no object"
    if (choice or convention) == "skip":
        dataset = replace(dataset, train=_without(dataset.train, paths), eval=_without(dataset.eval, paths))
        fate = "are left out"
    if choice is None:
        _check_share_of_empty_images(dataset)
    if not paths:
        return dataset
    examples = format_list(sorted(paths), 3)
    note = f"{len(paths)} images have {lack}, and so {fate}: {examples} (set by --data-option unlabelled=empty|skip)."
    return replace(dataset, notes=(*dataset.notes, note))


def _without(split: Split, paths: set[str]) -> Split:
    return replace(split, samples=[sample for sample in split.samples if sample["img_path"] not in paths])


def _is_without_objects(split: Split) -> bool:
    return bool(split.samples) and not any(sample["instances"] for sample in split.samples)


def _without_withheld_split(dataset: Dataset) -> Dataset:
    """Hold out a part of the training split in place of a test split that is published without its labels."""
    scored = dataset.eval
    assert scored is not None
    is_test = normalize_split_name(scored.name).startswith("test") and not dataset.options.eval_split
    if not (is_test and dataset.train.samples and _is_without_objects(scored)):
        return dataset
    note = f"The split {scored.name!r} has no labels, and is not used."
    return replace(dataset, eval=held_out_placeholder(dataset.train), notes=(*dataset.notes, note))


def _check_has_objects(dataset: Dataset) -> None:
    assert dataset.eval is not None
    if _is_without_objects(dataset.train):
        raise DataError(f"There is no object to learn in {_where(dataset.train, dataset)}. Add its labels.")
    if _is_without_objects(dataset.eval):
        raise DataError(
            f"There is no object to score in {_where(dataset.eval, dataset)}. Add its labels, or score a part of the "
            "training split with --data-option hold_out=true."
        )


def _check_no_placeholders(dataset: Dataset) -> None:
    """Refuse a scored split whose images all have the same objects, where those of the training split vary."""
    scored = dataset.eval
    assert scored is not None
    if dataset.options.eval_split or len(scored.samples) < MIN_IMAGES or _count_annotations(scored) > 1:
        return
    if _count_annotations(dataset.train) > max(len(dataset.train.samples) / 2, MIN_IMAGES):
        raise DataError(
            f"All {len(scored.samples)} images in {_where(scored, dataset)} have the very same boxes, as placeholders "
            "do. Score a part of the training split with --data-option hold_out=true. If the boxes are true, add "
            f"--data-option eval_split={scored.name}."
        )


def _count_annotations(split: Split) -> int:
    """Count the different sets of boxes that a split's images have."""
    return len({tuple(tuple(each["bbox"]) for each in sample["instances"]) for sample in split.samples})


def _where(split: Split, dataset: Dataset) -> str:
    missing = split.samples[0].get(MISSING_LABEL_FILE)
    example = f", which lacks label files such as {missing}" if missing else ""
    return f"the split {split.name!r} of {dataset.root}{example}"


def _check_label_files(split: Split, dataset: Dataset, convention: Convention, is_scored: bool) -> None:
    """Refuse a split that lacks more label files than the layout's convention explains."""
    missing = [Path(sample[MISSING_LABEL_FILE]) for sample in split.samples if MISSING_LABEL_FILE in sample]
    if not missing or (convention == "skip" and not is_scored):
        return
    is_mostly_missing = 2 * len(missing) > len(split.samples)
    folders = {path.parent for path in missing}
    has_lost_folder = any(not (folder.is_dir() or _is_for_background(folder)) for folder in folders)
    if convention is None or is_mostly_missing or (is_scored and has_lost_folder):
        raise DataError(
            f"{len(missing)} of the {len(split.samples)} images in the split {split.name!r} of {dataset.root} have no "
            f"label file, such as {missing[0]}. If the files are lost, restore them. {CHOICE}"
        )


def _is_for_background(folder: Path) -> bool:
    return bool(BACKGROUND_FOLDER.search("/".join(folder.parts[-2:])))


def _check_share_of_empty_images(dataset: Dataset) -> None:
    """Refuse a scored split that is mostly without objects, unless a given training split is much the same."""
    assert dataset.eval is not None
    scored = dataset.train if is_held_out(dataset.eval) else dataset.eval  # With `hold_out`, that is empty.
    usual = 0.0 if scored is dataset.train else _share_empty(dataset.train.samples)
    count = sum(not sample["instances"] for sample in scored.samples)
    if count >= MIN_IMAGES and _share_empty(scored.samples) > max(0.5, 2 * usual):
        raise DataError(
            f"{count} of the {len(scored.samples)} images in the split {scored.name!r} of {dataset.root} have no "
            f"object, as when labelling is not finished. {CHOICE}"
        )


def _share_empty(samples: list[Sample]) -> float:
    return sum(not sample["instances"] for sample in samples) / max(len(samples), 1)
