"""Lists the samples of some shards, and divides them by a column that names their splits."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from ge2ae.data.grouping.rules import normalize_header
from ge2ae.data.labels.tabular import COLUMNS
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.index import DamagedShard, Scan, ShardIndex, load_shard_index
from ge2ae.data.shards.reader import ShardRecord
from ge2ae.data.splits import SPLIT_NAMES, has_splits, normalize_split_name, split_in_cell
from ge2ae.data.types import FILE_NAME_COLUMN, Sample
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.logging import track_progress
from ge2ae.utils.threads import ThreadPool

#: Each thread holds a piece of a row group in memory.
MAX_THREADS = 8


@dataclass
class Contents:
    """What the shards of one split hold.

    Attributes:
        shards: The files.
        samples: The images, with their labels as the shards have them.
        indexes: By the path of each shard that has images, and emptied of their entries and columns.
        columns: The cells of the other columns: by header, and then by the image's path.
        image_count: The number of images in the shards, which is more than `samples` has if a column chose those.
        damaged: The shards that cannot be read, and that `allow_incomplete` has left out.
        split_column: The column that chose these samples from among those of the shards.
    """

    shards: list[Path]
    samples: list[Sample] = field(default_factory=list)
    indexes: dict[str, ShardIndex] = field(default_factory=dict)
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    image_count: int = 0
    damaged: list[Path] = field(default_factory=list)
    split_column: str | None = None

    def index_of(self, sample: Sample) -> ShardIndex:
        return self.indexes[sample["member"].shard]

    def cells(self, header: str) -> list[str]:
        """Return each sample's cell in a column, with the name in place of a `ClassLabel`'s number."""
        column = self.columns.get(header, {})
        cells = []
        for sample in self.samples:
            cell = column.get(sample["img_path"], "")
            names = self.index_of(sample).class_names.get(header, [])
            cells.append(names[int(cell)] if cell.isdecimal() and int(cell) < len(names) else cell)
        return cells

    def copy(self) -> "Contents":
        """Return it with samples of its own, whose labels may be changed."""
        return replace(self, samples=[dict(sample) for sample in self.samples])


def read_contents(shards: list[Path], scan: Scan, options: DataOptions, class_names: dict[str, list[str]]) -> Contents:
    """List what some shards hold. `class_names`, by column, serve where a shard does not state its own."""

    def load(path: Path) -> ShardIndex | None:
        try:
            return load_shard_index(path, scan, options)
        except DamagedShard:
            if not options.allow_incomplete:
                raise
            return None

    contents = Contents(shards)
    with ThreadPool(min(usable_cores(), MAX_THREADS)) as pool:
        for index, path in zip(track_progress(pool.map(load, shards), "shards read", len(shards)), shards, strict=True):
            if index is None:
                contents.damaged.append(path)
            elif index.entries or index.label_source:  # Labels without an image that is read are a problem to report.
                index.classes = index.classes or class_names.get(index.label_column or "", [])
                index.class_names = {
                    name: class_names[name] for name in index.columns if name in class_names
                } | index.class_names
                _add_shard(contents, index, str(path))
    return contents


def _add_shard(contents: Contents, index: ShardIndex, shard: str) -> None:
    """Turn an index's entries into samples, and free their memory."""
    starts = accumulate((entry.size for entry in index.entries), initial=0)
    samples: list[Sample] = [
        {
            "img_path": f"{shard}/{entry.name}",
            "member": ShardRecord(shard, index.column, *entry.location, start, entry.label),
            "gt_label": entry.label,
        }
        for entry, start in zip(index.entries, starts, strict=False)
    ]
    for header, cells in index.columns.items():
        pairs = zip(samples, cells, strict=True)
        contents.columns.setdefault(header, {}).update((sample["img_path"], cell) for sample, cell in pairs if cell)
    index.entries = []
    index.columns = {}
    contents.samples += samples
    contents.image_count += len(samples)
    contents.indexes[shard] = index


def by_split_column(contents: Contents, options: DataOptions) -> dict[str, Contents]:
    """Divide the samples by a column that names their splits, or return nothing if there is none."""
    header = _split_column(contents, options)
    if header is None:
        return {}
    splits = defaultdict(list)
    for sample, cell in zip(contents.samples, contents.cells(header), strict=True):
        if not cell.strip():
            raise DataError(f"{sample['img_path']} has no split in the column {header!r}. Give each row its split.")
        splits[split_in_cell(cell)].append(sample)
    columns = {name: cells for name, cells in contents.columns.items() if name != header}
    return {
        name: replace(contents, samples=part, columns=columns, split_column=header) for name, part in splits.items()
    }


def _split_column(contents: Contents, options: DataOptions) -> str | None:
    """Return the column that the options name, or one with the header of splits, or one that holds only their names."""
    headers = [header for header in contents.columns if header != FILE_NAME_COLUMN]
    if options.split_column:
        wanted = [header for header in headers if normalize_header(header) == normalize_header(options.split_column)]
        if not wanted:
            raise DataError(
                f"The shards have no column {options.split_column!r}. Leave out split_column, or set it to one of "
                f"their columns of text or whole numbers: {format_list(headers, 10) or 'they have none'}."
            )
        return wanted[0]

    def values(header: str) -> set[str]:
        names = next(iter(contents.indexes.values())).class_names
        cells = contents.cells(header) if header in names else contents.columns[header].values()
        return {cell.strip().lower() for cell in set(cells)} - {""}

    for name in COLUMNS["split"]:
        for header in headers:
            if normalize_header(header) == name:
                found = values(header)
                # A `set` or a `subset` with other values may be a domain.
                if has_splits(found, options) or (name == "split" and len(found) > 1):
                    return header
    for header in headers:
        found = values(header)
        if len(found) > 1 and all(normalize_split_name(value) in SPLIT_NAMES for value in found):
            return header
    return None
