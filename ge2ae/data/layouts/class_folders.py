"""A folder for each class, with or without splits above them."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.listing import itself_or_inside, list_images, list_tables, subfolders, unread_tables
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import EVAL_NAMES, bare_name, has_splits, number_classes, read_splits
from ge2ae.errors import UserError, some_of


def read(root: Path, options: DataOptions) -> Dataset | None:
    folders = subfolders(root)
    # A split holds class folders. Without them, a folder called `train` is the class of that name.
    splits = {folder.name: folder for folder in folders if subfolders(folder)}
    if options.train_split == "all":
        splits = {"all": root}
    elif not has_splits(splits, options):
        _refuse_other_data(root, folders)
        splits = {"all": root}
    train, evaluation = read_splits(splits, options, _samples)
    if not train.samples and not evaluation.samples:
        return None
    notes = unread_tables(list_tables(root))
    if train.name != "all" and evaluation.name not in splits and len(folders) > 1:
        notes += (f"No folder beside {train.name!r} is a test split with class folders, so part is held out.",)
    return Dataset(root, number_classes(train, evaluation, root), train, evaluation, notes=notes)


def _samples(split: Path) -> list[Sample]:
    if len(subfolders(split)) == 1:  # Kaggle's archives unpack to train/train/<class>.
        split = itself_or_inside(split, [split.name])[-1]
    return [{"img_path": path, "gt_label": folder.name} for folder in subfolders(split) for path in list_images(folder)]


def _refuse_other_data(root: Path, folders: list[Path]) -> None:
    """Any folders could pass for classes, and would then train and score without complaint."""
    names = [folder.name for folder in folders]
    telling = [n for n in names if bare_name(n) in EVAL_NAMES or n.lower() in ("annotations", "images", "masks")]
    insides = {tuple(inner.name for inner in subfolders(folder)) for folder in folders}
    if telling or (len(insides) == 1 and len(insides.pop()) > 1):
        raise UserError(
            f"{root} has the folders {some_of(telling or names)}, which are hardly classes. Arrange it as "
            "train/<class>/<image> and val/<class>/<image>, or name the splits with --data-option train_split=NAME "
            "and eval_split=NAME. If they are classes, add --data-option train_split=all."
        )


LAYOUT = Layout(
    "classes", "train/<class>/<image> and val/<class>/<image> (or test/), or just <class>/<image>", read, general=True
)
