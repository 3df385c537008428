"""Refuses a dataset whose score would leave out a class, or much of one, because its files are not understood."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ge2ae.data.dataset import Dataset
from ge2ae.data.images import sample_image
from ge2ae.data.listing import is_image_file, may_be_image, walk
from ge2ae.data.raster import Traits
from ge2ae.data.skipping import SkipLimits, class_labels
from ge2ae.data.splits import EVAL_NAMES, TRAIN_NAMES, normalize_split_name
from ge2ae.utils.errors import DataError, UnreadableImage, format_list
from ge2ae.utils.limits import max_skipped_images

#: Beside class folders, these hold a paper, code or weights, and are no class.
PROJECT_FOLDERS = (
    *("doc", "docs", "documentation", "scripts", "src", "venv", "wandb", "mlruns"),
    *("model", "models", "saved_model", "checkpoints", "weights", "features", "embeddings"),
)
#: The share of a class or a split that may be left out. A phone's folder has a video here and there.
MAX_UNREAD = 0.1
SEPARATORS = re.compile(r"[-_. ]")

#: The names of files, by their folder. A `Path` for each of a million files would be slow.
Listing = dict[Path, list[str]]


def check_no_images_lost(dataset: Dataset, unused: Iterable[str]) -> None:
    """Refuse a dataset in which too many images cannot be opened, or were passed over for their format.

    Args:
        dataset: The dataset.
        unused: The files that it does not use, and the folders with no used file, by their path from the root.
    """
    _check_unreadable(dataset)
    if dataset.eval is None or dataset.options.ignore_other_files:
        return
    files = list(_files_in(dataset.root, unused))
    others = [path for path in files if may_be_image(path.name)]
    if not others:
        return
    images = _by_folder(dataset.paths["img_path"])
    _check_links(others, images)
    problem = _lost_from_classes(dataset, images, others) or _lost_with_labels(dataset, images, others, files)
    if problem:
        raise DataError(
            f"{problem.replace(f'{dataset.root}/', '')}. The score would leave them out. Convert them to PNG or "
            "JPEG. If they are no part of the dataset, add --data-option ignore_other_files=true."
        )


def check_scored_images_open(dataset: Dataset) -> None:
    """Raise the error on which a run would stop once it scores, as far as the files' headers tell."""
    scored = _unreadable_scored(dataset)
    if scored.size:
        raise DataError(_cause(dataset, scored[0]))


def describe_other_files(root: Path) -> list[str]:
    """Return a sentence on the files that may be images in a format that is not read, if there are any."""
    files = (Path(folder, name) for folder, names in walk(str(root), skip_errors=True) for name in names)
    others = sorted(
        path for path in files if may_be_image(path.name) and not is_image_file(str(path.parent), path.name)
    )
    if not others:
        return []
    example = others[0].relative_to(root)
    return [f"{len(others)} files, such as {example}, are in no format that is read. Convert any images to PNG."]


def _check_unreadable(dataset: Dataset) -> None:
    training = _is_unreadable(dataset)[: len(dataset.train.samples)]
    if training.any():
        limits = SkipLimits(class_labels(dataset.train.samples), dataset.classes)
        if excess := limits.excess(training):
            raise DataError(f"{excess} {_cause(dataset, int(training.argmax()))}")
    scored = _unreadable_scored(dataset)
    if dataset.eval and scored.size > max(max_skipped_images(len(dataset.eval.samples)), 1):
        problem = f"{scored.size} scored images are unreadable, and `ge2ae check` lists them all."
        raise DataError(f"{problem} {_cause(dataset, scored[0])}")


def _is_unreadable(dataset: Dataset) -> np.ndarray:
    """Mark the samples whose files cannot be opened. Where a layout has decoded the images, the files are no images."""
    is_decoded = bool(dataset.samples) and "rgb" in dataset.samples[0]
    return (dataset.image_stats["traits"] & int(Traits.UNREADABLE) > 0) & (not is_decoded)


def _unreadable_scored(dataset: Dataset) -> np.ndarray:
    first_scored = 0 if dataset.is_cross_validated else len(dataset.train.samples)
    return first_scored + np.flatnonzero(_is_unreadable(dataset)[first_scored:])


def _cause(dataset: Dataset, index: int) -> str:
    try:
        sample_image(dataset.samples[index])
    except UnreadableImage as error:
        return str(error)
    return f"The image {dataset.samples[index]['img_path']} could not be read a moment ago. Try again."


def _files_in(root: Path, entries: Iterable[str]) -> Iterator[Path]:
    for entry in entries:
        path = os.path.normpath(root / entry)
        if entry.endswith("/"):
            yield from (Path(folder, name) for folder, names in walk(path, skip_errors=True) for name in names)
        else:
            yield Path(path)


def _by_folder(paths: Iterable[str]) -> Listing:
    names = defaultdict(list)
    for path in paths:
        folder, _, name = os.path.normpath(path).rpartition("/")
        names[folder].append(name)
    return {Path(folder): listed for folder, listed in names.items()}


def _stems(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[0].lower() for name in names}


def _check_links(others: Sequence[Path], images: Listing) -> None:
    """Refuse a broken link where the folder of a class or of a split could be."""
    above = {ancestor for folder in images for ancestor in folder.parents}
    for path in others:
        if path.parent in above and not path.suffix and path.is_symlink() and not path.exists():
            raise DataError(
                f"{path} is a link to {path.readlink()}, which is not there, and may be a class or a split. "
                "Restore that, or remove the link."
            )


def _lost_from_classes(dataset: Dataset, images: Listing, others: Sequence[Path]) -> str | None:
    """Describe what class folders have lost: a class, a split, or over `MAX_UNREAD` of either."""
    classes = _class_folders(dataset, images)
    splits = {folder.parent for folder in classes}
    class_names = {folder.name for folder in classes}
    others_in = defaultdict(list)
    for path in others:
        folder = next((each for each in path.parents if each.parent in splits), None)
        is_in_a_copy = path.parent != folder and path.parent.name in class_names  # As in `raw/cat/` beside `cat/`.
        if folder in classes:
            others_in[folder].append(path.name)
        elif is_in_a_copy and _is_missed(path.parent.parent, dataset):
            return f"The split {path.parent.parent} has only files such as {path.name}, whose format is not read"
        elif folder and not is_in_a_copy and folder.name.lower() not in (*PROJECT_FOLDERS, *EVAL_NAMES):
            return f"{folder} lies among the classes, and has only files such as {path.name}, whose format is not read"

    lost = {folder: _without_companions(names, classes[folder]) for folder, names in others_in.items()}
    read = {folder: len(names) for folder, names in classes.items()}
    for split in splits:
        lost[split] = [name for folder in others_in if folder.parent == split for name in lost[folder]]
        read[split] = sum(len(names) for folder, names in classes.items() if folder.parent == split)
    for folder, names in lost.items():
        total = read[folder] + len(names)
        if len(names) > max(MAX_UNREAD * total, 1):
            examples = format_list(sorted(names), 2)
            return f"{len(names)} of the {total} files in {folder} are in no format that is read: {examples}"
    return None


def _is_missed(split: Path, dataset: Dataset) -> bool:
    """Tell whether a folder is named for a split that the dataset lacks, or has had to make itself."""
    name = normalize_split_name(split.name)
    if name in TRAIN_NAMES:
        return not (dataset.train.samples or dataset.fits_nothing)
    return name in EVAL_NAMES and dataset.whole is not None and not dataset.options.hold_out


def _class_folders(dataset: Dataset, images: Listing) -> Listing:
    """Return the images at any depth below each class's folder. It is empty unless each has one folder in a split."""
    parents = (path.rpartition("/")[0] for path in dataset.paths["img_path"])
    labels_below = defaultdict(set)
    for parent, label in set(zip(parents, class_labels(dataset.samples).tolist(), strict=True)):
        folder = Path(os.path.normpath(parent))
        for each in (folder, *folder.parents):
            labels_below[each].add(label)
    classes: Listing = {
        folder: [] for folder, labels in labels_below.items() if len(labels) == 1 < len(labels_below[folder.parent])
    }
    if len({(folder.parent, *labels_below[folder]) for folder in classes}) < len(classes):
        return {}
    for folder, names in images.items():
        owner = next((each for each in (folder, *folder.parents) if each in classes), None)
        if owner is None:
            return {}
        classes[owner] += names
    return classes


def _without_companions(others: Iterable[str], images: Iterable[str]) -> list[str]:
    """Leave out the files that are named for an image, such as its RAW file, a live photo's video or its depth map."""
    stems = _stems(images)

    def is_companion(name: str) -> bool:
        return name in stems or any(name[: separator.start()] in stems for separator in SEPARATORS.finditer(name))

    return [name for name in others if not is_companion(name.lower())]


def _lost_with_labels(dataset: Dataset, images: Listing, others: Sequence[Path], unused: Sequence[Path]) -> str | None:
    """Describe the files among the images that have a mask or a label file of their own, which is unused too."""
    labels = _by_folder([*dataset.files[len(dataset.samples) :], *map(str, dataset.label_files)])
    suffixes = {folder: {name.rpartition(".")[2] for name in names} for folder, names in labels.items()}
    labelled = {path.stem for path in unused if path.suffix[1:] in suffixes.get(path.parent, ())}
    candidates = [path for path in others if path.parent in images and path.stem in labelled]
    read = {folder: _stems(images[folder]) for folder in {path.parent for path in candidates}}
    lost = sorted(path for path in candidates if path.stem.lower() not in read[path.parent])
    return f"{len(lost)} files have labels, and are in no format that is read, such as {lost[0]}" if lost else None
