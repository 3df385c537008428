"""What must hold for the datasets of `eval_split=A,B,C`, each of which is read as if its split were given alone."""

from collections.abc import Sequence

from ge2ae.data.dataset import Dataset
from ge2ae.utils.errors import DataError, format_list

SEPARATELY = "Or give each split in a command of its own, which fits for each."


def check_listed_splits(datasets: Sequence[Dataset]) -> None:
    """Refuse a list of splits in which two names mean one split, as `val` and `val2017` may."""
    given_as: dict[str, str | None] = {}
    for dataset in datasets:
        name = dataset.eval.name if dataset.eval else ""
        given = dataset.options.eval_split
        if given_as.setdefault(name, given) != given:
            raise DataError(f"{given_as[name]!r} and {given!r} are one split of {dataset.root}. List it once.")


def check_same_training(datasets: Sequence[Dataset]) -> None:
    """Refuse a list whose splits leave different data for training."""
    first, *others = datasets
    if first.fits_nothing or not first.train.samples:
        return
    for other in others:
        if reason := _other_training_reason(first, other):
            names = " and ".join(repr(dataset.eval and dataset.eval.name) for dataset in (first, other))
            raise DataError(f"One fit cannot serve the splits {names} of {first.root}: {reason} {SEPARATELY}")


def _other_training_reason(first: Dataset, other: Dataset) -> str | None:
    if first.training_digest == other.training_digest:
        return None
    if unshared := sorted(set(first.classes) ^ set(other.classes)):
        return f"only one has the classes {format_list(unshared)}. Add training images of those."
    if first.classes != other.classes:
        return "they number the classes differently. Give all splits one list of classes."
    if first.decoding.bits != other.decoding.bits:
        bits = max(first.decoding.bits or 0, other.decoding.bits or 0)
        return f"their images use different numbers of bits. Read all alike with --data-option bits={bits}."
    if first.decoding != other.decoding:
        return "they disagree on whether the last band is alpha. Drop it with --data-option background=none."
    return "they leave different images, labels or groups for training. Give the training images a split of their own."
