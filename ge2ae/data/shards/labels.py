"""Turns the labels that shards hold into class indices, and refuses those that are missing or in doubt."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ge2ae.data.labels.label_columns import is_one_to_one, is_rival
from ge2ae.data.labels.label_values import clean_label, is_placeholder, unify_labels
from ge2ae.data.labels.multi_label import multi_label_error
from ge2ae.data.labels.text import read_class_names
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.contents import Contents
from ge2ae.data.shards.index import could_be_labels
from ge2ae.data.shards.reader import Label
from ge2ae.data.splits import index_classes
from ge2ae.data.types import FILE_NAME_COLUMN, Sample, Split
from ge2ae.utils.errors import DataError, format_list, format_setting
from ge2ae.utils.limits import MAX_CLASSES

CLASS_NAME_FILES = ("classes.txt", "classnames.txt")
#: What Hugging Face writes where a label is withheld.
WITHHELD = -1


class Classes(NamedTuple):
    """The names of the classes, the list that gave them, and notes on how the labels were matched to them."""

    names: tuple[str, ...]
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def clear_placeholders(train: Contents, scored: Contents, options: DataOptions) -> None:
    """Set each label that only fills a gap to `None`."""
    trained = _labels(train)
    are_named = any(index.classes for index in train.indexes.values())
    withheld_is_a_class = not are_named and WITHHELD in trained and (options.single_label or trained == {WITHHELD, 1})
    names = {name for index in train.indexes.values() for name in index.classes} | set(map(str, trained))

    def cleared(label: Label, is_scored: bool) -> Label:
        if not isinstance(label, str):
            return None if label == WITHHELD and not withheld_is_a_class else label
        text = clean_label(label, as_written=bool(options.single_label))
        return None if not text or (is_scored and trained and is_placeholder(text, names)) else text

    for part in (train, scored):
        _replace_labels(part.samples, {label: cleared(label, part is scored) for label in _labels(part)}.__getitem__)


def drop_unlabelled(part: Contents, split: str, options: DataOptions) -> list[str]:
    """Refuse images without a label, or leave them out if the options allow it, and return a sentence on those."""
    shards = dict.fromkeys(sample["member"].shard for sample in part.samples) if part.split_column else part.indexes
    for shard in shards:
        if problem := part.indexes[shard].label_problem:
            raise DataError(problem)
    unlabelled = [sample for sample in part.samples if sample["gt_label"] is None]
    if not unlabelled:
        return []
    first = unlabelled[0]
    problem = f"{first['img_path']} has no label in {part.index_of(first).label_source}"
    if len(unlabelled) == len(part.samples):
        raise DataError(f"{problem}, nor has any image of the split {split!r}. Choose a split that has labels.")
    count = f"{len(unlabelled)} of the {len(part.samples)} images of the split {split!r} have no label"
    if not options.allow_incomplete:
        cure = "Label them, or leave them out with --data-option allow_incomplete=true."
        if first["member"].label == WITHHELD and not part.index_of(first).classes:
            cure += f" If {WITHHELD} is a class of its own, add --data-option single_label=true."
        raise DataError(f"{problem}, and {count}. {cure}")
    part.samples[:] = [sample for sample in part.samples if sample["gt_label"] is not None]
    return [f"{count}, and are left out."]


def has_other_label_column(train: Contents, scored: Contents) -> bool:
    """Tell whether the scored shards lack the column of labels, and fell back on one that training passes over."""
    return bool(train.samples and scored.samples) and scored.index_of(scored.samples[0]).label_column in train.columns


def check_label_column(train: Contents, scored: Contents, root: Path, options: DataOptions) -> None:
    """Refuse labels that give an image several classes, and those that another column puts in doubt."""
    for part in (train, scored):
        _check_one_label_each(part, options)
    part = train if train.samples else scored
    if options.label_column or not part.samples:
        return
    index = part.index_of(part.samples[0])
    own = str(index.label_column)
    headers = [name for name in part.columns if name in index.class_names or could_be_labels(name)]
    labels = [sample["gt_label"] for sample in part.samples]
    rivals = [header for header in headers if is_rival(header, part.cells(header), own, labels)]
    is_member = index.column is None and not could_be_labels(own)  # Nothing rivals a tar's `.cls`.
    if rivals and not is_member:
        settings = (format_setting("label_column", name) for name in (own, *rivals))
        raise DataError(
            f"The shards in {root} have several columns of labels. Choose with --data-option and one of: "
            f"{format_list(settings, 10)}."
        )
    for header in (*headers, FILE_NAME_COLUMN):
        if _numbers_classes_otherwise(train, scored, header):
            source = f"the column {header!r}" if header else "the folders in their images' names"
            cure = f"Add --data-option {format_setting('label_column', header)}." if header else "Label them alike."
            raise DataError(
                f"By {source}, the two splits of {root} give one class different labels. {cure} If the labels are "
                f"right as they are, confirm them with --data-option {format_setting('label_column', own)}."
            )


def _check_one_label_each(part: Contents, options: DataOptions) -> None:
    file_names = {} if options.single_label else part.columns.get(FILE_NAME_COLUMN, {})
    copies = Counter(sample["member"].digest for sample in part.samples)
    seen: dict[tuple[str, int], Label] = {}
    for sample in part.samples:
        label = sample["gt_label"]
        if isinstance(label, tuple):
            raise multi_label_error(f"{sample['img_path']} has the labels {list(label)}")
        name = file_names.get(sample["img_path"])
        digest = sample["member"].digest
        if name and copies[digest] > 1 and seen.setdefault((name, digest), label) != label:
            raise multi_label_error(f"The image {name} comes again with another label as {sample['img_path']}")


def _numbers_classes_otherwise(train: Contents, scored: Contents, header: str) -> bool:
    """Tell whether a column has one value for each class in both splits, but not for the same class in both."""

    def pairs(part: Contents) -> set[tuple[Hashable, str]]:
        cells = part.cells(header)
        if header == FILE_NAME_COLUMN:
            cells = [cell.rpartition("/")[0].rpartition("/")[2] for cell in cells]
        return set(zip((_named(sample, part) for sample in part.samples), cells, strict=True))

    second = pairs(scored)
    if not second or not is_one_to_one(second):
        return False
    first = pairs(train)
    is_comparable = 1 < len(first) < len(train.samples) and {cell for _, cell in second} <= {cell for _, cell in first}
    are_alike = {type(label) for label, _ in first} == {type(label) for label, _ in second}
    return is_comparable and are_alike and is_one_to_one(first) and not second <= first


def _named(sample: Sample, part: Contents) -> Label:
    """Return the name of a sample's class if its shard states the names, and else its label."""
    label = sample["gt_label"]
    index = part.index_of(sample)
    if not index.classes or not isinstance(label, int):
        return label
    if label >= len(index.classes):
        raise DataError(
            f"{sample['img_path']} has the label {label}, and its shard names only {len(index.classes)} classes. "
            "Name them all."
        )
    return index.classes[label]


def read_class_files(parts: Sequence[Contents], root: Path) -> list[Path]:
    """Give the shards the names in the list of classes beside them, if those lists differ, and return the lists."""
    indexes = {Path(shard): index for part in parts for shard, index in part.indexes.items() if not index.classes}
    folders = dict.fromkeys(shard.parent for shard in indexes)
    files = {folder: path for folder in folders if (path := _class_file(folder) or _class_file(root))}
    if len(set(files.values())) < 2:
        return []
    names = {folder: read_class_names(path) for folder, path in files.items()}
    if len(set(map(tuple, names.values()))) < 2:
        return []
    for shard, index in indexes.items():
        index.classes = names.get(shard.parent, [])
    return list(dict.fromkeys(files.values()))


def index_labels(
    parts: Sequence[Contents], train: Split, evaluation: Split, root: Path, options: DataOptions
) -> Classes:
    """Make each sample's label a class index."""
    stated = {tuple(index.classes) for part in parts for index in part.indexes.values()} - {()}
    labels = set().union(*map(_labels, parts))
    are_numbers = all(isinstance(label, int) and label >= 0 for label in labels)
    if len(stated) > 1 or not are_numbers:
        # Splits that were written apart may number their classes differently.
        for part in parts:
            for sample in part.samples:
                sample["gt_label"] = str(_named(sample, part))
        spelled = unify_labels([*train.samples, *evaluation.samples], root, options)
        return Classes(index_classes(train, evaluation, root), notes=tuple(spelled))

    path = None if stated or options.classes else _class_file(root)
    names = next(iter(stated), None) or options.classes or (tuple(read_class_names(path)) if path else ())
    notes = []
    if names and not stated and labels == set(range(1, len(names) + 1)):
        notes.append(f"The labels run from 1 to {len(names)}, so 1 is the first class, {names[0]!r}.")
        _replace_labels([*train.samples, *evaluation.samples], lambda label: label - 1)
    return Classes(_index_numbers(names, train, evaluation, root), (path,) if path else (), tuple(notes))


def _index_numbers(names: tuple[str, ...], train: Split, evaluation: Split, root: Path) -> tuple[str, ...]:
    trained = {sample["gt_label"] for sample in train.samples}
    scored = {sample["gt_label"] for sample in evaluation.samples}
    count = max(trained | scored, default=-1) + 1
    are_sparse_ids = count > MAX_CLASSES or (trained and count > 2 * len(trained))
    if not names and are_sparse_ids:
        return tuple(map(str, index_classes(train, evaluation, root)))
    if names and count > len(names):
        raise DataError(f"The shards in {root} use class {count - 1}, and only {len(names)} are named. Name them all.")
    unseen = sorted(scored - trained)
    if trained and unseen and train.is_fitted:
        raise DataError(
            f"The split {evaluation.name!r} of {root} has classes with no training images: {format_list(unseen)}. "
            "See that all training shards are there."
        )
    return names or tuple(map(str, range(count)))


def _class_file(folder: Path) -> Path | None:
    return next((folder / name for name in CLASS_NAME_FILES if (folder / name).is_file()), None)


def _labels(part: Contents) -> set[Label]:
    return {sample["gt_label"] for sample in part.samples}


def _replace_labels(samples: Iterable[Sample], replacement: Callable[[Any], Label]) -> None:
    for sample in samples:
        sample["gt_label"] = replacement(sample["gt_label"])
