"""Any folder of images, for pre-training."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Split
from ge2ae.data.listing import list_images, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import TRAIN_NAMES
from ge2ae.discovery import collect
from ge2ae.errors import UserError


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Of a labelled set only the training images are taken, so that its test images stay unseen."""
    if options.train_split == "all":
        return _images_in(root, root)
    for layout in collect("ge2ae.data.layouts", "LAYOUT"):
        if layout.labels == "classes" and not layout.general and (labelled := layout.read(root, options)):
            return Dataset(root, (), labelled.train)
    names = [options.train_split] if options.train_split else [*TRAIN_NAMES, "train2017", "train2014"]
    parents = [root, *(folder for folder in subfolders(root) if folder.name.lower() in ("images", "img_dir"))]
    if train := next(filter(None, (subfolder(parent, names) for parent in parents)), None):
        return (
            _images_in(subfolder(train, ["images"]) or train, root)
            if _is_split(train, options)
            else _images_in(root, root)
        )
    if options.train_split:
        raise UserError(f"{root} has no folder {options.train_split!r}. Set train_split to one, or to 'all'.")
    return _images_in(root, root)


def _is_split(folder: Path, options: DataOptions) -> bool:
    """Among many siblings, such as `bus`, `car` and `truck`, a folder called `train` is a class."""
    others = [sibling.name.lower() for sibling in subfolders(folder.parent) if sibling != folder]
    return (
        bool(options.train_split)
        or not others
        or any(name.startswith(("val", "test", "train", "annot")) for name in others)
    )


def _images_in(folder: Path, root: Path) -> Dataset | None:
    samples = [{"img_path": path} for path in list_images(folder)]
    if folder == root:
        return Dataset(root, (), Split("all", samples)) if samples else None
    note = f"Only {folder} is used. For every image, add --data-option train_split=all."
    return Dataset(root, (), Split(folder.relative_to(root).as_posix(), samples), notes=(note,))


LAYOUT = Layout("none", "images (JPEG, PNG, WebP, TIFF, BMP), at any depth", read, general=True)
