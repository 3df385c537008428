"""Parquet files with the images inside them, as the Hugging Face Hub serves a dataset."""

import json
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ge2ae.data.grouping.rules import normalize_header
from ge2ae.data.labels.tabular import COLUMNS
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.dataset import ShardFormat
from ge2ae.data.shards.index import PARTITION, IndexEntry, ShardIndex, as_cell, as_label, could_be_labels, damaged_shard
from ge2ae.data.shards.reader import PIECE_BYTES, image_pieces, open_parquet
from ge2ae.data.splits import SPLIT_NAMES
from ge2ae.data.types import FILE_NAME_COLUMN
from ge2ae.utils.errors import DataError, format_list, format_setting

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def scan(path: Path, options: DataOptions) -> ShardIndex:
    """List the images and labels of one Parquet file."""
    import pyarrow as pa

    try:
        with open_parquet(path) as file:
            return _index(file, path, options)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise damaged_shard(path, "Parquet file", error) from error


def _index(file: Any, path: Path, options: DataOptions) -> ShardIndex:
    schema = file.schema_arrow
    image_column = _image_column(schema, path, options)
    if not image_column:
        return ShardIndex([])
    rows = file.metadata.num_rows
    partitions = {name: value for name, value in _partitions(path).items() if name not in schema.names}
    headers = [name for name in (*schema.names, *partitions) if name != image_column]
    class_names = _class_names(schema)
    label_column = _label_column(headers, class_names, options)
    labels: list[object] = [partitions.get(label_column or "")] * rows
    if label_column in schema.names:
        labels = file.read([label_column], use_threads=False).column(0).to_pylist()
    of_partitions = {name: [value] * rows for name, value in partitions.items() if name != label_column}
    index = ShardIndex(
        entries=_entries(file, path, image_column, labels),
        column=image_column,
        classes=class_names.pop(label_column or "", []),
        class_names=class_names,
        label_column=label_column,
        label_source=f"the column {label_column!r}",
        unused=[repr(name) for name in headers if name != label_column],
        columns=_other_columns(file, image_column, label_column) | of_partitions,
    )
    if not label_column:
        cure = f"Name one of its columns {format_list(index.unused, 10)} with --data-option label_column=NAME."
        problem = f"{path} has no column {options.label_column or 'label'!r}."
        index.label_problem = f"{problem} {cure if index.unused else 'It serves only pre-training.'}"
    return index


def _partitions(path: Path) -> dict[str, str]:
    """Return the columns that the folders around a file give it, as in `split=train/label=cat/`."""
    matches = takewhile(bool, map(PARTITION.fullmatch, reversed(path.parent.parts)))
    values = {match["column"]: unquote(match["value"]) for match in matches if match}
    return {name: "" if value == NULL_PARTITION else value for name, value in values.items()}


def _label_column(headers: list[str], class_names: dict[str, list[str]], options: DataOptions) -> str | None:
    """Return the column that the options name, or else the likeliest. Its rivals are judged once all rows are read."""
    if options.label_column:
        matches = [name for name in headers if normalize_header(name) == normalize_header(options.label_column)]
        return options.label_column if options.label_column in headers else next(iter(matches), None)
    usual = [name for known in COLUMNS["label"] for name in headers if normalize_header(name) == known]
    split_headers = (*COLUMNS["split"], normalize_header(options.split_column or "split"))
    stated = [
        name
        for name, classes in class_names.items()
        if normalize_header(name) not in split_headers and not {each.lower() for each in classes} <= set(SPLIT_NAMES)
    ]
    return next(iter([*usual, *stated, *filter(could_be_labels, headers)]), None)


def _entries(file: Any, path: Path, image_column: str, labels: list[object]) -> list[IndexEntry]:
    entries: list[IndexEntry] = []
    for group in range(file.num_row_groups):
        images = (image.as_py() for piece in image_pieces(file, image_column, group, PIECE_BYTES) for image in piece)
        for row, image in enumerate(images):
            label = as_label(labels[len(entries)])
            entries.append(IndexEntry.of(f"row {len(entries)}", label, block=group, offset=row, content=image or b""))
    if entries and not any(entry.size for entry in entries):
        raise DataError(f"{path} holds the paths of its images, and not their bytes. Write it with them embedded.")
    return entries


def _other_columns(file: Any, image_column: str, label_column: str | None) -> dict[str, list[str]]:
    """Read the columns of text or whole numbers, and the file names that Hugging Face keeps beside the bytes."""
    import pyarrow as pa

    schema = file.schema_arrow
    columns = {}
    for field in schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
        if field.name != label_column and (pa.types.is_integer(kind) or pa.types.is_boolean(kind) or is_text):
            columns[field.name] = file.read([field.name], use_threads=False).column(0)
    image_type = schema.field(image_column).type
    if pa.types.is_struct(image_type) and image_type.get_field_index("path") >= 0:
        columns[FILE_NAME_COLUMN] = file.read([f"{image_column}.path"], use_threads=False).flatten().column(0)
    return {name: list(map(as_cell, cells.to_pylist())) for name, cells in columns.items()}


def _image_column(schema: Any, path: Path, options: DataOptions) -> str | None:
    import pyarrow as pa

    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    found = [field.name for field in schema if holds_bytes(field.type)]
    if not found:
        return None
    if options.image_column in found:
        return options.image_column
    if len(found) == 1 and not options.image_column:
        return found[0]
    raise DataError(
        f"{path} has images in {format_list(map(repr, found))}. "
        f"Choose a column, as with --data-option {format_setting('image_column', found[0])}."
    )


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names of each `ClassLabel` column, as Hugging Face's `datasets` keeps them in the schema."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labelled = {name: each for name, each in features.items() if isinstance(each, dict) and "names" in each}
        return {name: list(map(str, each["names"])) for name, each in labelled.items() if name in schema.names}
    return {}


PARQUET = ShardFormat((".parquet",), scan)
LAYOUT = PARQUET.layout("Parquet: train-*.parquet and validation-*.parquet, as on the hub")
