"""A folder for each class, with or without splits above them."""

import re
from pathlib import Path

from ge2ae.data.dataset import Dataset, Sample, Split
from ge2ae.data.grouping.rules import names_an_item
from ge2ae.data.labels.label_columns import is_named_for_labels
from ge2ae.data.labels.label_values import is_placeholder
from ge2ae.data.labels.table_or_folders import are_parts
from ge2ae.data.listing import ImageLister, candidate_roots, list_label_files, subfolders
from ge2ae.data.options import FOLDERS, DataOptions
from ge2ae.data.splits import (
    EVAL_NAMES,
    differ_in_split_alone,
    has_splits,
    index_classes,
    is_held_out,
    normalize_split_name,
    read_splits,
    splits_named_in,
)
from ge2ae.utils.errors import DataError, UserError, format_list, format_setting

#: Folders of other layouts.
NON_CLASS_NAMES = ("annotations", "images", "masks")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
TABLE_ADVICE = "add labels.csv with the columns path and label"


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read class folders, and refuse folders that are more likely something else."""
    if not _may_label_by_folders(options):
        return None
    splits = _split_folders(root, options)
    if splits is None:
        _refuse_other_data(root, options)
        splits = {"all": root}
    lister = ImageLister(options)
    train, evaluation = read_splits(splits, options, lambda folder: _samples(folder, lister), may_join=True)
    if not train.samples and not evaluation.samples:
        return None
    _refuse_workbooks(root, options)
    _refuse_parts(root, _labels(train), options)
    notes = list(lister.notes())
    if train.name != "all" and is_held_out(evaluation) and len(subfolders(root)) > 1:
        notes.append(f"No folder beside {train.name!r} is a test split with class folders, so part is held out.")
    return Dataset(root, index_classes(train, evaluation, root), train, evaluation, notes=tuple(notes))


def read_if_plausible(root: Path, options: DataOptions) -> Dataset | None:
    """Read the folders beside a label table as classes, to compare the two, or return `None` if they are no classes.

    They are none if they look like other data, give no clear pair of splits, differ between the splits, as folders of
    patients do, or are fewer than two. A fault in reading them is raised.
    """
    if not _may_label_by_folders(options):
        return None
    splits = _split_folders(root, options)
    if splits is None and _non_class_folders(root, options):
        return None
    splits = splits or {"all": root}
    if not _can_choose_splits(splits, options):
        return None
    lister = ImageLister(options)
    train, evaluation = read_splits(splits, options, lambda folder: _samples(folder, lister), may_join=True)
    classes = _labels(train) or _labels(evaluation)
    if len(classes) < 2 or not _labels(evaluation) <= classes:
        return None
    return Dataset(root, index_classes(train, evaluation, root), train, evaluation)


def has_ambiguous_splits(root: Path, options: DataOptions) -> bool:
    """Tell whether there are splits of class folders among which an option must still choose."""
    if options.train_split or options.eval_split or not _may_label_by_folders(options):
        return False
    splits = _split_folders(root, options)
    return splits is not None and not _can_choose_splits(splits, options)


def _may_label_by_folders(options: DataOptions) -> bool:
    return options.labels_from in (None, (FOLDERS,)) and not options.label_column and not options.split_column


def _split_folders(root: Path, options: DataOptions) -> dict[str, Path] | None:
    """Return the folder of each split, or `None` if neither the folders' names nor the options give splits."""
    if options.train_split == "all":
        return {"all": root}
    # A split holds class folders. Without them, a folder called `train` is the class of that name.
    splits = {folder.name: folder for folder in subfolders(root) if subfolders(folder)}
    if not has_splits(splits, options):
        return None
    return {name: folder for name, folder in splits.items() if not _is_withheld(folder, splits, options)}


def _is_withheld(split: Path, splits: dict[str, Path], options: DataOptions) -> bool:
    """Tell a test split whose images lie in one stand-in for a class, as `test/unknown/` or `test/test/`."""
    if normalize_split_name(split.name) not in EVAL_NAMES or split.name in options.scored_splits or len(splits) == 1:
        return False
    folder, *others = _class_folders(split) or [split]
    known = {each.name for other in splits.values() if other != split for each in _class_folders(other)}
    is_stand_in = is_placeholder(folder.name, known) or normalize_split_name(folder.name) in ("", *EVAL_NAMES)
    is_class = folder.name in known or folder.name.isdecimal()
    return not others and is_stand_in and not is_class and not list_label_files(split)


def _can_choose_splits(splits: dict[str, Path], options: DataOptions) -> bool:
    """Tell whether the names alone give the splits. The options may name splits that only a table has."""
    try:
        read_splits(splits, options, lambda _: [], may_join=True)  # No file is read, so only the choice can fail.
    except UserError:
        return False
    return True


def _labels(split: Split) -> set[str]:
    return {sample["gt_label"] for sample in split.samples}


def _class_folders(split: Path) -> list[Path]:
    if len(subfolders(split)) == 1:  # Kaggle's archives unpack to train/train/<class>.
        split = candidate_roots(split, [split.name])[-1]
    return subfolders(split)


def _samples(split: Path, lister: ImageLister) -> list[Sample]:
    folders = _class_folders(split)
    return [{"img_path": path, "gt_label": folder.name} for folder in folders for path in lister.list(folder)]


def _non_class_folders(root: Path, options: DataOptions) -> list[Path]:
    """Return the folders at the top that are hardly classes."""
    folders = subfolders(root)
    telling = [
        folder
        for folder in folders
        if normalize_split_name(folder.name) in EVAL_NAMES or folder.name.lower() in NON_CLASS_NAMES
    ]
    return telling or _split_pair(folders) or _with_same_subfolders(folders, options)


def _split_pair(folders: list[Path]) -> list[Path]:
    """Return a training and a scored folder whose names differ only in that, as `skin_train` and `skin_test` do."""
    training = [folder for folder in folders if splits_named_in(folder.name) == {"train"}]
    pairs = ([first, second] for first in training for second in folders)
    return next((pair for pair in pairs if differ_in_split_alone(pair[0].name, pair[1].name)), [])


def _with_same_subfolders(folders: list[Path], options: DataOptions) -> list[Path]:
    """Return the folders if each has the same ones inside, which are more likely the classes."""
    contents = {tuple(inner.name for inner in subfolders(folder)) for folder in folders}
    shared = contents.pop() if len(contents) == 1 else ()
    are_items = options.group_by or all(map(names_an_item, shared))
    return folders if len(shared) > 1 and not are_items else []


def _refuse_other_data(root: Path, options: DataOptions) -> None:
    """Refuse folders that are hardly classes. Any could pass for them, and would train and score without complaint."""
    folders = _non_class_folders(root, options)
    if folders:
        names = format_list(folder.name for folder in folders)
        cure = _cure(root, folders)
        raise DataError(f"{root} has the folders {names}, which are hardly classes. {cure}{_unread_files(root)}")


def _cure(root: Path, suspects: list[Path]) -> str:
    """Say what to do about folders that are hardly classes. It names only options that read these folders rightly."""
    others = [folder for folder in subfolders(root) if folder not in suspects]
    nested = [folder for folder in suspects if len(subfolders(folder)) > 1]
    is_split_pair = bool(_split_pair(subfolders(root)))
    if len(nested) > 1 and not any(folder.name.lower() in NON_CLASS_NAMES for folder in nested):
        train = format_setting("train_split", nested[0].name)
        scored = format_setting("eval_split", nested[1].name)
        cure = f"If they are splits with class folders, name two, as with --data-option {train} and {scored}."
        return cure if is_split_pair else f"{cure} If they are the classes, use train_split=all instead."
    if inner := [folder for folder in nested if folder.name.lower() == "images" or len(subfolders(root)) == 1]:
        return f"If {inner[0]} holds the class folders, give it as the dataset. Or {TABLE_ADVICE}."
    if is_split_pair or not others:
        return f"Sort the images into train/<class>/ and val/<class>/, or {TABLE_ADVICE}."
    return (
        f"Move them out of it if the other folders are the classes, or else {TABLE_ADVICE}. "
        "If every folder is a class, add --data-option train_split=all."
    )


def _refuse_parts(root: Path, classes: set[str], options: DataOptions) -> None:
    """Refuse folders such as `part_1` as classes, where a file that is not read may have the true ones."""
    is_asked = options.labels_from or options.train_split == "all"
    if classes and are_parts(classes) and not is_asked and (unread := _unread_files(root)):
        raise DataError(
            f"{root} has the folders {format_list(sorted(classes))}, whose names are hardly those of classes.{unread} "
            f"Save the labels as a CSV file with the columns path and label. If the folders are the classes, add "
            f"--data-option labels_from={FOLDERS}."
        )


def _refuse_workbooks(root: Path, options: DataOptions) -> None:
    """Refuse folders as classes beside a workbook that is named for labels, since it cannot be compared with them."""
    workbooks = [path for path in sorted(root.iterdir()) if path.suffix.lower() in WORKBOOK_SUFFIXES]
    unread = [path for path in workbooks if is_named_for_labels(path) and not path.with_suffix(".csv").exists()]
    if unread and not options.labels_from:
        raise DataError(
            f"{unread[0]} may have the labels, and workbooks are not read. Save it as {unread[0].stem}.csv, or take "
            f"the folders for the classes with --data-option labels_from={FOLDERS}."
        )


def _unread_files(root: Path) -> str:
    files = [name for name in list_label_files(root) if not re.search(r"readme|licen[cs]e", name.lower())]
    return f" These files give no labels that this task reads: {format_list(files)}." if files else ""
