"""Any folder of images, for pre-training. Of a split data set it takes only the training images."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Split
from ge2ae.data.listing import images_and_masks, itself_or_inside, list_images, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import EVAL_NAMES, TRAIN_NAMES, bare_name, choose_split
from ge2ae.discovery import collect
from ge2ae.errors import UserError

PARENTS = ("images", "img_dir", "ADEChallengeData2016/images", "Data/CLS-LOC", "ILSVRC/Data/CLS-LOC")


def read(root: Path, options: DataOptions) -> Dataset | None:
    train = None if options.train_split == "all" else _train_folder(root, options) or _listed_split(root, options)
    if train:
        note = f"Only the split {train.name!r} is used. For every image, add --data-option train_split=all."
        return Dataset(root, (), train, notes=(note,))
    if options.train_split not in (None, "all"):
        raise UserError(f"{root} has no folder {options.train_split!r}. Set train_split to one, or to 'all'.")
    everything = _images_in(root, "all")
    return Dataset(root, (), everything) if everything.samples else None


def _train_folder(root: Path, options: DataOptions) -> Split | None:
    for parent in itself_or_inside(root, PARENTS):
        names = [folder.name for folder in subfolders(parent)]
        others = {bare_name(name) for name in names} - set(TRAIN_NAMES)
        if options.train_split:
            name = options.train_split if options.train_split in names else None
        elif others <= {"annotations", "meta", "trainannot"} or others & set(EVAL_NAMES):
            # `train_labels` is the masks beside `train`, which an exact match passes over.
            name = choose_split(names, "train_split", None, TRAIN_NAMES)
        else:  # Among siblings such as `bus` and `truck`, a folder called `train` is a class.
            name = None
        if name:
            return _images_in(parent / name, name)
    return None


def _listed_split(root: Path, options: DataOptions) -> Split | None:
    """For data sets whose splits are in a label file, or whose images are no image files."""
    for layout in collect("ge2ae.data.layouts", "LAYOUT"):
        try:
            labelled = layout.read(root, options) if layout.labels == "classes" and not layout.general else None
        except UserError as error:
            raise UserError(f"{error} Or pre-train on every image, with --data-option train_split=all.") from error
        if labelled:
            return labelled.train if labelled.train.samples else None
    return None


def _images_in(folder: Path, name: str) -> Split:
    photographs = pair[0] if (pair := images_and_masks(folder)) else folder
    return Split(name, [{"img_path": path} for path in list_images(photographs)])


LAYOUT = Layout("none", "images (JPEG, PNG, WebP, TIFF, BMP), at any depth", read, general=True)
