"""Decides which class each value of a mask is, and reads a mask as those classes."""

from collections import Counter
from collections.abc import Iterable, Set
from pathlib import Path

import numpy as np

from ge2ae.data.dataset import Sample
from ge2ae.data.images import read_mask_and_palette, read_mask_colours
from ge2ae.data.labels.mask_survey import WHITE_16, MaskSurvey
from ge2ae.data.mask_numbers import NO_DATA
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.limits import MAX_MASK_CLASSES

#: The label that mmseg's losses and metric skip.
IGNORED = 255
#: Beside small class numbers, the first of these mean "unlabelled", and the second do in some datasets.
FAR_MARKERS = {9_999, 32_767, 65_534}
DOUBTFUL_MARKERS = {99, 127, 250, 254, 999}
#: Class numbers up to this one are small.
MAX_SMALL = 63
SMOOTHED_HINT = "If they were smoothed or once saved as JPEG, export them again as PNG of class numbers."


def ignored_label(class_count: int) -> int:
    """Return the label of ignored pixels: 255, or 65,535 where 255 is a class."""
    return IGNORED if class_count <= IGNORED else WHITE_16


def read_labels(sample: Sample, mask_classes: dict[int, int]) -> np.ndarray:
    """Read a sample's mask as (H, W): the class of each pixel, or the label of ignored ones."""
    path = sample["seg_map_path"]
    known = np.array(sorted(mask_classes))
    if sample.get("in_colour"):
        values = read_mask_colours(path)
        indices = np.searchsorted(known, values).clip(max=len(known) - 1)
        known_labels = np.array([mask_classes[colour] for colour in known])
        labels = np.where(known[indices] == values, known_labels[indices], -1)
    else:
        values, _ = read_mask_and_palette(path)
        lookup = np.full(max(int(values.max()), known[-1]) + 1, -1, dtype=np.int32)
        lookup[list(mask_classes)] = list(mask_classes.values())
        labels = lookup[values]
    if labels.min() < 0:
        unknown = format_list(np.unique(values[labels < 0]))
        raise DataError(f"The mask {path} has values that are no class of this dataset: {unknown}. Mend it.")
    # With 256 classes the labels fit in 8 bits, but the padding of a rotated mask does not.
    fits_8_bits = max(mask_classes.values()) <= IGNORED and IGNORED - 1 not in mask_classes.values()
    return labels.astype(np.uint8 if fits_8_bits else np.uint16)


def has_wide_labels(values: Iterable[int]) -> bool:
    """Tell whether class numbers go past 255, which is then not white."""
    return any(255 < value < WHITE_16 for value in values)


def are_shades(values: Set[int]) -> bool:
    """Tell whether values are spread out, as greys that are meant to be seen, and do not count classes."""
    return max(values, default=0) > max(4 * len(values) - 1, MAX_SMALL)


def ignoring(values: Iterable[int]) -> str:
    """Write mask values as the option `ignore_index` takes them."""
    return ",".join(str(value) for value in sorted(set(values) - {NO_DATA})) or "none"


def assign_classes(
    values: set[int], survey: MaskSurvey, options: DataOptions, root: Path
) -> tuple[tuple[str, ...], dict[int, int]]:
    """Return the class names, and the class of each mask value."""
    ignored = _ignored_values(values, survey, options, root)
    labelled = sorted(values - ignored)
    names = options.classes or tuple(map(str, labelled))
    if len(names) != len(labelled):  # Some named classes do not occur, so the values must be 0, 1, 2...
        numbered = [value for value in range(len(names) + len(ignored)) if value not in ignored][: len(names)]
        extra = sorted(set(labelled) - set(numbered))
        if extra:
            spare = [extra, [0]] if len(labelled) == len(names) + 1 and 0 in labelled else [extra]
            cures = " or ".join(f"ignore_index={ignoring([*ignored & values, *each])}" for each in spare)
            raise DataError(
                f"The masks in {root} have values beyond the {len(names)} classes given: {format_list(extra)}, as in "
                f"{survey.example(extra[0])}. Name all classes, or say what is unlabelled with --data-option {cures}."
            )
        labelled = numbered
    if len(names) > MAX_MASK_CLASSES:
        raise DataError(f"The masks in {root} have {len(names)} classes, and the limit is {MAX_MASK_CLASSES}.")
    if len(values) >= IGNORED >= max(values, default=0) and not options.classes:
        cure = f"classes={len(names)}"
        if IGNORED in ignored and options.ignore_index is None:
            cure = f"classes={len(values)}, or {cure} if 255 means unlabelled"
        raise DataError(
            f"The masks in {root} use {len(values)} of their 256 values, as pictures do. {SMOOTHED_HINT} "
            f"If they are classes, add --data-option {cure}."
        )
    mask_classes = {value: label for label, value in enumerate(labelled)}
    return names, mask_classes | dict.fromkeys(sorted(ignored & values), ignored_label(len(names)))


def _ignored_values(values: set[int], survey: MaskSurvey, options: DataOptions, root: Path) -> set[int]:
    """Return the values of `ignore_index`, and those that clearly mean "unlabelled". `none` leaves none of either."""
    ignored = {NO_DATA, *(options.ignore_index or ())}
    if options.ignore_index == ():
        return ignored
    for value in sorted(values - ignored, reverse=True):
        if value not in (IGNORED, WHITE_16, *FAR_MARKERS, *DOUBTFUL_MARKERS) and not survey.no_data[value]:
            continue
        is_unlabelled = _is_unlabelled(value, values - ignored - {value}, survey, options)
        if is_unlabelled:
            ignored.add(value)
        elif is_unlabelled is None and options.ignore_index is None:
            known = ignored & values
            cause = "Their GeoTIFF tags declare it to be no data. " if survey.no_data[value] else ""
            raise DataError(
                f"The masks in {root} hold the values {format_list(sorted(values - {NO_DATA}), 8)}, so {value} may be "
                f"a class or may mean unlabelled. {cause}Say which with --data-option ignore_index={ignoring(known)} "
                f"or ignore_index={ignoring([*known, value])}."
            )
    return ignored


def _is_unlabelled(value: int, others: set[int], survey: MaskSurvey, options: DataOptions) -> bool | None:
    """Tell whether a value that often means "unlabelled" does so beside `others`. `None` leaves that to the user."""
    if others == {0}:  # It is the object in a mask of two colours.
        return False
    has_a_name = len(options.classes or ()) == len(others) + 1  # `classes` counts this value too.
    if survey.no_data[value]:
        if value and survey.no_data[value] == survey.masks[value]:
            return True
        return False if has_a_name or len(others) < 2 else None  # Rasterisers declare a background of 0 as no data too.
    if value == WHITE_16:
        is_among_greys = min(others - {0}, default=0) > MAX_MASK_CLASSES
        return (False if has_a_name else None) if is_among_greys else True
    if value == IGNORED:
        return _is_255_unlabelled(others, has_a_name, survey, options)
    if has_a_name or len(others) < 2 or max(others - {IGNORED}) > MAX_SMALL:
        return False
    return True if value in FAR_MARKERS else None


def _is_255_unlabelled(others: set[int], has_a_name: bool, survey: MaskSurvey, options: DataOptions) -> bool | None:
    """255 means "unlabelled" beside class numbers, and is a class among very many."""
    is_wide = has_wide_labels(others)
    has_many_classes = len(options.classes) > IGNORED if options.classes else is_wide and len(others) >= IGNORED
    if has_many_classes:
        return False
    if is_wide and WHITE_16 in survey.pixels:  # A count of classes cannot tell which of the two is one.
        return None
    if is_wide or are_shades(others - DOUBTFUL_MARKERS if 1 in others else others):
        return not has_a_name if options.classes else None
    return not (options.ignore_index and (has_a_name or len(others) == 1))


def describe_masks(counts: Counter[int], mask_classes: dict[int, int], ignored_as: int = IGNORED) -> str:
    """Return a note with each value's share of the pixels, and the values that are ignored."""

    def name(value: int) -> str:
        return "no data" if value == NO_DATA else str(value)

    total = counts.total()
    shares = format_list((f"{name(value)}: {pixels / total:.1%}" for value, pixels in sorted(counts.items())), 40)
    ignored = ", ".join(name(value) for value, label in mask_classes.items() if label == ignored_as) or "none"
    return f"Mask values: {shares}. Ignored: {ignored} (set by --data-option ignore_index=VALUE)."
