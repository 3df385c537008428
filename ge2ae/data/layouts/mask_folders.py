"""A folder of images and a folder of masks for each split, in the arrangements that are in common use."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.masks import pair_with_masks
from ge2ae.data.labels.segmentation import segmentation_dataset
from ge2ae.data.labels.text import read_lines
from ge2ae.data.listing import IMAGE_FOLDERS, MASK_FOLDERS, ImageLister, list_images, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import TRAIN_NAMES, choose_split, has_splits, read_splits, unlabelled_split
from ge2ae.utils.errors import DataError, format_list

#: What the name of a folder of masks may have after its split's, as in CamVid's `trainannot`.
MASK_FOLDER_ENDINGS = ("annot", "_labels", "_masks", "_annotations")
#: Roboflow puts it in each split's folder, where the masks lie among the images.
CLASS_LIST = "_classes.csv"
#: A line of it: a mask value and a name, either of them perhaps quoted, and perhaps further cells.
CLASS_LINE = re.compile(
    r'"?(?P<value>\d+)"?\s*(?P<delimiter>[,;\t])\s*(?:"(?P<quoted>.+?)"|(?P<bare>.+?))\s*(?:(?P=delimiter)|$)'
)


class SplitFolders(NamedTuple):
    """A split's folder of images, and each folder that may hold its masks."""

    images: Path
    masks: list[Path]


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read folders of images and masks, with or without splits."""
    folders = _split_folders(root)
    if not has_splits(folders, options):
        unsplit = _folders_inside(root)
        if unsplit is None:
            return None
        folders = {"all": unsplit}
    lister = ImageLister(options)
    class_lists: list[Path] = []

    def read_split(split: SplitFolders) -> list[Sample]:
        masks = _choose_mask_folder(split, root, options)
        if masks != split.images:
            return pair_with_masks(split.images, masks, lister)
        class_lists.append(masks / CLASS_LIST)
        return pair_with_masks(masks, masks)

    splits = read_splits(folders, options, read_split)
    if class_lists and not options.classes and not options.colour_table:
        options = replace(options, classes=_listed_classes(class_lists, options))
    dataset = segmentation_dataset(root, splits, options)
    return replace(dataset, notes=(*dataset.notes, *lister.notes()), label_files=(*dataset.label_files, *class_lists))


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the training split's images, without reading a mask."""
    folders = _split_folders(root)
    if not has_splits(folders, options):
        return None
    split = choose_split(folders, "train_split", options.train_split, TRAIN_NAMES)
    if not split:
        return None
    return Dataset(root, (), unlabelled_split(split, ImageLister(options).list(folders[split].images)))


def _listed_classes(paths: list[Path], options: DataOptions) -> tuple[str, ...] | None:
    """Return the classes of Roboflow's lists, which must agree, in the order of their values."""
    name_of: dict[int, str] = {}
    for path in paths:
        for row in filter(None, map(CLASS_LINE.match, read_lines(path))):
            value = int(row["value"])
            name = (row["quoted"] or row["bare"]).strip()
            other = name_of.setdefault(value, name)
            if other != name:
                raise DataError(
                    f"The mask value {value} is {name!r} in {path}, and {other!r} elsewhere. Export the splits at once."
                )
    ignored = options.ignore_index or ()
    return tuple(name for value, name in sorted(name_of.items()) if value not in ignored) or None


def _split_folders(root: Path) -> dict[str, SplitFolders]:
    """Return the folders of each split that has masks."""
    found = {}
    top = _folders_inside(root)
    if top:  # images/<split>/ and masks/<split>/
        for images in subfolders(top.images):
            masks = [parent / images.name for parent in top.masks if (parent / images.name).is_dir()]
            found[images.name] = SplitFolders(images, masks)
    else:
        siblings = {folder.name.lower(): folder for folder in subfolders(root)}
        for folder in subfolders(root):
            found[folder.name] = _folders_inside(folder) or _folders_beside(folder, siblings)
    return {name: split for name, split in found.items() if split.masks}


def _folders_inside(folder: Path) -> SplitFolders | None:
    images = subfolder(folder, IMAGE_FOLDERS)
    masks = [inner for inner in subfolders(folder) if inner.name.lower() in MASK_FOLDERS]
    return SplitFolders(images, masks) if images and masks else None


def _folders_beside(images: Path, siblings: dict[str, Path]) -> SplitFolders:
    """Pair a folder of images with the folders named for it, or with itself if it has Roboflow's list of classes."""
    names = (images.name.lower() + ending for ending in MASK_FOLDER_ENDINGS)
    masks = [siblings[name] for name in names if name in siblings]
    if not masks and (images / CLASS_LIST).is_file():
        masks = [images]
    return SplitFolders(images, masks)


def _choose_mask_folder(split: SplitFolders, root: Path, options: DataOptions) -> Path:
    """Return the one folder that `labels_from` allows and that holds images."""
    folders = split.masks
    if options.labels_from:
        folders = [f for f in folders if options.allows_labels_from(f, root) or f.name in options.labels_from]
        if not folders:
            raise DataError(
                f"The masks of {split.images} are in {format_list(split.masks)}, which labels_from does not name."
            )
    if len(folders) == 1:
        return folders[0]
    with_images = [folder for folder in folders if list_images(folder)]
    if len(with_images) > 1:
        raise DataError(
            f"The masks of {split.images} may be those in any of {format_list(with_images)}. "
            "Name the right folder with --data-option labels_from=FOLDER."
        )
    return (with_images or folders)[0]


LAYOUT = Layout(
    "masks",
    "images/<split>/ and masks/<split>/, <split>/images/ and <split>/masks/, <split>/ and <split>annot/, "
    "or just images/ and masks/",
    read,
    general=True,
    training_images=training_images,
)
