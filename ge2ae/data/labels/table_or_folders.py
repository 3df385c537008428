"""Decides whether a table or the folders give the classes, where both could."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ge2ae.data.dataset import Dataset
from ge2ae.data.grouping.rules import may_name_items, names_an_item, normalize_header
from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_columns import DATE, Evidence, LabelColumn, is_named_for_labels, is_one_to_one
from ge2ae.data.labels.label_table import LabelTable, may_be_output, own_split
from ge2ae.data.labels.tabular import ImageTable
from ge2ae.data.options import FOLDERS, DataOptions, format_value
from ge2ae.data.splits import SPLIT_NAMES, is_held_out
from ge2ae.utils.errors import DataError, format_list, format_setting

SOURCE_WORDS = "site|hospital|clinic|cent(?:er|re)|scanner|patient"
#: The name of a folder that holds a part of the files, or those from one source: `images_001`, `part 2`, `site_b`.
PART = re.compile(
    rf"(.*[\W_])?(part|batch|chunk|shard|fold|folder|archive|images?|imgs?|set|{SOURCE_WORDS})([\W_]*\d+|[\W_]+[a-z])",
    re.IGNORECASE,
)
#: The name of a folder that is an id: a long number, with or without a prefix, or a hash. `n01440764` is a synset.
ID = re.compile(r"(?!n\d{8}$)[A-Za-z]{0,6}[-_]?\d{3,}|(?=.*\d)[0-9a-f-]{8,}")
SOURCE_HEADER = re.compile(rf"({SOURCE_WORDS}|case|study|subject)(id|name|code)?")


def are_parts(names: Iterable[str]) -> bool:
    """Tell whether folders are named for parts of the files, for their sources or for days, and so for no classes."""
    return all(PART.fullmatch(name) or DATE.fullmatch(name) for name in names)


def has_both_splits(dataset: Dataset) -> bool:
    """Tell whether the files themselves give a split to train on and one to score."""
    return bool(dataset.train.samples and dataset.eval and not is_held_out(dataset.eval))


def folder_of_images(folders: Dataset) -> dict[str, str]:
    """Return the name of each image's class folder."""
    return {sample["img_path"]: folders.classes[sample["gt_label"]] for sample in folders.samples}


def folders_give_way(folders: Dataset, candidates: list[LabelColumn], index: ImageIndex) -> bool:
    """Tell whether the folders are plainly no classes, by their names or by a column that calls them something else."""
    table = candidates[0].table
    key = normalize_header(table.header[table.image_column])
    if are_parts(folders.classes) or (table.names_folders and SOURCE_HEADER.fullmatch(key)):
        return True
    if candidates[0].evidence is Evidence.CELLS:  # Folders of people may be the classes, beside a column `glasses`.
        return False
    if candidates[0].evidence is Evidence.USUAL_HEADER and _are_ids(folders.classes):
        return True
    sources = (
        column
        for column, header in enumerate(table.header)
        if may_name_items(header, index.options.group_by) or SOURCE_HEADER.fullmatch(normalize_header(header))
    )
    return all(map(names_an_item, folders.classes)) or any(
        set(table.cells(each)) == set(folders.classes) for each in sources
    )


def _are_ids(names: tuple[str, ...]) -> bool:
    """Tell ids from the numbers of classes, which start at 0 or 1."""
    return all(map(ID.fullmatch, names)) and not any(name.lstrip("0") in ("", "1") for name in names)


def _predicts_folders(column: LabelColumn, folders: Dataset) -> bool:
    """Tell whether a table such as `results.csv` holds what a model made of the folders' classes."""
    labels = set(column.labels()) - {""}
    is_of_classes = labels <= set(folders.classes) or all(map(str.isdecimal, labels))
    return may_be_output(column.table.path) and (is_of_classes or column.evidence is Evidence.CELLS)


def folders_are_meant(folders: Dataset, candidates: list[LabelColumn], index: ImageIndex) -> bool:
    """Tell whether a table with unusual headers leaves the classes to the folders."""
    if _predicts_folders(candidates[0], folders):
        return True
    table = candidates[0].table
    split = own_split(table.path, index.root, index.options)
    folder_of = folder_of_images(folders)
    images = [table.images_of(line, index, split) for line in table.lines]
    places = [{folder_of[path] for path in paths if path in folder_of} for paths in images]

    def agrees(column: LabelColumn) -> bool:
        pairs = zip(places, column.labels(), strict=True)
        return is_one_to_one((min(names), label) for names, label in pairs if len(names) == 1 and label)

    is_unplaced = any(len(names) > 1 for names in places) and not any(len(names) == 1 for names in places)
    agreements = [agrees(column) and not is_unplaced for column in candidates]
    if all(agreements):
        return True
    # The same folders in each split are the layout of the manual, which only a plain claim to the labels puts in doubt.
    claims_labels = candidates[0].evidence > Evidence.CELLS or is_named_for_labels(table.path)
    return has_both_splits(folders) and (any(agreements) or not claims_labels)


def check_against_folders(listed: Dataset, folders: Dataset, tables: list[LabelTable], options: DataOptions) -> None:
    """Refuse tables that would replace the labels or the splits of class folders unasked."""
    assert folders.eval is not None
    folder_of = folder_of_images(folders)
    label_of = {s["img_path"]: listed.classes[s["gt_label"]] for s in listed.samples if s["img_path"] in folder_of}
    if not label_of:
        return
    agree = is_one_to_one((folder_of[path], label) for path, label in label_of.items())
    classes = set(listed.classes)
    relabelled = [path for path, label in label_of.items() if folder_of[path] != label and folder_of[path] in classes]
    tables_name_splits = any(
        table.source.split_column is not None or own_split(table.path, listed.root, options) in SPLIT_NAMES
        for table in tables
    )
    if relabelled and not agree:
        problem = f"labels {os.path.relpath(relabelled[0], listed.root)} as {label_of[relabelled[0]]!r}"
    elif has_both_splits(folders) and not has_both_splits(listed):
        problem = f"does not give both of the splits {folders.train.name!r} and {folders.eval.name!r}"
    elif tables_name_splits and (agree or has_both_splits(listed)):
        return
    elif not agree:
        problem = "labels their images in another way"
    elif len(label_of) < len(folder_of):
        problem = f"lists only {len(label_of)} of their {len(folder_of)} images"
    else:
        return
    raise conflict_error(listed.root, [table.source for table in tables], problem)


def conflict_error(root: Path, tables: list[ImageTable], problem: str, column: str | None = None) -> DataError:
    """Return the error for tables at odds with the folders. `column` is one of several that could be the labels."""
    files = [str(table.path.relative_to(root)) for table in tables]
    choice = format_setting("labels_from", format_value(files))
    if column:
        choice += f" with {format_setting('label_column', column)}"
    return DataError(
        f"{root} has class folders, and {format_list(files)} {problem}. "
        f"Choose with --data-option labels_from={FOLDERS} or {choice}."
    )
