"""Makes a layout for labels that are not one class each, from tables beside the images or from Parquet shards."""

import os
from contextlib import suppress
from functools import partial
from itertools import repeat
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout
from ge2ae.data.labels.column_labels import ColumnLabels
from ge2ae.data.labels.label_table import label_table
from ge2ae.data.labels.table_files import check_scored_table_is_read, image_tables
from ge2ae.data.labels.table_splits import SplitReader
from ge2ae.data.layouts.parquet import PARQUET
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.tables import read_shard_tables
from ge2ae.data.splits import EVAL_NAMES, normalize_split_name, unlabelled_split
from ge2ae.utils.errors import UserError


def table_layout(kind: str, reading: type[ColumnLabels], columns: str) -> Layout:
    """Return the layout of a kind of label. `columns` describes the labels in its tables."""
    looks_like = f"train.csv and val.csv, or one .csv, with a column of paths and {columns}; or such Parquet shards"
    images = partial(_training_images, reading)
    return Layout(kind, looks_like, partial(_read, reading), general=True, training_images=images)


def _read(reading: type[ColumnLabels], root: Path, options: DataOptions) -> Dataset | None:
    labels = reading(root, options)
    if dataset := read_shard_tables(PARQUET, labels):
        return dataset
    tables = image_tables(labels.index, reads_lists=True)
    if not tables:
        return None
    labelled = labels.label_tables(tables)
    dataset = labels.dataset(SplitReader(labelled, labels.index, labels))
    if dataset.eval and not options.labels_from:
        check_scored_table_is_read(labelled[0].source, dataset.eval, labels.index)
    return dataset


def _training_images(reading: type[ColumnLabels], root: Path, options: DataOptions) -> Dataset | None:
    """Return the training images of tables that set others apart for scoring, where no folders do that."""
    labels = reading(root, options)
    with suppress(UserError):
        tables = image_tables(labels.index, reads_lists=True)
        if not tables:
            return None
        columns = labels.columns_like(labels.leading_columns(tables)[0], tables)
        labelled = [label_table(each, repeat("any", len(each.table.lines)), labels.index) for each in columns]
        reader = SplitReader(labelled, labels.index, None)
        train, scored = reader.read_splits()
        folders = {Path(os.path.relpath(sample["img_path"], root)).parent for sample in scored.samples}
        if train.samples and not all(map(_is_for_scoring, folders)):
            images = unlabelled_split(train.name, {sample["img_path"] for sample in train.samples})
            return Dataset(root, (), images, label_files=tuple(reader.tables))
    return None


def _is_for_scoring(folder: Path) -> bool:
    return any(normalize_split_name(name) in EVAL_NAMES for name in folder.parts)
