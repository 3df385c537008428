"""From shards of any format to a data set."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample, Split
from ge2ae.data.listing import text_lines
from ge2ae.data.members import Member
from ge2ae.data.multi_label import check_single_labels, multi_label_error
from ge2ae.data.options import DataOptions
from ge2ae.data.shard_index import Scan, ShardIndex, index_of
from ge2ae.data.shard_names import find_shards, missing_shards, shards_by_split
from ge2ae.data.shard_order import SHUFFLED_AT_ONCE
from ge2ae.data.splits import EVAL_NAMES, TRAIN_NAMES, choose_split, number_classes, read_splits
from ge2ae.utils.console import tracked
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import UserError, some_of
from ge2ae.utils.limits import MOST_CLASSES

NAMES_FILES = ("classes.txt", "classnames.txt")
#: Each holds a row group in memory.
MOST_THREADS = 8


@dataclass(frozen=True)
class ShardFormat:
    endings: tuple[str, ...]
    scan: Scan

    def layout(self, looks_like: str) -> Layout:
        return Layout("classes", looks_like, self.read, training_images=self.training_images)

    def read(self, root: Path, options: DataOptions) -> Dataset | None:
        if not (splits := self._splits(root, options)):
            return None
        reader = _Reader(self.scan, options)
        train, evaluation = read_splits(splits, options, reader.samples)
        is_withheld = all(sample["gt_label"] is None for sample in evaluation.samples)
        if is_withheld and evaluation.name in splits and train.samples and not options.eval_split:
            note = f"The split {evaluation.name!r} has no labels, and is not used."
            splits.pop(evaluation.name)
            (reader := _Reader(self.scan, options)).notes.append(note)
            train, evaluation = read_splits(splits, options, reader.samples)
        classes = reader.number_labels(train, evaluation, root)
        notes = dict.fromkeys([*reader.notes, *reader.label_notes(), *_order_notes(train)])
        return Dataset(root, classes, train, evaluation, notes=tuple(notes), label_files=tuple(reader.files))

    def training_images(self, root: Path, options: DataOptions) -> Dataset | None:
        if not (splits := self._splits(root, options)):
            return None
        name = choose_split(splits, "train_split", options.train_split, TRAIN_NAMES)
        if name is None and len(others := [each for each in splits if each not in EVAL_NAMES] or [*splits]) > 1:
            raise UserError(f"The splits are {some_of(splits)}. Name one with --data-option train_split=NAME.")
        reader, name = _Reader(self.scan, options), name or others[0]
        samples = reader.samples(splits[name])
        for sample in samples:
            del sample["gt_label"]
        return Dataset(root, (), Split(name, samples), notes=tuple(reader.notes), label_files=tuple(reader.files))

    def _splits(self, root: Path, options: DataOptions) -> dict[str, list[Path]]:
        """Tables of predictions and archives of other things hold no image, and are no shards."""
        shards = find_shards(root, self.endings, options)
        has_images = any(index_of(path, self.scan, options).entries for path in shards)
        return shards_by_split(shards, root, options) if has_images else {}


class _Reader:
    def __init__(self, scan: Scan, options: DataOptions) -> None:
        self.scan, self.options, self.notes, self.files = scan, options, list[str](), list[Path]()
        #: Without their entries.
        self.indexes: dict[str, ShardIndex] = {}

    def samples(self, shards: list[Path]) -> list[Sample]:
        samples = []
        self.notes += missing_shards(shards)
        with ThreadPoolExecutor(min(usable_cores(), MOST_THREADS)) as pool:
            indexes = pool.map(partial(index_of, scan=self.scan, options=self.options), shards)
            for index, path in zip(tracked(indexes, "shards read", len(shards)), shards, strict=True):
                shard, entries, index.entries = str(path), index.entries, []
                for each in entries:
                    member = Member(shard, index.column, *each.location)
                    samples.append({"img_path": f"{shard}/{each.name}", "member": member, "gt_label": each.label})
                if entries:
                    self.files.append(path)
                    self.indexes[shard] = index
        return samples

    def label_notes(self) -> list[str]:
        sources = some_of(dict.fromkeys(index.label_source for index in self.indexes.values()))
        unused = some_of(dict.fromkeys(name for index in self.indexes.values() for name in index.unused), 10)
        rest = f" Not used: {unused}." if unused else ""
        return [f"The shards' labels are those of {sources} (set by --data-option label_column=NAME).{rest}"]

    def number_labels(self, train: Split, evaluation: Split, root: Path) -> tuple[str, ...]:
        samples = [*train.samples, *evaluation.samples]
        for sample in samples:
            self._check(sample, self.indexes[sample["member"].shard])
        stated = {tuple(index.classes) for index in self.indexes.values()}
        learnt, scored = ({sample["gt_label"] for sample in split.samples} for split in (train, evaluation))
        if len(stated) > 1 or not all(isinstance(label, int) for label in learnt | scored):
            for sample in samples:  # Splits that were written apart may number their classes differently.
                own = self.indexes[sample["member"].shard].classes
                sample["gt_label"] = own[sample["gt_label"]] if own else str(sample["gt_label"])
            check_single_labels({sample["gt_label"] for sample in samples}, root, self.options)
            return number_classes(train, evaluation, root)
        names, count = stated.pop() or self._names(root), max(learnt | scored) + 1
        if not names and (count > MOST_CLASSES or (learnt and count > 2 * len(learnt))):  # They are ids.
            return tuple(map(str, number_classes(train, evaluation, root)))
        if names and count > len(names):
            raise UserError(f"The shards in {root} use class {count - 1}, and only {len(names)} are named.")
        if learnt and (unseen := sorted(scored - learnt)):
            raise UserError(
                f"The split {evaluation.name!r} of {root} has classes with no training images: {some_of(unseen)}. "
                f"See that all training shards are there. {' '.join(self.notes)}".strip()
            )
        return names or tuple(map(str, range(count)))

    def _check(self, sample: Sample, index: ShardIndex) -> None:
        label, image = sample["gt_label"], sample["img_path"]
        if index.label_problem:
            raise UserError(index.label_problem)
        if isinstance(label, tuple):
            raise multi_label_error(f"{image} has the labels {list(label)}")
        if label is None or (index.classes and label not in range(len(index.classes))):
            raise UserError(f"{image} has no label in {index.label_source}. Label it, or name another split.")

    def _names(self, root: Path) -> tuple[str, ...]:
        path = next((root / name for name in NAMES_FILES if (root / name).is_file()), None)
        if self.options.classes or path is None:
            return self.options.classes or ()
        self.files.append(path)
        return tuple(filter(None, text_lines(path)))


def _order_notes(train: Split) -> list[str]:
    labels = [sample["gt_label"] for sample in train.samples]
    by_chance = sum(count**2 for count in Counter(labels).values()) / max(len(labels), 1)
    if len(labels) <= SHUFFLED_AT_ONCE or sum(a == b for a, b in pairwise(labels)) < (len(labels) + by_chance) / 2:
        return []
    return [
        "The training shards are sorted by class, so a batch holds fewer classes than it would from folders. "
        "That matters only to tasks that train. To avoid it, write the shards in a shuffled order."
    ]
