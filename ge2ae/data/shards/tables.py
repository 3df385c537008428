"""Reads the columns of Parquet shards as tables, for labels that are not one class each."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.column_labels import ColumnLabels
from ge2ae.data.labels.sheets import Line
from ge2ae.data.labels.table_images import SplitRows
from ge2ae.data.labels.table_splits import SplitReader
from ge2ae.data.labels.tabular import ImageTable
from ge2ae.data.shards.contents import Contents
from ge2ae.data.shards.dataset import ShardFormat
from ge2ae.data.shards.index import could_be_labels
from ge2ae.data.shards.reader import open_parquet
from ge2ae.data.types import Sample


class _ShardReader(SplitReader):
    """Takes each row's image from its shard. A split may lie in any number of them."""

    #: Each image's sample, by its path.
    samples: dict[str, Sample]

    def _add_tables(self, split: str) -> None:
        self.tables.update((table.path, table) for table, _ in self.splits[split])

    def _find_images(self, split: str, rows: SplitRows) -> list[Sample]:
        return [{"img_path": row.path, "member": self.samples[row.path]["member"]} for _, row in rows]


def read_shard_tables(shards: ShardFormat, labels: ColumnLabels) -> Dataset | None:
    """Read the Parquet shards in a folder, or return `None` if there are none."""

    def read(parts: dict[str, Contents]) -> Dataset:
        tables = [table for name, part in parts.items() for table in _tables(name, part)]
        labelled = labels.label_tables(tables)
        reader = _ShardReader([replace(table, notes=()) for table in labelled], labels.index, labels)
        reader.samples = {sample["img_path"]: sample for part in parts.values() for sample in part.samples}
        for part in parts.values():
            for header in part.columns.keys() - set(labelled[0].source.header):  # File names and partitions.
                reader.columns[header].update(part.columns[header])
        dataset = labels.dataset(reader)
        return replace(dataset, notes=(*labelled[0].notes, *dataset.notes))

    return shards.read_with(read, labels.root, labels.options)


def _tables(split: str, part: Contents) -> list[ImageTable]:
    """Return a table for each shard. Its first two columns have the paths of the images, and their split."""
    paths = defaultdict(set)
    for sample in part.samples:
        paths[sample["member"].shard].add(sample["img_path"])
    tables = []
    for shard, own in paths.items():
        columns = _cells(Path(shard))
        columns.pop(part.split_column or "", None)
        count = len(next(iter(columns.values()), ()))
        images = [f"{shard}/row {row}" for row in range(count)] or sorted(own)
        rows = zip(images, *columns.values(), strict=True)
        lines = [Line(row, [image, split, *cells]) for row, (image, *cells) in enumerate(rows, 1) if image in own]
        header = [str(part.indexes[shard].column), part.split_column or "split of the shard", *columns]
        tables.append(ImageTable(Path(shard), header, lines, image_column=0, split_column=1))
    return tables


def _cells(path: Path) -> dict[str, list[str]]:
    """Read the columns of plain values and of lists, but no images and no embeddings."""
    with open_parquet(path) as file:
        schema = file.schema_arrow
        kinds = {field.name: str(field.type) for field in schema}
        headers = [name for name, kind in kinds.items() if "binary" not in kind and "struct" not in kind]
        are_vectors = (name for name in headers if "list" in kinds[name] and not could_be_labels(name))
        vectors = {name for name in are_vectors if "float" in kinds[name] or "double" in kinds[name]}
        table = file.read([name for name in headers if name not in vectors], use_threads=False)
    columns = {}
    for header in table.column_names:
        names = _class_names(schema, header)
        columns[header] = [_cell(value, names) for value in table.column(header).to_pylist()]
    return columns


def _class_names(schema: Any, header: str) -> list[str]:
    """Return the names of a `ClassLabel`, or of a list of them. One of two names is a flag, unless headed `label`."""
    with suppress(KeyError, IndexError, TypeError, ValueError, AttributeError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][header]
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        is_flag = item is feature and len(item["names"]) == 2 and not could_be_labels(header)
        return [] if is_flag else list(map(str, item["names"]))
    return []


def _cell(value: object, names: list[str]) -> str:
    if isinstance(value, list):
        items = [_cell(item, names) for item in value]
        return json.dumps(items, ensure_ascii=False)
    if names and isinstance(value, int):
        return names[value] if 0 <= value < len(names) else "?"
    return "" if value is None else str(value).strip()
