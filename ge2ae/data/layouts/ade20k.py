"""ADE20K scene parsing (Zhou et al., 2017), whose value 0 means "other" and is ignored."""

import re
from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.mask_checks import refuse_placeholders
from ge2ae.data.labels.mask_pairs import pair_with_masks
from ge2ae.data.labels.mask_survey import survey_masks
from ge2ae.data.labels.masks import IGNORED
from ge2ae.data.layouts import mask_folders
from ge2ae.data.listing import candidate_roots, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import evenly_spaced, read_splits
from ge2ae.utils.errors import DataError

FOLDER = "ADEChallengeData2016"
CLASS_COUNT = 150
OFFICIAL_NAME = re.compile(r"ADE_(train|val)_\d+")
#: So many masks show whether the numbering is the official one.
MASKS_READ = 50


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read ADE20K with its 150 classes. Other data in its folders, whose 0 is a class, is read as mask folders."""
    folder = candidate_roots(root, [FOLDER])[-1]
    dataset = _read_official(root, folder, options)
    if dataset or folder == root:
        return dataset
    inner = mask_folders.read(folder, options)
    return inner and replace(inner, root=root)


def _read_official(root: Path, folder: Path, options: DataOptions) -> Dataset | None:
    masks = folder / "annotations"
    first = next((masks / "training").glob("ADE_*.png"), None) or next(masks.glob("validation/ADE_*.png"), None)
    if first is None or not (FOLDER in (folder.name, folder.resolve().name) or OFFICIAL_NAME.match(first.name)):
        return None
    if options.classes is not None or options.ignore_index not in (None, (0,)):
        return None  # Another meaning for the values makes it a set of mask folders like any other.
    if not options.allows_labels_from(masks, root):
        return None
    if not (folder / "images").is_dir():
        raise DataError(f"{folder} has no images/ folder. Unpack {FOLDER}.zip again.")
    splits = {images.name: images for images in subfolders(folder / "images") if (masks / images.name).is_dir()}
    if not splits:
        return None
    train, evaluation = read_splits(splits, options, lambda images: pair_with_masks(images, masks / images.name))
    if _is_renumbered(train.samples or evaluation.samples, options):
        return None
    mask_classes = {0: IGNORED, **{value: value - 1 for value in range(1, CLASS_COUNT + 1)}}
    note = f"ADE20K: mask values 1 to {CLASS_COUNT} are the classes, and 0 is ignored."
    dataset = Dataset(root, _class_names(), train, evaluation, mask_classes=mask_classes, notes=(note,))
    refuse_placeholders(dataset, options)
    return dataset


def _is_renumbered(samples: list[Sample], options: DataOptions) -> bool:
    """Tell masks that were converted, to count from 0 with 255 as unlabelled, or to hold a few classes only."""
    survey = survey_masks(evenly_spaced(samples, MASKS_READ))
    highest = max(survey.pixels, default=0)
    has_few_classes = highest == 1 or (survey.count == MASKS_READ and highest < CLASS_COUNT / 4)
    return highest > CLASS_COUNT or (has_few_classes and options.ignore_index is None)


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the training split's images, without reading a mask."""
    return mask_folders.training_images(root / FOLDER, options) if (root / FOLDER).is_dir() else None


def _class_names() -> tuple[str, ...]:
    import ge2ae.compat  # noqa: F401

    from mmseg.datasets import ADE20KDataset

    return tuple(name.strip() for name in ADE20KDataset.METAINFO["classes"])


LAYOUT = Layout("masks", f"ADE20K: {FOLDER}/, or its images/ and annotations/", read, training_images=training_images)
