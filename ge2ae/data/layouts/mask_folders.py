"""A folder of images and a folder of masks for each split, in the arrangements that are in common use."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.mask_names import CLASS_LIST, check_named_as_listed, read_mask_names
from ge2ae.data.labels.mask_pairs import has_any_mask, pair_with_masks
from ge2ae.data.labels.segmentation import segmentation_dataset
from ge2ae.data.labels.split_lists import TRAINVAL, Row, find_lists, listed_images, unlisted_rows
from ge2ae.data.listing import (
    IMAGE_FOLDERS,
    MASK_FOLDERS,
    ImageFinder,
    ImageLister,
    is_folder,
    is_ignored,
    is_image_name,
    list_images,
    subfolder,
    subfolders,
)
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import TRAIN_NAMES, choose_split, has_splits, normalize_split_name, read_splits, unlabelled_split
from ge2ae.utils.errors import DataError, format_list

#: What the name of a folder of masks may have after its split's, as in CamVid's `trainannot`.
MASK_FOLDER_ENDINGS = ("annot", "_labels", "_masks", "_annotations")


class SplitFolders(NamedTuple):
    """A split's folder of images, each folder that may hold its masks, and its list if other splits share them."""

    images: Path
    masks: list[Path]
    rows: list[Row] | None = None


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read folders of images and masks, whose splits are folders, or lists, or missing."""
    folders = _split_folders(root, options)
    if not has_splits(folders, options):
        unsplit = _folders_inside(root, root, options)
        if unsplit is None:
            return None
        lists, options = _split_lists(root, unsplit, options)
        folders = {name: unsplit._replace(rows=rows) for name, rows in lists.items()} or {"all": unsplit}
    lister = ImageLister(options)
    class_lists: list[Path] = []
    split_lists: list[Path] = []

    def read_split(split: SplitFolders) -> list[Sample]:
        if split.rows is not None:
            split_lists.extend(row.path for row in split.rows[:1])
            return _listed_samples(split, root, options)
        masks = _choose_mask_folder(split, root, options)
        if masks != split.images:
            return pair_with_masks(split.images, masks, lister)
        class_lists.append(masks / CLASS_LIST)
        return pair_with_masks(masks, masks)

    splits = read_splits(folders, options, read_split, may_join=True)
    names = {}
    if not options.classes and not options.colour_table:
        class_lists = class_lists or [path for path in [root / CLASS_LIST] if path.is_file()]
        names = read_mask_names(class_lists)
        scored = tuple(name for value, name in names.items() if value not in (options.ignore_index or ()))
        options = replace(options, classes=scored or None)
    dataset = segmentation_dataset(root, splits, options)
    if names:
        check_named_as_listed(dataset, names, class_lists[0])
    files = (*dataset.label_files, *class_lists, *split_lists)
    return replace(dataset, notes=(*dataset.notes, *lister.notes()), label_files=files)


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the training split's images, without reading a mask."""
    folders = _split_folders(root, options)
    if has_splits(folders, options):
        split = choose_split(folders, "train_split", options.train_split, TRAIN_NAMES)
        if not split:
            return None
        return Dataset(root, (), unlabelled_split(split, ImageLister(options).list(folders[split].images)))
    unsplit = _folders_inside(root, root, options)
    if unsplit is None:
        return None
    lists, options = _split_lists(root, unsplit, options)
    split = choose_split(lists, "train_split", options.train_split, TRAIN_NAMES) if lists else None
    if not split or not lists[split]:
        return None
    paths = [path for path, _ in listed_images(lists[split], unsplit.images, root)]
    return Dataset(root, (), unlabelled_split(split, paths), label_files=(lists[split][0].path,))


def _split_lists(root: Path, unsplit: SplitFolders, options: DataOptions) -> tuple[dict[str, list[Row]], DataOptions]:
    """Return the rows of each split, and options that train on `trainval` where no list is for training alone."""
    lists = find_lists(root, unsplit.images, options)
    roles = {normalize_split_name(name): name for name in lists}
    if not lists or options.train_split:
        return lists, options
    if (
        "test" in roles
        and not options.eval_split
        and len(lists) > 1
        and _is_unlabelled(lists[roles["test"]], unsplit, root)
    ):
        del lists[roles.pop("test")]  # As a folder of test images without masks is passed over.
    if not roles.keys().isdisjoint(TRAIN_NAMES):
        return lists, options
    if TRAINVAL not in roles:
        return {"train": unlisted_rows(lists, unsplit.images, root, options), **lists}, options
    if "test" in roles and not options.eval_split:  # `val` is part of what is trained on.
        lists = {name: lists[name] for name in (roles[TRAINVAL], roles["test"])}
    return lists, replace(options, train_split=roles[TRAINVAL])


def _is_unlabelled(rows: list[Row], folders: SplitFolders, root: Path) -> bool:
    listed = dict(listed_images(rows, folders.images, root))
    names_masks = any(is_image_name(cell) for rest in listed.values() for cell in rest)
    return not names_masks and not has_any_mask(listed, folders.masks)


def _listed_samples(split: SplitFolders, root: Path, options: DataOptions) -> list[Sample]:
    """Give each listed image the mask that its line names, or else the mask of its own name."""
    rows = split.rows or []
    listed = list(listed_images(rows, split.images, root))
    if options.labels_from or not all(any(map(is_image_name, rest)) for _, rest in listed):
        masks = _choose_mask_folder(split, root, options)
        return pair_with_masks(split.images, masks, listed=[path for path, _ in listed])
    finder = ImageFinder(split.masks)
    samples = []
    for image, rest in listed:
        end = next(index for index, cell in enumerate(rest, 1) if is_image_name(cell))
        mask = finder.look_for(" ".join(rest[:end]), [root, *split.masks], shorten=False)
        samples.append({"img_path": image, "seg_map_path": mask or finder.find(rest[end - 1], rows[0].path)})
    return samples


def _split_folders(root: Path, options: DataOptions) -> dict[str, SplitFolders]:
    """Return the folders of each split that has masks."""
    found = {}
    top = _folders_inside(root, root, options)
    if top:  # images/<split>/ and masks/<split>/
        for images in subfolders(top.images):
            masks = [parent / images.name for parent in top.masks if (parent / images.name).is_dir()]
            found[images.name] = SplitFolders(images, masks)
    else:
        siblings = {folder.name.lower(): folder for folder in subfolders(root)}
        for folder in subfolders(root):
            found[folder.name] = _folders_inside(folder, root, options) or _folders_beside(folder, siblings)
    return {name: split for name, split in found.items() if split.masks}


def _folders_inside(folder: Path, root: Path, options: DataOptions) -> SplitFolders | None:
    """Return the inner folder of images, and those with a usual name for masks or one that the user gives."""
    images = subfolder(folder, IMAGE_FOLDERS)
    if images is None:
        return None
    usual = [inner for inner in subfolders(folder) if inner.name.lower() in (*MASK_FOLDERS, "trimaps")]
    masks = [each for inner in usual for each in _kinds_of_masks(inner, images)]
    for name in options.labels_from or ():
        for named in (folder / name, root / name):
            is_new = not any(each.is_relative_to(named) or named.is_relative_to(each) for each in (images, *masks))
            if is_new and named.is_relative_to(folder) and is_folder(named):
                masks.append(named)
    return SplitFolders(images, masks) if masks else None


def _kinds_of_masks(folder: Path, images: Path) -> list[Path]:
    """Return `folder`, or its subfolders if they hold all of its masks and are not those of the images."""
    inner = subfolders(folder)
    if not inner or {each.name for each in inner} & {each.name for each in subfolders(images)}:
        return [folder]
    has_own_masks = any(is_image_name(path.name) and not is_ignored(path.name) for path in folder.iterdir())
    return [folder] if has_own_masks else inner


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
        names = set(options.labels_from)
        folders = [f for f in folders if options.allows_labels_from(f, root) or names & set(f.relative_to(root).parts)]
        if not folders:
            raise DataError(
                f"The masks of {split.images} are in {format_list(split.masks)}, which labels_from does not name."
            )
    if len(folders) == 1:
        return folders[0]
    with_images = [folder for folder in folders if list_images(folder)]
    if len(with_images) > 1:
        first, second = (folder.relative_to(root).parts for folder in with_images[:2])
        own_name = next(name for name, other in zip(first, second, strict=False) if name != other)
        raise DataError(
            f"The masks of {split.images} may be those in any of {format_list(with_images)}. "
            f"Name the right folder, as with --data-option labels_from={own_name}."
        )
    return (with_images or folders)[0]


LAYOUT = Layout(
    "masks",
    "images/<split>/ and masks/<split>/, <split>/images/ and <split>/masks/, <split>/ and <split>annot/, "
    "or just images/ and masks/, with or without train.txt and val.txt",
    read,
    general=True,
    training_images=training_images,
)
