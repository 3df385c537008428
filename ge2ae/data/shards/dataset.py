"""Makes a dataset from shards of any format."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample, Split
from ge2ae.data.grouping.rules import may_name_items, normalize_header
from ge2ae.data.labels.multi_label import check_single_labels, multi_label_error
from ge2ae.data.labels.tabular import COLUMNS
from ge2ae.data.labels.text import read_lines
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.index import Scan, ShardIndex, find_shards, load_shard_index, missing_shards, shards_by_split
from ge2ae.data.shards.reader import ShardRecord
from ge2ae.data.splits import EVAL_NAMES, TRAIN_NAMES, choose_split, has_splits, index_classes, read_splits
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.limits import MAX_CLASSES
from ge2ae.utils.logging import track_progress

CLASS_NAME_FILES = ("classes.txt", "classnames.txt")
#: Each thread holds a row group in memory.
MAX_THREADS = 8

#: A function that lists the samples of each split, by the split's name.
LazySplits = dict[str, Callable[[], list[Sample]]]


@dataclass(frozen=True)
class ShardFormat:
    """A file format for shards, from which a layout is made.

    Attributes:
        endings: How the names of its files end.
        scan: Lists the images and labels of one shard.
    """

    endings: tuple[str, ...]
    scan: Scan

    def layout(self, looks_like: str) -> Layout:
        """Return the layout that reads a folder of such shards."""
        return Layout("classes", looks_like, self.read, training_images=self.training_images)

    def read(self, root: Path, options: DataOptions) -> Dataset | None:
        """Read the shards in `root` with their class labels, or return `None` if there are none."""
        reader = _ShardSplitReader(self.scan, options)
        splits = self._find_splits(root, reader)
        if not splits:
            return None
        train, evaluation = read_splits(splits, options, lambda read: read())
        is_withheld = all(sample["gt_label"] is None for sample in evaluation.samples)
        if is_withheld and evaluation.name in splits and train.samples and not options.eval_split:
            reader = _ShardSplitReader(self.scan, options)
            reader.notes.append(f"The split {evaluation.name!r} has no labels, and is not used.")
            splits = self._find_splits(root, reader)
            del splits[evaluation.name]
            train, evaluation = read_splits(splits, options, lambda read: read())
        classes = reader.index_labels(train, evaluation, root)
        notes = dict.fromkeys([*reader.notes, reader.label_note()])
        return Dataset(
            root=root,
            classes=classes,
            train=train,
            eval=evaluation,
            notes=tuple(notes),
            label_files=tuple(reader.files),
            columns=dict(reader.columns),
            cautions=tuple(f"the data is incomplete. {note}" for note in reader.missing),
        )

    def training_images(self, root: Path, options: DataOptions) -> Dataset | None:
        """Read the images of the training split alone, whether or not they have labels."""
        reader = _ShardSplitReader(self.scan, options)
        splits = self._find_splits(root, reader)
        if not splits:
            return None
        name = choose_split(splits, "train_split", options.train_split, TRAIN_NAMES)
        if name is None:
            candidates = [split for split in splits if split not in EVAL_NAMES] or list(splits)
            if len(candidates) > 1:
                raise DataError(f"The splits are {format_list(splits)}. Name one with --data-option train_split=NAME.")
            name = candidates[0]
        samples = splits[name]()
        for sample in samples:
            del sample["gt_label"]
        return Dataset(root, (), Split(name, samples), notes=tuple(reader.notes), label_files=tuple(reader.files))

    def _find_splits(self, root: Path, reader: "_ShardSplitReader") -> LazySplits:
        """Find the splits, by the shards' names or else by a column."""
        shards = find_shards(root, self.endings, reader.options)
        if not any(load_shard_index(path, self.scan, reader.options).entries for path in shards):
            return {}  # Tables of predictions and archives of other things are no shards.
        by_name = shards_by_split(shards, root, reader.options)
        if len(by_name) > 1:
            return {name: partial(reader.samples, paths) for name, paths in by_name.items()}
        ((name, paths),) = by_name.items()
        samples = reader.samples(paths)
        splits = reader.by_split_column(samples) or {name: samples}
        return {name: part.copy for name, part in splits.items()}


class _ShardSplitReader:
    """Lists the samples of shards, and gathers what the dataset needs to know of those that it has read."""

    def __init__(self, scan: Scan, options: DataOptions) -> None:
        self.scan = scan
        self.options = options
        self.notes: list[str] = []
        self.files: list[Path] = []
        #: By the shard's path, and emptied of their entries and columns.
        self.indexes: dict[str, ShardIndex] = {}
        #: The notes on shards that should be there and are not.
        self.missing: list[str] = []
        self.columns: dict[str, dict[str, str]] = defaultdict(dict)
        self.split_column: str | None = None

    def samples(self, shards: list[Path]) -> list[Sample]:
        """List the samples of one split, with their labels as the shards have them."""
        missing = missing_shards(shards)
        self.missing += missing
        self.notes += missing
        samples = []
        with ThreadPoolExecutor(min(usable_cores(), MAX_THREADS)) as pool:
            indexes = pool.map(partial(load_shard_index, scan=self.scan, options=self.options), shards)
            for index, path in zip(track_progress(indexes, "shards read", len(shards)), shards, strict=True):
                samples += self._take_samples(index, path)
        return samples

    def _take_samples(self, index: ShardIndex, path: Path) -> list[Sample]:
        """Turn an index's entries into samples, and free their memory."""
        shard = str(path)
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
            self.columns[header].update((sample["img_path"], cell) for sample, cell in pairs if cell)
        index.entries = []
        index.columns = {}
        if samples or index.label_source:  # Labels without an image that is read are a problem to report.
            self.files.append(path)
            self.indexes[shard] = index
        return samples

    def by_split_column(self, samples: list[Sample]) -> dict[str, list[Sample]]:
        """Sort the samples by a column that names their splits, if there is one."""
        wanted = self.options.split_column
        names = [normalize_header(wanted)] if wanted else COLUMNS["split"]
        header = next((column for column in self.columns if normalize_header(column) in names), None)
        if wanted and header is None:
            raise DataError(f"The shards have no column {wanted!r}. Set split_column to one that they have.")
        if header is None:
            return {}
        splits = defaultdict(list)
        for sample in samples:
            splits[self.columns[header].get(sample["img_path"], "").lower()].append(sample)
        if not (wanted or has_splits(splits, self.options)):
            return {}
        self.notes.append(f"The splits are those of the column {header!r} (set by --data-option split_column=NAME).")
        del self.columns[header]
        self.split_column = header
        return dict(splits)

    def label_note(self) -> str:
        """Say where the labels came from, and what else the shards hold."""
        sources = format_list(dict.fromkeys(index.label_source for index in self.indexes.values()))
        note = f"The shards' labels are those of {sources} (set by --data-option label_column=NAME)."
        used = {repr(header) for header in self.columns if may_name_items(header, self.options.group_by)}
        if self.split_column is not None:
            used.add(repr(self.split_column))
        others = dict.fromkeys(name for index in self.indexes.values() for name in index.unused)
        unused = format_list((name for name in others if name not in used), 10)
        return f"{note} Not used: {unused}." if unused else note

    def index_labels(self, train: Split, evaluation: Split, root: Path) -> tuple[str, ...]:
        """Make each sample's label a class index, and return the names of the classes."""
        for index in self.indexes.values():
            if index.label_problem:
                raise DataError(index.label_problem)
        samples = [*train.samples, *evaluation.samples]
        for sample in samples:
            self._check_label(sample)
        stated = {tuple(index.classes) for index in self.indexes.values()}
        trained = {sample["gt_label"] for sample in train.samples}
        scored = {sample["gt_label"] for sample in evaluation.samples}
        if len(stated) > 1 or not all(isinstance(label, int) for label in trained | scored):
            for sample in samples:  # Splits that were written apart may number their classes differently.
                classes = self._index_of(sample).classes
                sample["gt_label"] = classes[sample["gt_label"]] if classes else str(sample["gt_label"])
            check_single_labels({sample["gt_label"] for sample in samples}, root, self.options)
            return index_classes(train, evaluation, root)

        names = stated.pop() or self._class_names(root)
        count = max(trained | scored) + 1
        are_sparse_ids = count > MAX_CLASSES or (trained and count > 2 * len(trained))
        if not names and are_sparse_ids:
            return tuple(map(str, index_classes(train, evaluation, root)))
        if names and count > len(names):
            raise DataError(f"The shards in {root} use class {count - 1}, and only {len(names)} are named.")
        unseen = sorted(scored - trained)
        if trained and unseen:
            raise DataError(
                f"The split {evaluation.name!r} of {root} has classes with no training images: {format_list(unseen)}. "
                f"See that all training shards are there. {' '.join(self.notes)}".strip()
            )
        return names or tuple(map(str, range(count)))

    def _index_of(self, sample: Sample) -> ShardIndex:
        return self.indexes[sample["member"].shard]

    def _check_label(self, sample: Sample) -> None:
        index = self._index_of(sample)
        label = sample["gt_label"]
        if isinstance(label, tuple):
            raise multi_label_error(f"{sample['img_path']} has the labels {list(label)}")
        if label is None or (index.classes and label not in range(len(index.classes))):
            raise DataError(
                f"{sample['img_path']} has no label in {index.label_source}. Label it, or name another split."
            )

    def _class_names(self, root: Path) -> tuple[str, ...]:
        if self.options.classes:
            return self.options.classes
        path = next((root / name for name in CLASS_NAME_FILES if (root / name).is_file()), None)
        if path is None:
            return ()
        self.files.append(path)
        return tuple(filter(None, read_lines(path)))
