"""Checks that the two splits of a detection dataset mean the same by their classes."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from unicodedata import normalize

from ge2ae.data.dataset import Dataset, Sample
from ge2ae.data.options import format_value
from ge2ae.utils.errors import DataError, format_list

#: Fewer objects of classes that are never learnt may be most of a scored split by chance.
MIN_UNSEEN_OBJECTS = 4


def class_name(text: str) -> str:
    """Return one spelling for names that look the same, whatever their spaces and however accents are stored."""
    return " ".join(normalize("NFC", text).split())


def settle_classes(dataset: Dataset, declared: Collection[str]) -> Dataset:
    """Refuse scored classes that training does not know. `declared` are those that the training labels name."""
    dataset = _with_one_spelling(dataset)
    assert dataset.eval is not None
    if not dataset.train.samples or dataset.options.fits_nothing:
        return dataset
    trained = _objects_by_class(dataset.train.samples, dataset.classes)
    scored = _objects_by_class(dataset.eval.samples, dataset.classes)
    unseen = sorted(scored.keys() - trained.keys())
    if not unseen:
        return dataset
    doubtful = [name for name in unseen if name not in (dataset.options.classes or ())]
    count = sum(scored[name] for name in doubtful)
    is_most = count >= MIN_UNSEEN_OBJECTS and 2 * count > scored.total()
    refused = [name for name in doubtful if is_most or name not in declared]
    if refused:
        raise DataError(
            f"The split {dataset.eval.name!r} of {dataset.root} has objects of classes that training lacks: "
            f"{format_list(refused)}. Name and number the classes alike in both splits. If these are meant to be "
            f"scored though they are never learnt, add --data-option classes={_as_option(dataset.classes)}."
        )
    note = f"These classes are scored, and have no training object: {format_list(unseen)}."
    return replace(dataset, notes=(*dataset.notes, note))


def _objects_by_class(samples: Iterable[Sample], classes: Sequence[str]) -> Counter[str]:
    instances = (instance for sample in samples for instance in sample["instances"])
    return Counter(classes[each["bbox_label"]] for each in instances if not each["ignore_flag"])


def _with_one_spelling(dataset: Dataset) -> Dataset:
    """Join classes such as `Dog` and `dog` in place, as the option `classes` says. `A` and `a` stay two."""
    spellings = defaultdict(list)
    for name in sorted(_objects_by_class(dataset.samples, dataset.classes)):
        spellings[name.casefold() if len(name) > 1 else name].append(name)
    similar = [names for names in spellings.values() if len(names) > 1]
    given = dataset.options.classes or ()
    joined: dict[str, str] = {}
    for names in similar:
        kept = [name for name in names if name in given]
        if not kept:
            dropped = {name for each in similar for name in each[:-1]}
            one_each = _as_option(name for name in dataset.classes if name not in dropped)
            raise DataError(
                f"In {dataset.root}, these classes differ only in case: {format_list(names)}. To join them, add "
                f"--data-option classes={one_each}. If they are different classes, name all of them there."
            )
        joined |= {name: kept[0] for name in names if name not in kept}
    if not joined:
        return dataset
    classes = tuple(name for name in dataset.classes if name not in joined)
    labels = [classes.index(joined.get(name, name)) for name in dataset.classes]
    for sample in dataset.samples:
        for instance in sample["instances"]:
            instance["bbox_label"] = labels[instance["bbox_label"]]
    return replace(dataset, classes=classes)


def _as_option(classes: Iterable[str]) -> str:
    return shlex.quote(format_value(list(classes)))
