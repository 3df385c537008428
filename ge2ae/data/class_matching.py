"""Gives a dataset's scored images the labels of a trained model, whose classes it may order or spell otherwise."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from unicodedata import normalize

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.masks import ignored_label
from ge2ae.data.types import Sample
from ge2ae.utils.errors import ConfigError, DataError, format_list

#: Spaces, and what stands for them between two words. A minus sign is none.
WORD_GAP = re.compile(r"\s+|(?<=[^\W_])[_-](?=[^\W\d_])|(?<=[^\W\d_])[_-](?=\d)")


@dataclass(frozen=True)
class ClassChoices:
    """What the user has said of the classes that a model does not know.

    Attributes:
        renamed: The model's name for each such class.
        skips_unknown: Whether the others are left out.
    """

    renamed: Mapping[str, str] = field(default_factory=dict)
    skips_unknown: bool = False


def unknown_classes(dataset: Dataset, classes: Sequence[str], choices: ClassChoices) -> list[str]:
    """List the classes of the scored images that are none of `classes`."""
    labels = _matched_labels(dataset, classes, choices)
    return [dataset.classes[label] for label in _labels_in_use(dataset) if labels[label] is None]


def with_classes(dataset: Dataset, classes: Sequence[str], choices: ClassChoices) -> Dataset:
    """Return a dataset without training images, labelled with the indices of `classes`."""
    assert dataset.eval is not None
    _check_renaming(dataset, classes, choices)
    if tuple(classes) == dataset.classes and not choices.renamed:
        return dataset
    if not dataset.kind.has_classes:
        raise DataError(f"{dataset.root} must have the model's classes, in their order: {format_list(classes, 20)}.")

    labels = _matched_labels(dataset, classes, choices)
    unknown = unknown_classes(dataset, classes, choices)
    is_all_unknown = unknown and len(unknown) == len(_labels_in_use(dataset))
    if unknown and (is_all_unknown or not choices.skips_unknown):
        raise _unknown_classes_error(dataset, classes, unknown, may_skip=not is_all_unknown)
    pairs = ((dataset.classes[label], labels[label]) for label in _labels_in_use(dataset))
    respelled = [f"{name!r} as {classes[own]!r}" for name, own in pairs if own is not None and name != classes[own]]
    notes = [f"Classes are read under the model's names: {format_list(respelled, 10)}."] if respelled else []
    cautions = [f"the classes that the model does not know are not scored: {format_list(unknown)}."] if unknown else []

    relabelled = [_relabelled(sample, labels) for sample in dataset.eval.samples]
    rows = [row for row, sample in enumerate(relabelled) if sample]
    groups = dataset.groups_of(dataset.eval).of(rows)
    ignored = ignored_label(len(classes))
    mask_labels = {label: own for label, own in enumerate(labels) if own is not None}
    return replace(
        dataset,
        classes=tuple(classes),
        eval=replace(dataset.eval, samples=list(filter(None, relabelled)), groups=groups),
        mask_classes={value: mask_labels.get(label, ignored) for value, label in dataset.mask_classes.items()},
        notes=(*dataset.notes, *notes),
        cautions=(*dataset.cautions, *cautions),
    )


def _matched_labels(dataset: Dataset, classes: Sequence[str], choices: ClassChoices) -> list[int | None]:
    """Return the index among `classes` of each class of the dataset, where just one has its name."""
    if tuple(classes) == dataset.classes and not choices.renamed:
        return list(range(len(classes)))
    exact: dict[str, list[int]] = defaultdict(list)
    loose: dict[str, list[int]] = defaultdict(list)
    for label, name in enumerate(classes):
        if dataset.kind.annotates == "objects" and name in exact:  # Roboflow's first is a parent without objects.
            loose[_loose_name(name)].remove(exact[name].pop())
        exact[name].append(label)
        loose[_loose_name(name)].append(label)
    names = (choices.renamed.get(name, name) for name in dataset.classes)
    candidates = (exact.get(name) or loose[_loose_name(name)] for name in names)
    return [found[0] if len(found) == 1 else None for found in candidates]


def _loose_name(name: str) -> str:
    """Return one spelling for names that differ in case, spacing or Unicode form. The letters `A` and `a` stay two."""
    plain = WORD_GAP.sub("", normalize("NFKC", name))
    return plain.casefold() if len(plain) > 1 else plain


def _labels_in_use(dataset: Dataset) -> list[int]:
    """List the labels that a scored image has. Masks are not read for that, so all of their classes count."""
    assert dataset.eval is not None
    samples = dataset.eval.samples
    if dataset.kind.annotates == "objects":
        return sorted({each["bbox_label"] for sample in samples for each in sample["instances"]})
    if dataset.kind.image_label == "classes":
        return sorted({label for sample in samples for label in sample["gt_label"]})
    if dataset.kind.image_label == "class":
        return sorted({sample["gt_label"] for sample in samples})
    return list(range(len(dataset.classes)))


def _relabelled(sample: Sample, labels: Sequence[int | None]) -> Sample | None:
    """Return the sample without the labels that have no match, or `None` if that is its one class."""
    if "instances" in sample:
        objects = (each | {"bbox_label": labels[each["bbox_label"]]} for each in sample["instances"])
        return sample | {"instances": [each for each in objects if each["bbox_label"] is not None]}
    label = sample.get("gt_label")
    if isinstance(label, list):
        return sample | {"gt_label": sorted({own for each in label if (own := labels[each]) is not None})}
    if label is None:
        return sample
    return None if labels[label] is None else sample | {"gt_label": labels[label]}


def _check_renaming(dataset: Dataset, classes: Sequence[str], choices: ClassChoices) -> None:
    for theirs, ours in choices.renamed.items():
        if theirs not in dataset.classes:
            raise ConfigError(f"{dataset.root} has no class {theirs!r}. It has {format_list(dataset.classes, 20)}.")
        if ours not in classes:
            raise ConfigError(f"The model has no class {ours!r}. It has {format_list(classes, 20)}.")


def _unknown_classes_error(dataset: Dataset, classes: Sequence[str], unknown: list[str], may_skip: bool) -> DataError:
    example = shlex.quote(f"{unknown[0]}=NAME")
    cures = [f"If one is a class of the model under another name, add --rename-class {example}."]
    if may_skip:
        cures.append("To score the others alone, add --skip-unknown-classes.")
    return DataError(
        f"{dataset.root} has {format_list(map(repr, unknown), 10)}, and the classes of the model are "
        f"{format_list(map(repr, classes), 20)}. {' '.join(cures)}"
    )
