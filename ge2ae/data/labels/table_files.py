"""Finds the files of a dataset that are tables of its images."""

import re
from itertools import takewhile
from pathlib import Path

from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_columns import is_named_for_labels
from ge2ae.data.labels.label_table import holds_predictions, own_split
from ge2ae.data.labels.sheets import read_sheets
from ge2ae.data.labels.tabular import ImageTable, read_any_table
from ge2ae.data.listing import TABLE_SUFFIXES, is_ignored, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import EVAL_NAMES, SPLIT_NAMES, is_held_out, normalize_split_name
from ge2ae.data.types import Split
from ge2ae.utils.errors import DataError, format_setting

#: Files of these kinds are seldom tables, so they count only if they are named for labels at the top, or for a split.
OTHER_SUFFIXES = (".json", ".txt")
SUFFIXES = (*TABLE_SUFFIXES, ".jsonl", ".parquet", *OTHER_SUFFIXES)
#: A larger JSON file holds objects or masks.
MAX_OTHER_BYTES = 2**27
#: A folder that may hold the tables, beside the top and the splits' own.
TABLE_FOLDER = re.compile(r"label|annot|truth|csv|meta|table|split|^(gt|data|lists?)$", re.IGNORECASE)
#: A table with such columns has a row for each object.
BOX_COLUMNS = ({"xmin", "ymin", "xmax", "ymax"}, {"x", "y", "w", "h"}, {"x", "y", "width", "height"}, {"bbox"})


def may_give_labels(path: Path, root: Path, options: DataOptions) -> bool:
    """Tell whether a table is one that `labels_from` names, or else one that is not named for predictions."""
    if holds_predictions(path):
        return any(path == root / name for name in options.labels_from or ())
    return options.allows_labels_from(path, root)


def image_tables(index: ImageIndex, reads_lists: bool = False) -> list[ImageTable]:
    """Read the tables that name images. Of one that is there in several formats, the first is read.

    With `reads_lists`, a table may give an image any number of labels, as one with a row for each object does.
    """
    root, options = index.root, index.options
    tables: dict[Path, ImageTable] = {}
    for path in (*_table_files(root, options), *(_nested_metadata(root) if reads_lists else ())):
        if path.with_suffix("") in tables or not may_give_labels(path, root, options):
            continue
        try:
            table = read_any_table(path, index, reads_lists)
        except DataError:
            if options.labels_from or path.suffix.lower() in TABLE_SUFFIXES:
                raise
            continue  # A log, or a broken shard.
        if table is None or (_is_of_objects(table) and not (reads_lists or options.labels_from)):
            continue
        if options.labels_from or any(table.images_of(line, index) for line in table.lines):
            tables[path.with_suffix("")] = table
    return list(tables.values())


def _is_of_objects(table: ImageTable) -> bool:
    words = set(re.findall(r"[a-z]+", " ".join(table.header).lower().replace("_m", "m")))
    return any(words >= box for box in BOX_COLUMNS)


def _table_files(root: Path, options: DataOptions) -> list[Path]:
    def may_hold_tables(name: str) -> bool:
        is_split = normalize_split_name(name) in SPLIT_NAMES or name in options.named_splits
        return is_split or bool(TABLE_FOLDER.search(name))

    folders = [root, *(folder for folder in subfolders(root) if may_hold_tables(folder.name))]
    paths = [path for folder in folders for path in folder.iterdir() if _may_be_table(path, root)]
    paths += (root / name for name in options.labels_from or () if (root / name).is_file())
    tables = {path for path in paths if path.suffix.lower() in SUFFIXES and not is_ignored(path.name)}
    return sorted(tables, key=lambda path: (path.with_suffix(""), SUFFIXES.index(path.suffix.lower())))


def _nested_metadata(root: Path) -> list[Path]:
    """List the tables of an `imagefolder` whose splits lie in `data/`. Classes have a layout for those."""
    return [path for path in sorted(root.glob("data/*/metadata.*")) if path.suffix.lower() in SUFFIXES]


def _may_be_table(path: Path, root: Path) -> bool:
    if path.suffix.lower() in OTHER_SUFFIXES:
        is_list = path.suffix.lower() == ".txt" and path.stem.lower() in SPLIT_NAMES
        return (is_list or path.parent == root) and is_named_for_labels(path) and path.stat().st_size < MAX_OTHER_BYTES
    return path.suffix.lower() in SUFFIXES and path.is_file()


def check_scored_table_is_read(table: ImageTable, evaluation: Split, index: ImageIndex) -> None:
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
