"""A table of paths and labels: one file for each split, or a single file with or without a split column."""

import re
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample, Split
from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_table import (
    LabelTable,
    holds_predictions,
    label_tables,
    leading_columns,
    may_be_output,
    own_split,
    rows_by_split,
)
from ge2ae.data.labels.label_values import is_placeholder, unify_labels
from ge2ae.data.labels.sheets import read_sheets
from ge2ae.data.labels.table_images import SplitImages, SplitRows
from ge2ae.data.labels.table_or_folders import check_against_folders, folders_give_way
from ge2ae.data.labels.tabular import ROBOFLOW_TABLE, ImageTable, read_any_table, read_usual_table
from ge2ae.data.layouts import class_folders
from ge2ae.data.listing import list_tables, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import (
    EVAL_NAMES,
    SPLIT_NAMES,
    check_labels_follow_folders,
    index_classes,
    is_held_out,
    normalize_split_name,
    partly_scored_caution,
    read_splits,
)
from ge2ae.utils.errors import DataError, format_list, format_setting

#: A sign of damage, or of UTF-16 without its byte order mark.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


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


def may_give_labels(path: Path, root: Path, options: DataOptions) -> bool:
    """Tell whether a table is one that `labels_from` names, or else one that is not named for predictions."""
    if holds_predictions(path):
        return any(path == root / name for name in options.labels_from or ())
    return options.allows_labels_from(path, root)


def read_tables(
    tables: list[LabelTable], index: ImageIndex, folders: Dataset | None, checks_labels: bool = True
) -> Dataset:
    """Read the splits that tables give. `folders` is what class folders beside them give, if these may be meant."""
    root, options = index.root, index.options
    if options.split_column and all(table.source.split_column is None for table in tables):
        raise DataError(
            f"{tables[0].path} has no column {options.split_column!r}. Set split_column to one that it has."
        )
    reader = _SplitReader(rows_by_split(tables), index, checks_labels)
    train, evaluation = read_splits({name: name for name in reader.splits}, options, reader.read)
    if folders and not train.samples:
        train = _trained_by_folders(folders, evaluation) or train
    notes = reader.notes(train, evaluation)
    if checks_labels:
        notes += unify_labels([*train.samples, *evaluation.samples], root, options)
        if not options.labels_from:
            _check_scored_table_is_read(tables[0].source, evaluation, index)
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


class _SplitReader:
    """Turns the rows of a split into samples, and collects what the dataset keeps of all splits that are read."""

    def __init__(self, splits: dict[str, SplitRows], index: ImageIndex, checks_labels: bool) -> None:
        self.index = index
        self.options = index.options
        self.checks_labels = checks_labels
        self.scored = [name for name in splits if self._may_be_scored(name)]
        self.trained = {row.label for name in splits if name not in self.scored for _, row in splits[name]}
        self.withheld = [name for name in self.scored if self._is_withheld(splits[name])]
        self.splits = {name: rows for name, rows in splits.items() if name not in self.withheld}
        self.tables: dict[Path, LabelTable] = {}
        self.columns: dict[str, dict[str, str]] = defaultdict(dict)
        self._unlabelled: dict[str, int] = {}
        self._notes: list[str] = []

    def read(self, split: str) -> list[Sample]:
        """Return the samples of a split, with the names of their classes."""
        self._add_tables(split)
        rows = self._labelled_rows(split) if self.checks_labels else self.splits[split]
        images = SplitImages(self.index, split, rows)
        samples: list[Sample] = []
        for table, row in rows:
            if CONTROL_CHARACTER.search(row.path + row.label):
                problem = f"Line {row.line.number} of {table.path} has a control character"
                raise DataError(f"{problem}. Remove it, or save the file as 'CSV UTF-8'.")
            image = images.find(table, row)
            samples.append({"img_path": image, "gt_label": row.label})
            for header, column in table.others.items():
                self.columns[header][image] = row.line.cell(column)
        for (table, row), sample in zip(rows, samples, strict=True):
            if sample["img_path"] in images.finder.inexact:  # Two exact names of one file are a repeated row.
                images.finder.check_unique(sample["img_path"], row.path, table.path)
        self._notes += images.finder.notes()
        return samples

    def notes(self, train: Split, evaluation: Split) -> list[str]:
        """Say which columns were read, and which rows were not."""
        notes = [note for table in self.tables.values() for note in table.notes] + self._notes
        notes += (f"The split {name!r} has no labels, and is not used." for name in self.withheld)
        if count := self._unlabelled.get(train.name):
            notes.append(f"{count} images of {train.name!r} have no label, and are not used.")
        used = (train.name, evaluation.name)
        if unused := [f"{name!r} ({len(rows)})" for name, rows in self.splits.items() if name not in used]:
            notes.append(f"The rows of these splits are not used: {format_list(unused)}.")
        return notes

    def cautions(self, evaluation: Split) -> tuple[str, ...]:
        """Say so if only a part of the scored split has labels."""
        count = 0 if self.options.hold_out else self._unlabelled.get(evaluation.name)
        return (partly_scored_caution(evaluation, count),) if count else ()

    def _may_be_scored(self, name: str) -> bool:
        is_usual = normalize_split_name(name) in EVAL_NAMES or name == (self.options.eval_split or "").lower()
        return is_usual and name != (self.options.train_split or "").lower()

    def _is_withheld(self, rows: SplitRows) -> bool:
        """Tell whether a split has no labels. One that has only some is as good, where it would not be scored."""
        if self.options.eval_split or not self.trained:
            return False
        gaps = [is_placeholder(label, self.trained) for label in {row.label for _, row in rows}]
        return any(gaps) if self.options.hold_out else all(gaps)

    def _add_tables(self, split: str) -> None:
        root = self.index.root
        tables = {table.path: table for table, _ in self.splits[split]}
        if len(tables) > 1 and not self.options.labels_from:
            names = format_list(path.relative_to(root) for path in tables)
            raise DataError(
                f"The split {split!r} of {root} is in several tables: {names}. "
                "Remove all but one, or name the tables to read with --data-option labels_from=FILE,FILE."
            )
        self.tables.update(tables)

    def _labelled_rows(self, split: str) -> SplitRows:
        """Leave out the rows without a label, where their table or an option says so, and refuse any others."""
        rows = self.splits[split]
        is_scored = split in self.scored and bool(self.trained)
        labels = {row.label for _, row in rows}
        gaps = {label for label in labels if is_placeholder(label, self.trained)} if is_scored else labels & {""}
        unlabelled = [(table, row) for table, row in rows if row.label in gaps]
        self._unlabelled[split] = len(unlabelled)
        is_asked = is_scored and self.options.eval_split and gaps != labels
        if not unlabelled or is_asked or unlabelled[0][0].path.name.lower() == ROBOFLOW_TABLE:
            return [(table, row) for table, row in rows if row.label not in gaps]
        table, row = unlabelled[0]
        problem = f"Line {row.line.number} of {table.path} has no label"
        if is_scored and gaps != labels:
            raise DataError(
                f"{problem}, and {split!r} has only {len(rows) - len(unlabelled)} labels for {len(rows)} images. "
                f"Score those alone with --data-option {format_setting('eval_split', split)}, or a part of the "
                "training split with hold_out=true."
            )
        raise DataError(
            f"{problem}. Fill it in, or remove the line. If a text such as NA is a class, add "
            "--data-option single_label=true."
        )


def _tables_of_other_splits(files: list[Path], tables: list[ImageTable], index: ImageIndex) -> list[ImageTable]:
    """Read the tables with other headers that are named for a split which none of `tables` gives."""
    taken = {own_split(table.path, index.root, index.options) for table in tables}
    if not taken <= set(SPLIT_NAMES) or any(table.split_column is not None for table in tables):
        return []
    missing = set(SPLIT_NAMES) - taken
    others = (path for path in files if own_split(path, index.root, index.options) in missing)
    return list(filter(None, (read_any_table(path, index) for path in others if not may_be_output(path))))


def _check_scored_table_is_read(table: ImageTable, evaluation: Split, index: ImageIndex) -> None:
    """Refuse to score another split in place of one whose table is like `table`, but is empty or names no image."""
    root, options = index.root, index.options
    if options.hold_out or options.eval_split or table.split_column is not None:
        return
    preferred = list(takewhile(lambda name: name != normalize_split_name(evaluation.name), EVAL_NAMES))
    for path in _tables_beside(table.path, root):
        if normalize_split_name(own_split(path, root, options)) not in preferred:
            continue
        heads = [sheet.head for sheet in read_sheets(path)]
        if any(len(head) < 2 or head[0].cells == table.header for head in heads) and not read_any_table(path, index):
            choice = "hold_out=true" if is_held_out(evaluation) else format_setting("eval_split", evaluation.name)
            raise DataError(
                f"{path} names no image that is here. List the images to score in it, or score other images with "
                f"--data-option {choice}."
            )


def _tables_beside(path: Path, root: Path) -> list[Path]:
    """List the files that may be to another split what `path` is to its own: `val.csv`, or `val/metadata.csv`."""
    files = [each for each in path.parent.glob(f"[!.]*{path.suffix}") if normalize_split_name(each.stem) in EVAL_NAMES]
    if path.parent != root:
        files += (folder / path.name for folder in subfolders(path.parent.parent))
    return sorted(filter(Path.is_file, files))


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
