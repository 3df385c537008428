"""Class folders, unless a table with unusual headers or in an unusual place is meant to give the classes.

Other layouts often come with such tables, so this one is tried after them.
"""

from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_columns import LabelColumn
from ge2ae.data.labels.label_table import holds_predictions, label_tables, leading_columns, may_be_output, own_split
from ge2ae.data.labels.split_lists import find_lists, listed_images
from ge2ae.data.labels.table_files import image_tables
from ge2ae.data.labels.table_or_folders import (
    conflict_error,
    folder_of_images,
    folders_are_meant,
    folders_give_way,
    has_both_splits,
)
from ge2ae.data.labels.tabular import ImageTable, read_usual_table
from ge2ae.data.layouts import class_folders
from ge2ae.data.layouts.csv_labels import read_tables
from ge2ae.data.listing import list_tables, subfolders
from ge2ae.data.options import DataOptions, format_value
from ge2ae.data.splits import (
    EVAL_NAMES,
    has_splits,
    index_classes,
    normalize_split_name,
    read_splits,
    split_in_cell,
    unlabelled_split,
)
from ge2ae.utils.errors import DataError, UserError, format_list, format_setting


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the table that gives the classes, or else the class folders."""
    index = ImageIndex(root, options)
    tables = _image_tables(index)
    candidates = leading_columns(tables, root, options)
    dataset = _read_if_meant(tables, candidates, index) if candidates else _divided_folders(tables, index)
    dataset = dataset or class_folders.read(root, options)
    if dataset is None:
        _refuse_unread_tables(tables, index)
    return dataset


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the training images of tables that set others apart for scoring."""
    index = ImageIndex(root, options)
    with suppress(UserError):
        tables = _image_tables(index)
        if _give_scored_split(tables, index) and (candidates := leading_columns(tables, root, options)):
            labelled = label_tables(tables, candidates, index, checks_labels=False)
            dataset: Dataset | None = read_tables(labelled, index, None, checks_labels=False)
        else:
            dataset = _divided_folders(tables, index)
        if dataset and has_both_splits(dataset):
            train = unlabelled_split(dataset.train.name, (each["img_path"] for each in dataset.train.samples))
            return Dataset(root, (), train, label_files=dataset.label_files)
    return None


def _image_tables(index: ImageIndex) -> list[ImageTable]:
    """Read the tables that name images, without those that a model may have written if others have labels."""
    root, options = index.root, index.options
    tables = image_tables(index)
    inputs = [table for table in tables if options.labels_from or not may_be_output(table.path)]
    return inputs if len(inputs) == len(tables) or leading_columns(inputs, root, options) else tables


def _divided_folders(tables: list[ImageTable], index: ImageIndex) -> Dataset | None:
    """Read class folders without splits, where a table or lists give their images splits and no labels."""
    root, options = index.root, index.options
    if options.labels_from or options.train_split == "all":
        return None
    table = next((each for each in tables if each.split_column is not None and _give_scored_split([each], index)), None)
    has_split_folders = has_splits((folder.name for folder in subfolders(root)), options)
    lists = {} if table or has_split_folders else find_lists(root, root, options)
    if not table and not (len(lists) > 1 and any(_is_scored(name, options) for name in lists)):
        return None
    undivided = replace(options, split_column=None)
    if not has_split_folders:  # The options name splits of the table or of the lists.
        undivided = replace(undivided, train_split=None, eval_split=None)
    folders = class_folders.read_if_plausible(root, undivided)
    if folders is None or has_both_splits(folders):
        return None
    folder_of = folder_of_images(folders)
    if table:
        splits = _images_by_split(table, index, folder_of)
    else:
        splits = {name: [path for path, _ in listed_images(rows, root, root)] for name, rows in lists.items()}
    if not splits or not all(path in folder_of for paths in splits.values() for path in paths):
        return None

    def samples_of(paths: list[str]) -> list[Sample]:
        return [{"img_path": path, "gt_label": folder_of[path]} for path in paths]

    train, evaluation = read_splits(splits, options, samples_of, may_join=True)
    files = (table.path,) if table else tuple(dict.fromkeys(rows[0].path for rows in lists.values()))
    return Dataset(root, index_classes(train, evaluation, root), train, evaluation, label_files=files)


def _images_by_split(table: ImageTable, index: ImageIndex, images: Container[str]) -> dict[str, list[str]]:
    """Sort `images` by a table's column of splits, or return nothing if a line does not tell which it means."""
    assert table.split_column is not None
    splits: dict[str, list[str]] = defaultdict(list)
    for line in table.lines:
        paths = [path for path in table.images_of(line, index) if path in images]
        if not paths or (len(paths) > 1 and not table.names_folders):
            return {}
        splits[split_in_cell(line.cell(table.split_column))] += paths
    return splits


def _read_if_meant(tables: list[ImageTable], candidates: list[LabelColumn], index: ImageIndex) -> Dataset | None:
    """Read the tables, or return `None` if class folders give the classes. If either may, that is refused."""
    root, options = index.root, index.options
    if class_folders.has_ambiguous_splits(root, options) and not _give_scored_split(tables, index):
        return None
    folders = class_folders.read_if_plausible(root, options)
    if folders is None or folders_give_way(folders, candidates, index):
        return read_tables(label_tables(tables, candidates, index), index, None)
    if not folders_are_meant(folders, candidates, index):
        names = " or ".join(repr(column.name) for column in candidates[:5])
        column = candidates[0].name if len(candidates) > 1 else None
        labelled = [table for table in tables if set(table.header) >= set(candidates[0].headers)]
        raise conflict_error(root, labelled, f"gives their images other classes in {names}", column)
    if has_both_splits(folders) or not _give_scored_split(tables, index):
        return None
    is_of_scored_images = own_split(candidates[0].table.path, root, options) in EVAL_NAMES
    if is_of_scored_images and set(folders.classes).isdisjoint(candidates[0].labels()):
        return None
    # The tables agree with the folders, and give the scored split that those lack.
    return read_tables(label_tables(tables, candidates, index), index, folders)


def _give_scored_split(tables: list[ImageTable], index: ImageIndex) -> bool:
    names = {own_split(table.path, index.root, index.options) for table in tables}
    names.update(cell for table in tables if table.split_column is not None for cell in table.cells(table.split_column))
    return any(_is_scored(name, index.options) for name in names)


def _is_scored(split: str, options: DataOptions) -> bool:
    return normalize_split_name(split) in EVAL_NAMES or split in options.scored_splits


def _refuse_unread_tables(tables: list[ImageTable], index: ImageIndex) -> None:
    """Name the option that makes a table the labels, where nothing else gives any."""
    wanted = repr(index.options.label_column) if index.options.label_column else "known to hold the labels"
    for table in tables:
        if names := [repr(table.header[column]) for column in table.other_columns]:
            raise DataError(
                f"{table.path} has the columns {format_list(names, 10)}, and none is {wanted}. "
                "Name the column of the labels with --data-option label_column=NAME."
            )
    for path in filter(holds_predictions, list_tables(index.root)):
        if "sub" not in path.name.lower() and read_usual_table(path, index):
            setting = format_setting("labels_from", format_value([path.name]))
            raise DataError(f"{path} is named for predictions. If it has the true labels, add --data-option {setting}.")


LAYOUT = Layout(
    "classes",
    "train/<class>/<image> and val/<class>/<image> (or test/), or just <class>/<image>",
    read,
    general=True,
    training_images=training_images,
)
