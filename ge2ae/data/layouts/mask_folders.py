"""A folder of images and a folder of masks for each split, in the arrangements that are in common use."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout
from ge2ae.data.listing import images_and_masks, subfolder, subfolders
from ge2ae.data.masks import assign_classes, count_values, describe, pair_with_masks
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import has_splits, read_splits

MASK_FOLDER_ENDINGS = ("annot", "_labels", "_masks", "_annotations")


def read(root: Path, options: DataOptions) -> Dataset | None:
    splits = _splits(root)
    if not has_splits(splits, options):
        if (unsplit := images_and_masks(root)) is None:
            return None
        splits = {"all": unsplit}
    train, evaluation = read_splits(splits, options, lambda folders: pair_with_masks(*folders))
    counts = count_values(samples := [*train.samples, *evaluation.samples])
    classes, mask_classes = assign_classes(set(counts), samples, options, root)
    return Dataset(root, classes, train, evaluation, mask_classes, (describe(counts, mask_classes),))


def _splits(root: Path) -> dict[str, tuple[Path, Path]]:
    if top := images_and_masks(root):
        return {f.name: (f, top[1] / f.name) for f in subfolders(top[0]) if (top[1] / f.name).is_dir()}
    splits = {}
    for folder in subfolders(root):
        if inside := images_and_masks(folder):
            splits[folder.name] = inside
        elif beside := subfolder(root, [folder.name + ending for ending in MASK_FOLDER_ENDINGS]):
            splits[folder.name] = (folder, beside)
    return splits


LAYOUT = Layout(
    "masks",
    "images/<split>/ and masks/<split>/, <split>/images/ and <split>/masks/, <split>/ and <split>annot/, "
    "or just images/ and masks/",
    read,
    general=True,
)
