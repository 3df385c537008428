"""Recognises the layout of a folder, and reads it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from ge2ae.data.dataset import Dataset, Labels, Layout
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import hold_out
from ge2ae.discovery import collect
from ge2ae.errors import UserError
from ge2ae.limits import MOST_CLASSES

_in_use: WeakValueDictionary[tuple[Labels, Path, DataOptions], Dataset] = WeakValueDictionary()


def read_dataset(labels: Labels, root: str | Path, options: Mapping[str, object] | None = None) -> Dataset:
    key = (labels, Path(root).expanduser().absolute(), DataOptions.parse(options or {}))
    dataset = _in_use[key] = _read(*key)
    return dataset


def dataset_in_use(labels: Labels, root: str | Path, options: Mapping[str, object] | None = None) -> Dataset:
    """What `read_dataset` gave, while a run still holds it, so that the run's loaders list no file again."""
    key = (labels, Path(root).expanduser().absolute(), DataOptions.parse(options or {}))
    return _in_use.get(key) or _read(*key)


def _read(labels: Labels, root: Path, options: DataOptions) -> Dataset:
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise UserError(f"The data folder {root} {problem}. Give the folder that holds the data set.")
    layouts: list[Layout] = [layout for layout in collect("ge2ae.data.layouts", "LAYOUT") if layout.labels == labels]
    for layout in sorted(layouts, key=lambda layout: layout.general):
        if (dataset := layout.read(root, options)) is not None:
            return _with_cautions(_checked(held_out(dataset) if options.hold_out else dataset, labels), options)
    problem = "is in no layout that this task reads" if any(root.iterdir()) else "is empty"
    expected = "".join(f"\n  {layout.looks_like}" for layout in layouts)
    raise UserError(f"The data folder {root} {problem}. Give a folder that holds:{expected}")


def held_out(dataset: Dataset) -> Dataset:
    """Its training split alone, with a part held out to score on."""
    train, evaluation = hold_out(dataset.train)
    return replace(dataset, train=train, eval=evaluation if dataset.eval else None)


def _with_cautions(dataset: Dataset, options: DataOptions) -> Dataset:
    notes = list(dataset.notes)
    if dataset.eval and dataset.train.samples and dataset.eval.name == dataset.train.name:
        notes.append("The training images themselves are scored.")
    if options.classes and dataset.classes and options.classes != dataset.classes:
        notes.append("The data option `classes` has no effect, since these files name their classes.")
    return replace(dataset, notes=tuple(notes))


def _checked(dataset: Dataset, labels: Labels) -> Dataset:
    split = dataset.eval or dataset.train  # Scoring a trained model needs no training images.
    if not split.samples:
        raise UserError(f"The split {split.name!r} of {dataset.root} has no usable images. Add some.")
    if labels in ("classes", "masks") and len(dataset.classes) < 2:
        problem = f"{dataset.root} has only the class {list(dataset.classes)}. It needs at least two."
        raise UserError(" ".join([problem, *dataset.notes]))
    if (count := len(dataset.classes)) > MOST_CLASSES:
        raise UserError(f"{dataset.root} has {count} classes, and the limit is {MOST_CLASSES}. Check its labels.")
    if labels == "classes" and not all(
        0 <= sample["gt_label"] < count for sample in (*dataset.train.samples, *split.samples)
    ):
        raise UserError(f"{dataset.root} has a label that is none of its {count} classes. Fetch its labels again.")
    return dataset
