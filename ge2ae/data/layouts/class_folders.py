"""A folder for each class, with or without splits above them."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.listing import list_images, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import has_train_split, number_classes, read_splits
from ge2ae.errors import UserError, some_of


def read(root: Path, options: DataOptions) -> Dataset | None:
    folders = {folder.name: folder for folder in subfolders(root)}
    # A split holds class folders. Without them, a folder called `train` is the class of that name.
    splits = {name: folder for name, folder in folders.items() if subfolders(folder)}
    if not has_train_split(splits, options):
        _refuse_other_data(root, folders)
        splits = {"all": root}
    if not folders:
        return None
    train, evaluation = read_splits(splits, options, _samples)
    if not train.samples:
        return None
    classes = number_classes(train, evaluation, root)
    notes: tuple[str, ...] = ()
    if train.name != "all" and evaluation.name not in splits and len(folders) > 1:
        notes = (f"No folder beside {train.name!r} is a test split with class folders, so part is held out.",)
    return Dataset(root, classes, train, evaluation, notes=notes)


def _samples(split: Path) -> list[Sample]:
    return [{"img_path": path, "gt_label": folder.name} for folder in subfolders(split) for path in list_images(folder)]


def _refuse_other_data(root: Path, folders: dict[str, Path]) -> None:
    """Any folders could pass for classes, and would then train and score without complaint."""
    telling = ("val", "valid", "validation", "test", "annotations", "images", "masks", "train2017", "val2017")
    if found := [name for name in folders if name.lower() in telling]:
        raise UserError(
            f"{root} has the folders {some_of(found)}, which are hardly classes, and no train/<class>/ folders. "
            "Arrange it as train/<class>/<image> and val/<class>/<image>, or choose the task that fits it."
        )


LAYOUT = Layout(
    "classes",
    "train/<class>/<image> and val/<class>/<image> (or test/), or just <class>/<image>",
    read,
    general=True,
)
