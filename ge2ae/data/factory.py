"""Recognises the layout of a folder, reads it, checks its labels, and makes a scored split if it has none."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ge2ae.data.audit import scores_training_split
from ge2ae.data.dataset import Dataset, Layout, all_layouts
from ge2ae.data.empty_images import is_empty, split_for_detector, with_trainable_objects
from ge2ae.data.grouping.metadata import with_metadata_tables
from ge2ae.data.image_source import IMAGE_KEYS
from ge2ae.data.label_kinds import BOXES, CLASSES, INSTANCES, MASKS, MULTI_LABEL, NUMBERS, LabelKind, label_kind
from ge2ae.data.labels.boxes import check_has_masks, without_masks
from ge2ae.data.listing import list_label_files
from ge2ae.data.lost_images import describe_other_files
from ge2ae.data.options import SPLIT_CHOICES, DataOptions, as_given, as_stored, check_data
from ge2ae.data.other_kinds import has_same_cells, is_beyond_classes, task_that_reads
from ge2ae.data.sources.entry import Entry
from ge2ae.data.sources.parse import parse_source
from ge2ae.data.splits import count_unlabelled, is_held_out, partly_scored_caution
from ge2ae.data.splitting import cross_validation_split, drop_duplicate_rows, hold_out_split, hold_out_split_by_image
from ge2ae.data.strata import labels_of, repeat_like_classes
from ge2ae.data.types import Labels, Split
from ge2ae.data.unfitted import has_gallery, options_for_layouts, with_all_images_scored
from ge2ae.utils.errors import DataError, UserError, format_list
from ge2ae.utils.limits import MAX_CLASSES
from ge2ae.utils.plugins import broken_plugins, skip_if_broken
from ge2ae.utils.values import drop_none

#: With more label files than this, an error names their top folders.
MAX_LABEL_FILES_NAMED = 4
#: The kinds that only tables give.
TABLE_KINDS = (MULTI_LABEL, NUMBERS)

Splitter = Callable[[Dataset], Dataset]


def read_dataset(
    labels: Labels,
    root: str | Path,
    options: Mapping[str, object] | None = None,
    folds: int | None = None,
    keep_empty: bool = False,
) -> Dataset:
    """Read a folder in whichever layout it has. A dataset that goes by a name is fetched first.

    Args:
        labels: The kind of label that the task needs, such as "classes".
        root: The folder, `@NAME` or `hf:ORG/NAME[@REVISION]`.
        options: The data options, by name.
        folds: If given, data without a scored split is cross-validated, as with the data option of that name.
        keep_empty: The default of the data option of that name. The dataset has it only if it has such images.
    """
    return _open(label_kind(labels), root, options, partial(_split_by_group, default_folds=folds), keep_empty)


def read_for_scoring(kind: LabelKind, root: str | Path, options: Mapping[str, object]) -> Dataset:
    """Read data for a model that is trained already. Without a scored split all is scored, and one class will do."""
    unfitted = replace(kind, fits_nothing=True, min_classes=0)
    return replace(_open(unfitted, root, options, partial(_split_by_group, default_folds=None)), kind=kind)


def read_without_groups(labels: Labels, root: str | Path, options: Mapping[str, object] | None) -> Dataset:
    """Read the data as it was split for a stored run that has no groups, which must not be scored on another part."""
    return _open(label_kind(labels), root, options, _split_by_image, knows_tables=False)


def read_without_table_kinds(labels: Labels, root: str | Path, options: Mapping[str, object] | None) -> Dataset:
    """Read the images of a stored pre-training run whose `hold_out` took no account of several labels or numbers."""
    return _open(label_kind(labels), root, options, partial(_split_by_group, default_folds=None), knows_tables=False)


def times_held_out(dataset: Dataset) -> int:
    """Count the fifths that its training split has lost. Data with no scored split loses one unasked."""
    if dataset.options.hold_out:
        return dataset.options.hold_out
    return 1 if dataset.eval and is_held_out(dataset.eval) else 0


def _open(
    kind: LabelKind,
    root: str | Path,
    options: Mapping[str, object] | None,
    splitter: Splitter,
    keep_empty: bool = False,
    knows_tables: bool = True,
) -> Dataset:
    """Read a folder, or fetch a named dataset and read it with the options that it brings along."""
    check_data(root, options or {}, kind.name)
    given = drop_none(options or {})
    source = parse_source(root)
    entry = source if isinstance(source, Entry) else None
    fetched = source.fetch(given) if source else None
    folder = fetched.folder if fetched else Path(root).expanduser()
    brought = {name: value for name, value in fetched.options.items() if name not in given} if fetched else {}
    options = brought | given
    keep_empty = keep_empty and "keep_empty" not in options
    with _naming_other_task(kind, folder.absolute(), DataOptions.parse(options)):
        dataset = _read(kind, folder.absolute(), DataOptions.parse(options), splitter, keep_empty, entry, knows_tables)
    if dataset.has_queries and has_gallery(dataset, DataOptions.parse(given).train_split):
        dataset = replace(dataset, has_gallery=True)
    return replace(dataset, source=fetched.source, source_options=brought) if fetched else dataset


@contextmanager
def _naming_other_task(kind: LabelKind, root: Path, options: DataOptions) -> Iterator[None]:
    """Add to a refusal of classes which task reads the data, if it has several labels or measurements."""
    try:
        yield
    except DataError as error:
        is_open = kind.image_label == "class" and MULTI_LABEL.name not in str(error)
        other = next(_beyond_classes(root, options), None) if is_open else None
        if other is None:
            raise
        separator = "\n" if "\n" in str(error) else " "
        raise DataError(f"{error}{separator}{task_that_reads(other)}") from error


def _beyond_classes(root: Path, options: DataOptions) -> Iterator[Dataset]:
    """Yield the folder's unsplit readings as several labels or as numbers, where those say more than classes do."""
    for kind in TABLE_KINDS:
        with suppress(UserError):
            dataset = _read(kind, root, options, lambda dataset: dataset)
            if is_beyond_classes(dataset):
                yield dataset


def _read(
    kind: LabelKind,
    root: Path,
    options: DataOptions,
    splitter: Splitter,
    keep_empty: bool = False,
    entry: Entry | None = None,
    knows_tables: bool = True,
) -> Dataset:
    if not kind.is_labelled and options.hold_out:
        remaining = _without_held_out_images(root, options, splitter, entry, knows_tables)
        if remaining:
            return remaining
    layouts = _layouts_for(kind)
    if not layouts:
        raise DataError(f"No layout reads labels of the kind {kind.name!r}.{broken_plugins()}")
    dataset = _read_any_layout(layouts, root, options_for_layouts(root, options) if kind.fits_nothing else options)
    if dataset is None:
        raise _unknown_layout(layouts, root, options)
    if entry:
        dataset = entry.as_published(dataset, options)
    dataset, options = _with_joins_respelled(dataset, options)
    if kind.has_instance_masks:
        check_has_masks(with_trainable_objects(dataset))
    elif kind.annotates == "objects":
        dataset = without_masks(dataset)
    if keep_empty and any(map(is_empty, dataset.train.samples)):
        options = replace(options, keep_empty=True)
    dataset = replace(dataset, kind=kind, options=options)
    _check_labels(dataset, kind)
    if kind.annotates == "images":
        dataset = _with_unlabelled_images_counted(dataset)
    if dataset.eval:
        dataset = with_metadata_tables(dataset)
    divided = split_for_detector(dataset, splitter) if kind.annotates == "objects" else splitter(dataset)
    return _with_notes(divided, options)


def _with_joins_respelled(dataset: Dataset, options: DataOptions) -> tuple[Dataset, DataOptions]:
    """Name each joined split with `+`, and spell its option as fingerprints hold it. A `+` of its own name stays."""
    for option, field in zip(SPLIT_CHOICES, ("train", "eval"), strict=True):
        wanted = getattr(options, option)
        split = getattr(dataset, field)
        if wanted and (split is None or "," in split.name):
            respelled: dict[str, Any] = {option: as_stored(wanted)}
            options = replace(options, **respelled)
            renamed: dict[str, Any] = {field: split and replace(split, name=as_given(split.name))}
            dataset = replace(dataset, **renamed)
    return dataset, options


def _with_unlabelled_images_counted(dataset: Dataset) -> Dataset:
    """Add a caution if the labels leave out images of the scored split's folder, unless the layout has given one."""
    if dataset.eval is None or dataset.cautions or times_held_out(dataset):
        return dataset
    count = count_unlabelled(dataset.train, dataset.eval, dataset.root, dataset.options)
    return replace(dataset, cautions=(partly_scored_caution(dataset.eval, count),)) if count else dataset


def _layouts_for(kind: LabelKind) -> list[Layout]:
    layouts = all_layouts()
    preferred = [layout for name in (kind.name, *kind.also_reads) for layout in layouts if layout.labels == name]
    fallbacks = [replace(layout, general=True) for layout in layouts if layout.labels in kind.falls_back_on]
    return [*preferred, *fallbacks]


def _read_any_layout(layouts: list[Layout], root: Path, options: DataOptions) -> Dataset | None:
    """Read the folder in the specific layout that fits it, or else in the first general one that does."""
    dataset = _read_specific([layout for layout in layouts if not layout.general], root, options)
    if dataset:
        return dataset
    readings = (_read_as(layout, root, options) for layout in layouts if layout.general)
    return next(filter(None, readings), None)


def _read_specific(layouts: list[Layout], root: Path, options: DataOptions) -> Dataset | None:
    """Try every layout. The label files of two that fit must agree, since neither is the obvious one."""
    readings: list[Dataset] = []
    for layout in layouts:
        try:
            dataset = _read_as(layout, root, options)
        except UserError:
            if not readings:
                raise
            continue  # The files of a second, broken layout are reported as unused.
        if dataset:
            readings.append(dataset)
    if options.labels_from and any(reading.label_files for reading in readings):
        readings = [
            reading
            for reading in readings
            if any(options.allows_labels_from(path, root) for path in reading.label_files)
        ]
    if any(other.splits != readings[0].splits for other in readings[1:]):
        sources = " and in ".join(map(_label_sources, readings))
        raise DataError(f"{root} has different labels in {sources}. Choose with --data-option labels_from=FILE.")
    return readings[0] if readings else None


def _read_as(layout: Layout, root: Path, options: DataOptions) -> Dataset | None:
    with skip_if_broken(layout, "LAYOUT"):
        return layout.read(root, options)
    return None


def _label_sources(dataset: Dataset) -> str:
    """Name the label files as `labels_from` takes them. A file for each image goes by its top folder."""
    names = [os.path.relpath(path, dataset.root) for path in dataset.label_files]
    if len(names) > MAX_LABEL_FILES_NAMED:
        names = list(dict.fromkeys(name.partition("/")[0] for name in names))
    return ",".join(names)


def _unknown_layout(layouts: list[Layout], root: Path, options: DataOptions) -> DataError:
    problem = "is in no layout that this task reads" if any(root.iterdir()) else "is empty"
    if given := [name for name in ("labels_from", "label_column", "split_column") if getattr(options, name)]:
        problem += f" with this {' and '.join(given)}"
    if files := list_label_files(root):
        problem += f", and has no labels for it in {format_list(files)}"
    expected = "".join(f"\n  {layout.looks_like}" for layout in layouts)
    sentences = [f"The data folder {root} {problem}.{broken_plugins()}", *describe_other_files(root)]
    return DataError(f"{' '.join(sentences)} Give a folder that holds:{expected}")


def _without_held_out_images(
    root: Path, options: DataOptions, splitter: Splitter, entry: Entry | None, knows_tables: bool
) -> Dataset | None:
    """Return the images that a task with `hold_out` trains on, so that pre-training sees none that it scores."""
    kinds = dict.fromkeys(label_kind(layout.labels) for layout in all_layouts())
    of_plugins = [kind for kind in kinds if not kind.is_built_in]
    for kind in (*of_plugins, INSTANCES, MASKS, CLASSES, BOXES, *(TABLE_KINDS if knows_tables else ())):
        with suppress(UserError):
            dataset = _read(kind, root, options, splitter, entry=entry)
            train = dataset.train
            if kind is CLASSES and knows_tables and dataset.label_files and not entry:
                train = _training_split_of_table(dataset, splitter)
            options = replace(options, **{name: getattr(dataset.options, name) for name in SPLIT_CHOICES})
            if not train.samples:
                return None
            images = [{key: sample[key] for key in sample.keys() & IMAGE_KEYS} for sample in train.samples]
            note = f"Only the split {train.name!r} is used, without the images that a task holds out."
            return Dataset(root, (), Split(train.name, images), notes=(note,), options=options)
    return None


def _training_split_of_table(classes: Dataset, splitter: Splitter) -> Split:
    """Return the training split of a table's classes, unless they are lists or measurements that seldom repeat."""
    for other in _beyond_classes(classes.root, classes.options):
        if has_same_cells(classes, other) and not repeat_like_classes(labels_of(other.train.samples, other.kind)):
            return splitter(other).train
    return classes.train


def _split_by_group(dataset: Dataset, default_folds: int | None) -> Dataset:
    times = times_held_out(dataset)
    if not times:
        return _without_repeated_scored_rows(dataset)
    if dataset.fits_nothing and not dataset.options.hold_out:
        return with_all_images_scored(dataset)
    folds = dataset.options.folds or default_folds
    if folds and not dataset.options.hold_out:
        options = replace(dataset.options, folds=folds)
        return cross_validation_split(replace(dataset, options=options), folds)
    for _ in range(times):
        dataset = with_trainable_objects(hold_out_split(dataset))
    return dataset


def _split_by_image(dataset: Dataset) -> Dataset:
    if dataset.fits_nothing or dataset.kind in TABLE_KINDS:  # No such run is that old.
        return _split_by_group(dataset, None)
    # Such pre-training runs held out 20% by default only if the dataset had no evaluation split.
    was_held_out = is_held_out(dataset.eval) if dataset.eval else not dataset.options.hold_out
    if was_held_out:
        dataset = with_trainable_objects(hold_out_split_by_image(dataset))
    for _ in range(dataset.options.hold_out or 0):
        dataset = hold_out_split_by_image(dataset)
    return dataset


def _without_repeated_scored_rows(dataset: Dataset) -> Dataset:
    if dataset.eval is None:
        return dataset
    scored = drop_duplicate_rows(dataset.eval)
    repeats = len(dataset.eval.samples) - len(scored.samples)
    if not repeats:
        return dataset
    note = f"{repeats} rows of {scored.name!r} repeat another, and count once."
    return replace(dataset, eval=scored, notes=(*dataset.notes, note))


def _with_notes(dataset: Dataset, options: DataOptions) -> Dataset:
    """Add the notes that hold for any layout, and make the paths in all notes relative."""
    notes = list(dataset.notes)
    if scores_training_split(dataset) and not dataset.fits_nothing:
        notes.append("The training images themselves are scored.")
    if options.folds and not dataset.is_cross_validated:
        notes.append("The data option `folds` has no effect, since there is a scored split.")
    names_flags = dataset.kind.image_label == "classes" and set(dataset.classes) <= set(options.classes or ())
    if options.classes and dataset.classes and options.classes != dataset.classes and not names_flags:
        notes.append("The data option `classes` has no effect, since these files name their classes.")
    return replace(dataset, notes=tuple(note.replace(f"{dataset.root}/", "") for note in notes))


def _check_labels(dataset: Dataset, kind: LabelKind) -> None:
    # Scoring a trained model needs no training images.
    split = dataset.eval if dataset.eval and not times_held_out(dataset) else dataset.train
    if not split.samples:
        problem = f"The split {split.name!r} of {dataset.root} has no usable images. Add some."
        raise DataError(" ".join([problem, *describe_other_files(dataset.root)]))
    count = len(dataset.classes)
    if count < kind.min_classes:
        problem = f"{dataset.root} has only the class {list(dataset.classes)}. It needs at least two."
        raise DataError(" ".join([problem, *dataset.notes, *describe_other_files(dataset.root)]))
    if count > MAX_CLASSES:
        raise DataError(f"{dataset.root} has {count} classes, and the limit is {MAX_CLASSES}. Check its labels.")
    if kind.image_label == "class":
        _check_image_labels(dataset, split)


def _check_image_labels(dataset: Dataset, split: Split) -> None:
    count = len(dataset.classes)
    if not all(0 <= sample["gt_label"] < count for sample in (*dataset.train.samples, *split.samples)):
        raise DataError(f"{dataset.root} has a label that is none of its {count} classes. Fetch its labels again.")
    holds_out = dataset.options.hold_out if dataset.fits_nothing else times_held_out(dataset)
    if holds_out and len({sample["gt_label"] for sample in split.samples}) == len(split.samples):
        raise DataError(
            f"No class of {dataset.root} has two images, so none can be held out. Add some, or a test split."
        )
