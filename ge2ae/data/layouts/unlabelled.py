"""Any folder of images, for pre-training. Of a split dataset, in any layout, it takes only the training images."""

import os
from functools import cache
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Split, all_layouts
from ge2ae.data.listing import IMAGE_FOLDERS, MASK_FOLDERS, ImageLister, candidate_roots, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.index import find_shards
from ge2ae.data.splits import EVAL_NAMES, TRAIN_NAMES, choose_split, is_held_out, normalize_split_name, unlabelled_split
from ge2ae.utils.errors import DataError, UserError
from ge2ae.utils.plugins import skip_if_broken

#: Where the splits' folders may lie, beside the top.
SPLIT_PARENTS = ("images", "img_dir", "ADEChallengeData2016/images", "Data/CLS-LOC", "ILSVRC/Data/CLS-LOC")
#: Folders of labels, which may lie beside a lone training split.
LABEL_FOLDERS = {"annotations", "meta", "trainannot"}
TAKE_ALL_HINT = "For every image, add --data-option train_split=all."


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the training split that label files or folders name, or else all images outside test folders."""
    takes_all = options.train_split == "all"
    folder = None if takes_all else _train_folder(root, options)
    takes_loose_files = takes_all and not find_shards(root, (".parquet", ".tar"), options)
    labelled = None if takes_loose_files else _read_by_label_files(root, options, folder)
    lister = ImageLister(options)
    notes: list[str] = []
    if takes_all and not labelled:
        train = unlabelled_split("all", _images_in(root, lister))
    elif folder or labelled:
        train = _training_split(folder, labelled, lister)
        if train.name != "all":
            notes.append(f"Only the split {train.name!r} is used. {TAKE_ALL_HINT}")
        if labelled and not labelled.eval:
            notes += labelled.notes
    elif options.train_split:
        raise DataError(f"{root} has no folder {options.train_split!r}. Set train_split to one, or to 'all'.")
    else:
        everything = _images_in(root, lister)
        train = unlabelled_split("all", _outside_scored_folders(everything, root, options) or everything)
        left_out = len(everything) - len(train.samples)
        if left_out:
            notes.append(f"{left_out} images in validation or test folders are left out. {TAKE_ALL_HINT}")
    if not train.samples:
        return None
    label_files = labelled.label_files if labelled else ()
    return Dataset(root, (), train, notes=(*notes, *lister.notes()), label_files=label_files)


def _training_split(folder: Path | None, labelled: Dataset | None, lister: ImageLister) -> Split:
    """Return the folder's images that the label files list, since those may take scored images out of it."""
    paths = _images_in(folder, lister) if folder else []
    if labelled:
        listed = {sample["img_path"] for sample in labelled.train.samples}
        paths = [path for path in paths if path in listed]
        if not paths:
            return labelled.train
    assert folder is not None
    return unlabelled_split(folder.name, paths)


def _train_folder(root: Path, options: DataOptions) -> Path | None:
    for parent in candidate_roots(root, SPLIT_PARENTS):
        folders = {folder.name: folder for folder in subfolders(parent)}
        if options.train_split:
            name: str | None = options.train_split
        elif _are_splits(folders):
            # `train_labels` is the masks beside `train`, which an exact match passes over.
            name = choose_split(folders, "train_split", None, TRAIN_NAMES)
        else:
            continue
        if name in folders:
            return folders[name]
    return None


def _are_splits(folders: dict[str, Path]) -> bool:
    """Tell splits from classes. Among siblings such as `bus` and `truck`, a folder called `train` is a class."""
    others = {normalize_split_name(name) for name in folders} - set(TRAIN_NAMES)
    has_classes = any(normalize_split_name(name) in TRAIN_NAMES and subfolders(path) for name, path in folders.items())
    return others <= LABEL_FOLDERS or bool(others & set(EVAL_NAMES)) or has_classes


def _read_by_label_files(root: Path, options: DataOptions, folder: Path | None) -> Dataset | None:
    """Return the reading of the layout whose label files name a training split, if there is one."""
    try:
        found = _first_reading(root, options)
    except UserError as error:
        siblings = subfolders(folder.parent) if folder else []
        if any(normalize_split_name(sibling.name) in EVAL_NAMES for sibling in siblings):
            return None  # The folders keep the splits apart, so the labels do not matter.
        raise DataError(
            f"{error} Or pre-train on every image, test images too, with --data-option train_split=all."
        ) from error
    if found is None or not found.train.samples:
        return None
    if folder and found.eval and is_held_out(found.eval):
        return None  # The labels name no other split, so the whole folder serves.
    return found


def _first_reading(root: Path, options: DataOptions) -> Dataset | None:
    for layout in sorted(all_layouts(), key=lambda layout: (layout.labels, layout.general)):
        if layout.general and not layout.training_images:
            continue
        with skip_if_broken(layout, "LAYOUT"):
            found = (layout.training_images or layout.read)(root, options)
            if found:
                return found
    return None


def _outside_scored_folders(paths: list[str], root: Path, options: DataOptions) -> list[str]:
    @cache
    def is_scored(folder: str) -> bool:
        names = Path(os.path.relpath(folder, root)).parts
        return any(normalize_split_name(name) in EVAL_NAMES or name in options.scored_splits for name in names)

    return [path for path in paths if not is_scored(path.rpartition("/")[0])]


def _images_in(folder: Path, lister: ImageLister) -> list[str]:
    """List a folder's images. If it has a folder of images and one of masks, only the first counts."""
    images = subfolder(folder, IMAGE_FOLDERS)
    return lister.list(images if images and subfolder(folder, MASK_FOLDERS) else folder)


LAYOUT = Layout("none", "images (JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP), at any depth", read, general=True)
