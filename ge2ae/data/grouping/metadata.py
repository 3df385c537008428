"""Tables that give no labels and name each image's item, as a `metadata.csv` with patients beside class folders."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.tabular import read_item_columns
from ge2ae.data.listing import IMAGE_SUFFIXES, list_tables
from ge2ae.utils.errors import UserError


def with_metadata_tables(dataset: Dataset) -> Dataset:
    """Add the columns that may name items, from each table at the top that the layout has not read."""
    tables = {}
    for path in list_tables(dataset.root):
        if path in dataset.label_files or path.stem in (dataset.options.listed_splits or ()):
            continue
        with suppress(UserError):  # A broken table is reported as unused.
            rows = read_item_columns(path, dataset.options.group_by)
            if rows:
                tables[path] = rows
    if not tables:
        return dataset
    images = defaultdict(set)
    for sample in dataset.samples:
        for end in _ends(sample["img_path"].removeprefix(f"{dataset.root}/")):
            images[end].add(sample["img_path"])
    columns = defaultdict(dict, {header: dict(cells) for header, cells in dataset.columns.items()})
    used = dict.fromkeys(dataset.label_files)
    for path, rows in tables.items():
        for name, cells in rows:
            matches = next((images[end] for end in _ends(name) if end in images), set())
            if len(matches) != 1:
                continue
            (image,) = matches
            used[path] = None
            for header, cell in cells.items():
                columns[header].setdefault(image, cell)
    return replace(dataset, columns=dict(columns), label_files=tuple(used))


def _ends(path: str) -> Iterator[str]:
    """Yield ever shorter ends of a path, without its suffix. A spreadsheet may have made `7.0` of the id 7."""
    bare = path.rpartition(".")[0] if path.lower().endswith(IMAGE_SUFFIXES) else path.removesuffix(".0")
    parts = bare.replace("\\", "/").split("/")
    return ("/".join(parts[first:]) for first in range(len(parts)))
