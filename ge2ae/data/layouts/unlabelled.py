"""Any folder of images, for pre-training. Of a split data set it takes only the training images."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Split
from ge2ae.data.listing import itself_or_inside, list_images, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import TRAIN_NAMES
from ge2ae.discovery import collect
from ge2ae.errors import UserError

TRAIN_FOLDERS = (*TRAIN_NAMES, "train2017", "train2014", "ILSVRC2012_img_train")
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
        folder = subfolder(parent, [options.train_split] if options.train_split else TRAIN_FOLDERS)
        if folder and (options.train_split or _is_split(folder)):
            return _images_in(subfolder(folder, ["images"]) or folder, folder.name)
    return None


def _is_split(folder: Path) -> bool:
    """Among siblings such as `bus`, `car` and `truck`, a folder called `train` is a class."""
    others = [sibling.name.lower() for sibling in subfolders(folder.parent) if sibling != folder]
    return not others or any(name.startswith(("val", "test", "train", "annot", "meta", "ilsvrc")) for name in others)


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
    return Split(name, [{"img_path": path} for path in list_images(folder)])


LAYOUT = Layout("none", "images (JPEG, PNG, WebP, TIFF, BMP), at any depth", read, general=True)
