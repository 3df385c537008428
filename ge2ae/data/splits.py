"""Which split trains and which one scores, for layouts that name their splits."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeVar
from unicodedata import normalize

from ge2ae.data.listing import ImageLister, subfolders
from ge2ae.data.options import SPLIT_CHOICES, DataOptions, as_given, as_stored, parts_of
from ge2ae.data.types import Sample, Split
from ge2ae.utils.errors import DataError, format_list

TRAIN_NAMES = ("train", "training")
#: In order of preference. These are the names that Hugging Face `datasets` takes for splits.
EVAL_NAMES = ("val", "valid", "validation", "dev", "test", "testing", "eval", "evaluation")
SPLIT_NAMES = (*TRAIN_NAMES, *EVAL_NAMES)
#: What a split's name may have beside the above, as in `training_set`. `bullet_train` is no split.
FILLER_WORDS = ("", "set", "data", "dataset", "images", "img", "seg", "labels", "split", "ilsvrc")
LABELS_ENDING = r"(?i)[\W_](annotations?|xmls?|zip)$"
SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
#: In the names of derived splits. Stored records hold those names.
HELD_OUT = "20% held out of"
CROSS_VALIDATION = "cross-validation of"

Source = TypeVar("Source")


def normalize_split_name(name: str) -> str:
    """Strip numbers and filler words from a split's name, so that `val2017` and `Val_Images` give `val`."""
    return " ".join(word for word in re.split(r"[\W\d_]+", name.lower()) if word not in FILLER_WORDS)


def split_in_cell(cell: str) -> str:
    """Return the split that a table's cell names, however it was typed: `Train.` gives `train`."""
    return normalize("NFKC", cell).lower().strip().rstrip(".")


def _role(name: str) -> str:
    """Return one spelling for all synonyms, such as `val` for `Validation`."""
    normalized = normalize_split_name(name)
    return SYNONYMS.get(normalized, normalized)


def splits_named_in(name: str) -> set[str]:
    """Return `train`, `val` or `test` for each split that is a word of a name, such as `ISIC_Training_Input`."""
    return {SYNONYMS.get(word, word) for word in re.findall(r"[a-z]+", name.lower()) if word in SPLIT_NAMES}


def differ_in_split_alone(first: str, second: str) -> bool:
    """Tell whether two names are one but for their splits, as `skin_train` and `skin_test` are."""
    words = [re.findall(r"[a-z]+", name.lower()) for name in (first, second)]
    rests = [[word for word in each if word not in SPLIT_NAMES] for each in words]
    splits = [splits_named_in(name) for name in (first, second)]
    return rests[0] == rests[1] and splits[0] != splits[1] and all(len(each) == 1 for each in splits)


def _numbers_in(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def folders_of_split(root: Path, split: str, same_year: bool = False) -> list[Path]:
    """Return the folders that may hold a split's images, such as `valid/`, `val_images/` or `images/val/` for `val`.

    Those of that very name come first. With `same_year`, a folder's name must have the numbers of the split's.
    """
    role = _role(split) if _role(split) in SPLIT_NAMES else None

    def fits(name: str) -> bool:
        if re.search(r".(labels|seg)$", name.lower()):  # `val_labels` holds masks, under the names of the images.
            return False
        if same_year and _numbers_in(name) != _numbers_in(split):
            return False
        return name.lower() in (split.lower(), f"{split}_images") or _role(name) == role

    parents = [parent for parent in (root, root / "images") if parent.is_dir()]
    folders = [folder for parent in parents for folder in subfolders(parent) if fits(folder.name)]
    return sorted(folders, key=lambda folder: folder.name.lower() != split.lower())


def by_split_folder(paths: Iterable[Path], root: Path, options: DataOptions) -> dict[str, list[Path]]:
    """Sort files by the split that one of their folders is named for. The rest form the split `all`."""

    def is_split(name: str) -> bool:
        return normalize_split_name(name) in SPLIT_NAMES or name in options.named_splits

    splits: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        folders = (re.sub(LABELS_ENDING, "", name) for name in path.parent.relative_to(root).parts)
        splits[next(filter(is_split, folders), "all")].append(path)
    return dict(splits)


def unlabelled_split(name: str, paths: Iterable[str]) -> Split:
    """Make a split of bare images, sorted by path."""
    return Split(name, [{"img_path": path} for path in sorted(paths)])


def has_splits(names: Iterable[str], options: DataOptions) -> bool:
    """Tell whether any of the names is that of a split."""
    return any(normalize_split_name(name) in SPLIT_NAMES or name in options.named_splits for name in names)


def read_splits(
    found: Mapping[str, Source], options: DataOptions, read: Callable[[Source], list[Sample]], may_join: bool = False
) -> tuple[Split, Split]:
    """Choose the training and the scored split by their names and the data options, and read them.

    Args:
        found: What each split is read from, such as its folder, by the split's name.
        options: The data options, of which `train_split` and `eval_split` override the usual names.
        read: Gives the samples of one value of `found`.
        may_join: Whether the options may join splits as `A+B`, so that `read` is called for each of them.

    Returns:
        The two splits. If there is none to score, the second is a placeholder for a part that is held out later.
    """
    parts = {name: [name] for name in found} | (_joined_splits(found, options) if may_join else {})

    def samples_of(name: str) -> list[Sample]:
        return _concatenate([read(found[part]) for part in parts[name]])

    train_name = choose_split(parts, "train_split", options.train_split, TRAIN_NAMES)
    trained = [train_name, *parts[train_name]] if train_name else []
    others = [name for name in parts if name not in trained or options.eval_split]
    # Of several years, as in COCO's folders, the training split's own.
    same_year = [name for name in others if _numbers_in(name) == _numbers_in(train_name or "")]
    eval_name = None if options.eval_split else choose_split(same_year, "eval_split", None, EVAL_NAMES)
    eval_name = eval_name or choose_split(others, "eval_split", options.eval_split, EVAL_NAMES)
    if train_name is None:
        scored = {name.lower() for name in (eval_name or "", *options.scored_splits)}
        unknown = [name for name in found if normalize_split_name(name) not in EVAL_NAMES]
        unknown = [name for name in unknown if name.lower() not in scored]
        if eval_name and (not unknown or (options.fits_nothing and options.eval_split)):
            return Split("train", []), Split(eval_name, samples_of(eval_name))
        if len(found) > 1:
            raise DataError(
                f"The splits are {format_list(found)}. Name the one to train on with --data-option train_split=NAME, "
                "and any to score with eval_split=NAME."
            )
        train_name = unknown[0]
    train = Split(train_name, samples_of(train_name), is_fitted=not options.fits_nothing)
    if eval_name is None:
        return train, held_out_placeholder(train)
    return train, Split(eval_name, samples_of(eval_name))


def _joined_splits(found: Collection[str], options: DataOptions) -> dict[str, list[str]]:
    """Return the parts of each split that the options join, by its stored name."""
    joined = {}
    for option in SPLIT_CHOICES:
        wanted = getattr(options, option) or ""
        if len(parts_of(wanted)) > 1 and not _matching(found, wanted):
            parts = (choose_split(found, option, part, ()) for part in parts_of(wanted))
            joined[as_stored(wanted)] = list(dict.fromkeys(filter(None, parts)))
    return joined


def _concatenate(parts: list[list[Sample]]) -> list[Sample]:
    """Join the samples of some splits. Each has its own ids for images with objects, so they are numbered anew."""
    if len(parts) == 1:
        return parts[0]
    samples = chain.from_iterable(parts)
    return [sample | {"img_id": row} if "img_id" in sample else sample for row, sample in enumerate(samples)]


def with_trainval(options: DataOptions) -> DataOptions:
    """Default to the splits of published transfer results, which train on `trainval` and score `test`."""
    eval_split = options.eval_split or "test"
    train_split = options.train_split or ("train" if eval_split == "val" else "trainval")
    return replace(options, train_split=train_split, eval_split=eval_split)


def choose_split(names: Iterable[str], option: str, wanted: str | None, usual: tuple[str, ...]) -> str | None:
    """Return the one name that is `wanted`, or else the first that is `usual`. `option` is what errors tell to set."""
    names = list(names)
    for candidate in [wanted] if wanted else usual:
        matches = _matching(names, candidate)
        if matches and not wanted:  # As `valid` beside `val`.
            synonyms = [name for name in names if name.lower() in usual and _role(name) == _role(candidate)]
            matches += [name for name in synonyms if name not in matches]
        if len(matches) > 1:
            raise DataError(f"There are the splits {format_list(matches)}. Name one with --data-option {option}=NAME.")
        if matches:
            return matches[0]
    if wanted:
        known = format_list(map(as_given, names), 10)
        raise DataError(f"There is no split {as_given(wanted)!r}. Set {option} to one of: {known}.")
    return None


def _matching(names: Collection[str], wanted: str) -> list[str]:
    """Return the names that `wanted` may mean. One that has a `+` itself comes before a joined split."""
    wanted = wanted.lower()
    return (
        [name for name in names if name.lower() == wanted]
        or [name for name in names if as_stored(name.lower()) == as_stored(wanted)]
        or [name for name in names if normalize_split_name(name) == wanted]
    )


def evenly_spaced(samples: list[Sample], limit: int | None) -> list[Sample]:
    """Return at most `limit` samples, spread evenly over the list."""
    return samples if limit is None else [samples[row] for row in spaced_rows(len(samples), limit)]


def spaced_rows(count: int, limit: int | None) -> list[int]:
    """Return the indices of the samples that `evenly_spaced` keeps out of `count`."""
    kept = min(limit or count, count)
    return [index * count // kept for index in range(kept)]


def held_out_placeholder(train: Split) -> Split:
    """Return an empty split that stands in for the scored one until all is read, and groups can be found."""
    return Split(f"{HELD_OUT} {train.name}", [], derived_by="hold_out")


def is_held_out(split: Split) -> bool:
    """Tell whether a scored split is taken from the training images, as one part or as folds."""
    return split.derived_by is not None


def partly_scored_caution(scored: Split, unlabelled: int) -> str:
    """Return the caution for a scored split of which a number of images have no label."""
    count = len(scored.samples)
    return f"Only {count} of the {count + unlabelled} images of the split {scored.name!r} have a label, and are scored."


def count_unlabelled(train: Split, scored: Split, root: Path, options: DataOptions) -> int:
    """Count the images that neither split has, in a folder that is named for the scored split and holds all of it."""
    paths = {sample["img_path"] for sample in scored.samples}
    for folder in folders_of_split(root, scored.name):
        if paths and all(path.startswith(f"{folder}/") for path in paths):
            others = set(ImageLister(options).list(folder)) - paths
            return len(others.difference(sample["img_path"] for sample in train.samples))
    return 0


def check_labels_follow_folders(train: Split, evaluation: Split, files: list[Path], root: Path) -> None:
    """Refuse a scored split that labels a folder otherwise than training does, where each class has one folder."""

    def folder_of(sample: Sample) -> str:
        return sample["img_path"].rsplit("/", 2)[-2]

    pairs = {(folder_of(sample), sample["gt_label"]) for sample in train.samples}
    label_of = dict(pairs)
    is_one_to_one = 1 < len(pairs) == len(label_of) == len(set(label_of.values()))
    if is_held_out(evaluation) or not is_one_to_one:
        return
    for sample in evaluation.samples:
        expected = label_of.get(folder_of(sample), sample["gt_label"])
        if expected != sample["gt_label"]:
            raise DataError(
                f"The folder {folder_of(sample)!r} has the label {expected!r} in {train.name!r}, and "
                f"{sample['img_path']} has {sample['gt_label']!r}. Label both splits alike. If they are right, add "
                f"--data-option labels_from={','.join(str(path.relative_to(root)) for path in files)}."
            )


def index_classes(train: Split, evaluation: Split, root: Path) -> tuple[str, ...]:
    """Replace each sample's class name by its index among the training split's names, and return those names."""
    naming = train.samples if train.samples and train.is_fitted else [*train.samples, *evaluation.samples]
    classes = tuple(sorted({sample["gt_label"] for sample in naming}))
    if unseen := sorted({sample["gt_label"] for sample in evaluation.samples} - set(classes)):
        raise DataError(
            f"The split {evaluation.name!r} of {root} has classes with no training images: {format_list(unseen)}. "
            "Give its classes the names that they have in the training split."
        )
    index_of = {name: index for index, name in enumerate(classes)}
    for sample in (*train.samples, *evaluation.samples):
        sample["gt_label"] = index_of[sample["gt_label"]]
    return classes
