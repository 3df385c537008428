"""A table of paths and labels: one file for each split, or a single file with or without a split column."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Split
from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_table import LabelTable, label_tables, leading_columns, may_be_output, own_split
from ge2ae.data.labels.label_values import unify_labels
from ge2ae.data.labels.table_files import check_scored_table_is_read, may_give_labels
from ge2ae.data.labels.table_or_folders import check_against_folders, folders_give_way
from ge2ae.data.labels.table_splits import ClassCells, SplitReader
from ge2ae.data.labels.tabular import ImageTable, read_any_table, read_usual_table
from ge2ae.data.layouts import class_folders
from ge2ae.data.listing import list_tables
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, check_labels_follow_folders, index_classes, is_held_out


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the tables at the top of `root`."""
    return read_files(root, list_tables(root), options)


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Read the tables for pre-training, which does not mind what the labels are."""
    return read_files(root, list_tables(root), options, checks_labels=False)


def read_files(root: Path, files: list[Path], options: DataOptions, checks_labels: bool = True) -> Dataset | None:
    """Read a dataset from those of `files` that are label tables, or return `None` if none has the usual headers."""
    index = ImageIndex(root, options)
    files = [path for path in files if may_give_labels(path, root, options)]
    tables = list(filter(None, (read_usual_table(path, index) for path in files)))
    if not tables:
        return None
    folders = None
    if not options.labels_from:
        folders = class_folders.read_if_plausible(root, options)
        inputs = [table for table in tables if not may_be_output(table.path)]
        if not inputs and (folders or class_folders.has_ambiguous_splits(root, options)):
            return None
        tables = inputs or tables
    tables += _tables_of_other_splits(files, tables, index)
    candidates = leading_columns(tables, root, options)
    if not candidates:
        return None
    if folders and folders_give_way(folders, candidates, index):
        folders = None
    labelled = label_tables(tables, candidates, index, checks_labels)
    return read_tables(labelled, index, folders, checks_labels)


def read_tables(
    tables: list[LabelTable], index: ImageIndex, folders: Dataset | None, checks_labels: bool = True
) -> Dataset:
    """Read the splits that tables give. `folders` is what class folders beside them give, if these may be meant."""
    root, options = index.root, index.options
    reader = SplitReader(tables, index, ClassCells() if checks_labels else None)
    train, evaluation = reader.read_splits()
    if folders and not train.samples:
        train = _trained_by_folders(folders, evaluation) or train
    notes = reader.notes(train, evaluation)
    if checks_labels:
        notes += unify_labels([*train.samples, *evaluation.samples], root, options)
        if not options.labels_from:
            check_scored_table_is_read(tables[0].source, evaluation, index)
            check_labels_follow_folders(train, evaluation, list(reader.tables), root)
    else:  # Pre-training takes the images, whatever their labels.
        evaluation = Split(evaluation.name, [], derived_by=evaluation.derived_by)
    dataset = Dataset(
        root,
        index_classes(train, evaluation, root),
        train,
        evaluation,
        notes=tuple(notes),
        label_files=tuple(reader.tables),
        columns=dict(reader.columns),
        cautions=reader.cautions(evaluation),
    )
    if folders and checks_labels:
        check_against_folders(dataset, folders, list(reader.tables.values()), options)
    return dataset


def _tables_of_other_splits(files: list[Path], tables: list[ImageTable], index: ImageIndex) -> list[ImageTable]:
    """Read the tables with other headers that are named for a split which none of `tables` gives."""
    taken = {own_split(table.path, index.root, index.options) for table in tables}
    if not taken <= set(SPLIT_NAMES) or any(table.split_column is not None for table in tables):
        return []
    missing = set(SPLIT_NAMES) - taken
    others = (path for path in files if own_split(path, index.root, index.options) in missing)
    return list(filter(None, (read_any_table(path, index) for path in others if not may_be_output(path))))


def _trained_by_folders(folders: Dataset, evaluation: Split) -> Split | None:
    """Return the class folders as the training split, where a table only labels other images with their classes."""
    assert folders.eval is not None
    samples = [sample | {"gt_label": folders.classes[sample["gt_label"]]} for sample in folders.train.samples]
    is_apart = {sample["img_path"] for sample in samples}.isdisjoint(each["img_path"] for each in evaluation.samples)
    return Split(folders.train.name, samples) if is_apart and is_held_out(folders.eval) else None


LAYOUT = Layout(
    "classes",
    "train.csv and val.csv, or one .csv, with the columns path and label",
    read,
    training_images=training_images,
)
