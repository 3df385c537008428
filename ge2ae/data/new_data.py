"""Reads data on which a trained model is to be scored: with that run's data options, as far as they fit it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ge2ae.data.audit import unused_files
from ge2ae.data.class_matching import ClassChoices, unknown_classes, with_classes
from ge2ae.data.dataset import Dataset
from ge2ae.data.decoding import DECODING_OPTIONS
from ge2ae.data.factory import read_for_scoring
from ge2ae.data.label_kinds import MATCHES, LabelKind
from ge2ae.data.labels.masks import IGNORED, ignored_label
from ge2ae.data.mask_numbers import NO_DATA
from ge2ae.data.options import LISTED_SPLITS, SPLIT_CHOICES, DataOptions, format_value
from ge2ae.data.splits import SPLIT_NAMES, normalize_split_name
from ge2ae.data.types import Sample, Split
from ge2ae.utils.errors import UserError, format_setting
from ge2ae.utils.values import drop_none

#: A run's options that say how its own data was divided and scored, and so nothing of other data.
OF_ONE_DATASET = ("hold_out", "folds", "keep_empty", "max_duplicates", "allow_incomplete", "eval_classes", "config")
#: Those that give names to numbers. Data that names its own classes does without them.
NAMING = ("classes", "ignore_index")
#: Those that name a split, a file or a column, which other data may lack. Each set is kept or dropped whole.
LOCATING = (
    (*SPLIT_CHOICES, "split_column"),
    ("labels_from", "colour_table", "image_column"),
    ("label_column",),
    ("group_by",),
)
#: The name of the scored split where all images are scored.
WHOLE = "all"
#: Gives each value of the masks a class of its own, which has that number for its name.
BY_VALUE = {"ignore_index": "none", "mask_values": "stored"}


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What a trained model expects of its data.

    Attributes:
        kind: The kind of label.
        classes: The model's classes.
        options: The data options of its run.
        decoding: The data options that decode any image as that run did.
        mask_classes: The class of each value in its run's masks, if those held numbers.
        has_gallery: Whether it keeps a gallery, in which it searches for images that come without one.
    """

    kind: LabelKind
    classes: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)
    decoding: Mapping[str, Any] = field(default_factory=dict)
    mask_classes: Mapping[int, int] = field(default_factory=dict)
    has_gallery: bool = False


@dataclass(frozen=True)
class NewData:
    """A dataset with the options that it was read with, and `Audit.unused` of its folder."""

    dataset: Dataset
    options: dict[str, Any]
    unused: dict[str, int]


def read_new_data(expected: Expected, root: str, given: Mapping[str, Any], choices: ClassChoices) -> NewData:
    """Read the scored split of `root`, or else all of its images, with the model's labels.

    Args:
        expected: What the model expects.
        root: A folder, `@NAME` or `hf:ORG/NAME[@REVISION]`.
        given: The user's data options, which win over the run's.
        choices: What the user has said of classes that the model does not know.
    """
    of_run = drop_none({**expected.options, **expected.decoding})
    inherited = {name: of_run[name] for name in of_run if name not in (*OF_ONE_DATASET, LISTED_SPLITS, *given)}
    data = _read_with_names(expected, root, inherited, given, choices)
    if data.dataset.has_gallery:
        return data
    dataset = without_training(data.dataset)
    if expected.has_gallery:
        dataset = replace(dataset, kind=MATCHES, notes=(*dataset.notes, "Each image queries the run's gallery."))
    elif expected.kind.fits_nothing:  # Its images are compared with each other, so any classes will do.
        return replace(data, dataset=dataset)
    return replace(data, dataset=with_classes(dataset, expected.classes, choices))


def without_training(dataset: Dataset) -> Dataset:
    """Return the scored images alone, with their groups."""
    assert dataset.eval is not None
    name = WHOLE if dataset.whole and not dataset.eval.derived_by else dataset.eval.name
    scored = Split(name, dataset.eval.samples, dataset.groups_of(dataset.eval))
    return replace(dataset, train=Split("train", []), eval=scored, whole=None, has_gallery=False)


def _read_with_names(
    expected: Expected, root: str, inherited: dict[str, Any], given: Mapping[str, Any], choices: ClassChoices
) -> NewData:
    """Read the data under its own names for its classes. Bare numbers mean what they did in the run."""
    has_values = bool(expected.mask_classes) and "classes" not in given
    unnamed = {name: value for name, value in inherited.items() if name not in NAMING}
    if not has_values and (unnamed == inherited or "classes" in given):
        return _read_leniently(expected.kind, root, unnamed, given)

    named = None
    with suppress(UserError):
        data = _read_leniently(expected.kind, root, unnamed, given)
        named = None if _is_numbered(data.dataset) else data
    if named and not unknown_classes(named.dataset, expected.classes, choices):
        return named
    if not has_values:
        return _read_leniently(expected.kind, root, unnamed if named else inherited, given)
    data = _read_leniently(expected.kind, root, unnamed, {**BY_VALUE, **given})
    if not _is_numbered(data.dataset):
        return named or data
    return replace(data, dataset=_named_as_in_run(data.dataset, expected))


def _is_numbered(dataset: Dataset) -> bool:
    is_by_colour = any("in_colour" in sample for sample in dataset.samples[:1])
    return not is_by_colour and all(name.isdecimal() for name in dataset.classes)


def _named_as_in_run(dataset: Dataset, expected: Expected) -> Dataset:
    """Give each value of the masks the class that it had in the run. Any other keeps its number for a name."""
    classes = list(expected.classes)
    known = {NO_DATA: len(classes), IGNORED: max(IGNORED, len(classes)), **expected.mask_classes}
    values = [value for value, label in dataset.mask_classes.items() if label < len(dataset.classes)]
    scored = [value for value in values if known.get(value, 0) < len(classes)]
    name_of = {value: classes[known[value]] if value in known else f"value {value}" for value in scored}
    label_of = {name: label for label, name in enumerate(dict.fromkeys([*classes, *name_of.values()]))}
    ignored = ignored_label(len(label_of))
    mask_classes = {value: label_of[name_of[value]] if value in name_of else ignored for value in dataset.mask_classes}
    notes = [note for note in dataset.notes if not note.startswith("Mask values: ")]
    notes.append("The masks name no classes, so each of their values means what it did in the run.")
    return replace(dataset, classes=tuple(label_of), mask_classes=mask_classes, notes=tuple(notes))


def _read_leniently(kind: LabelKind, root: str, inherited: dict[str, Any], given: Mapping[str, Any]) -> NewData:
    """Read with as many of the run's options as fit. A split's folder may have its labels in a folder above it."""
    errors = []
    for kept in _subsets(inherited, kind):
        try:
            return _with_notes(_read(kind, root, {**kept, **given}), kept, inherited)
        except UserError as error:
            errors.append(error)
    if "eval_split" not in given:
        for kept in _subsets(inherited, kind):
            for data in _readings_as_split(kind, Path(root).expanduser().absolute(), {**kept, **given}):
                return _with_notes(data, kept, inherited)
    raise errors[-1]


def _subsets(inherited: dict[str, Any], kind: LabelKind) -> Iterator[dict[str, Any]]:
    """Yield the options, and then fewer and fewer. Numbers in another column would pass for the run's own."""
    needed = [("label_column",)] if kind.image_label == "number" else []
    optional = [names for names in LOCATING if inherited.keys() & names and names not in needed]
    for count in range(len(optional) + 1):
        for dropped in combinations(optional, count):
            yield {name: value for name, value in inherited.items() if not any(name in names for names in dropped)}


def _read(kind: LabelKind, root: str | Path, options: dict[str, Any]) -> NewData:
    dataset = read_for_scoring(kind, root, options)
    assert dataset.eval is not None
    dataset.groups_of(dataset.eval)  # `group_by` is checked only now.
    return NewData(dataset, options, unused_files(dataset))


def _readings_as_split(kind: LabelKind, folder: Path, options: dict[str, Any]) -> Iterator[NewData]:
    """Yield the readings of a folder as one split of a dataset: of the one around it, or for a plug-in, of any."""
    name = normalize_split_name(folder.name)
    for parent in folder.parents[: 1 + (folder.parent.name == "images")] if name in SPLIT_NAMES else ():
        with suppress(UserError):
            data = _read(kind, parent, {**options, "eval_split": folder.name})
            dataset = without_training(data.dataset)
            if all(sample["img_path"].startswith(f"{folder}/") for sample in dataset.samples):
                yield NewData(dataset, data.options, {})
    if not kind.is_built_in and folder.is_dir():
        with suppress(UserError), TemporaryDirectory() as scratch:
            link = Path(scratch, WHOLE)
            link.symlink_to(folder)
            dataset = read_for_scoring(kind, scratch, {**options, "train_split": None, "eval_split": link.name})
            dataset = _moved(dataset, link, folder)
            yield NewData(dataset, options, unused_files(dataset))


def _moved(dataset: Dataset, link: Path, folder: Path) -> Dataset:
    """Return a dataset that was read through a link, with the paths of the folder itself."""
    assert dataset.eval is not None

    def moved(sample: Sample) -> Sample:
        paths = {key: value.replace(str(link), str(folder), 1) for key, value in sample.items() if key in dataset.paths}
        return sample | paths

    scored = replace(dataset.eval, samples=list(map(moved, dataset.eval.samples)))
    files = tuple(folder / path.relative_to(link) for path in dataset.label_files)
    return replace(dataset, root=folder, eval=scored, label_files=files)


def _with_notes(data: NewData, kept: Mapping[str, Any], inherited: Mapping[str, Any]) -> NewData:
    """Say which of the run's options were used and which were not."""

    def listed(names: list[str]) -> str:
        return ", ".join(format_setting(name, format_value(inherited[name])) for name in names)

    dataset = data.dataset
    notes = list(dataset.notes)
    cautions = list(dataset.cautions)
    if used := [name for name in kept if name not in DECODING_OPTIONS]:
        notes.append(f"The data is read as in the run, with {listed(used)}.")
    if dropped := [name for name in inherited if name not in kept and name not in LOCATING[0]]:
        cautions.append(f"the run's {listed(dropped)} does not fit this data, which is read without.")
    options = DataOptions.parse(dataset.completed(data.options))
    return replace(data, dataset=replace(dataset, notes=tuple(notes), cautions=tuple(cautions), options=options))
