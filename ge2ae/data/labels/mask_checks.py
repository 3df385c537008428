"""Refuses masks whose numbers are no classes, or do not mean the same in all of them."""

from collections import defaultdict
from collections.abc import Set

from ge2ae.data.dataset import Dataset, Split
from ge2ae.data.labels.mask_survey import WHITE_16, MaskSurvey
from ge2ae.data.labels.masks import IGNORED, SMOOTHED_HINT, are_shades, has_wide_labels, ignoring, read_labels
from ge2ae.data.mask_numbers import NO_DATA
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import DataError, format_list

#: From this many masks on, a value that only one of them has stands out.
MIN_MASKS_FOR_RARE_VALUES = 10
#: From this many masks on, a value that most of them have belongs to the whole split.
MIN_MASKS_FOR_USUAL_VALUES = 3
#: Of the steps from one value to the next, the share that go through a value between. Smoothing makes it about half.
MAX_RAMP_SHARE = 0.25
#: More greys than this are not all meant to be told apart.
MAX_SHADES = 6
AS_STORED_HINT = "If the stored numbers are the classes as they stand, add --data-option mask_values=stored."


def find_aliases(survey: MaskSurvey) -> dict[int, int]:
    """Map the values that share a colour to one of them, and refuse a value that has several colours.

    A 1-bit or optimised file stores white as 1, where a grey one stores it as 255.
    """
    if has_wide_labels(survey.pixels):
        return {}
    values_of = defaultdict(set)
    colours_of = defaultdict(set)
    palette_colours_of = defaultdict(set)
    for value, colour, has_palette in survey.appearances:
        values_of[colour].add(value)
        colours_of[value].add(colour)
        if has_palette:
            palette_colours_of[value].add(colour)
    aliases = {}
    for values in values_of.values():
        *others, kept = sorted(values, key=lambda value: (value == 255, value))
        aliases.update({value: kept for value in others if not survey.have_met(value, {kept})})
    merged = {*aliases, *aliases.values()}
    for value in sorted(colours_of):
        colours = colours_of[value] if value in merged else palette_colours_of[value]
        if len(colours) > 1:
            examples = {colour: path for (found, colour, _), path in survey.appearances.items() if found == value}
            first, second, *_ = (f"{colour} in {path}" for colour, path in examples.items())
            raise DataError(
                f"The mask value {value} has the colour {first} and {second}, so it may not be one class. "
                f"Save all masks with one palette. {AS_STORED_HINT}"
            )
    return aliases


def refuse_smoothed(survey: MaskSurvey, ignored: Set[int]) -> None:
    """Refuse masks with values that anti-aliasing, interpolation or JPEG has made along the edges."""
    values = survey.pixels.keys() - ignored
    thin = sorted(value for value in values if survey.solid[value] < survey.pixels[value] / 4)
    total = survey.pixels.total()
    has_fringe = len(thin) >= max(4, len(values) - len(thin)) and sum(map(survey.pixels.__getitem__, thin)) < total / 2
    # Of three values, the middle one may well be an outline.
    has_ramps = len(values) > 3 and MAX_RAMP_SHARE * survey.steps < survey.ramps and survey.steps < total / 4
    if not (has_fringe or has_ramps):
        return
    if has_fringe:
        problem = f"The mask values {format_list(thin)} lie only along edges, as in {survey.example(thin[0])}."
    else:
        example = max(survey.values_of, key=lambda path: len(survey.values_of[path]))
        problem = f"The masks pass from one value to another through the values between, as {example} does."
    are_few = len(values) <= MAX_SHADES and not has_fringe
    may_be_classes = are_few or not ((IGNORED in values and 254 in values) or are_shades(values))
    raise DataError(" ".join([problem, SMOOTHED_HINT, AS_STORED_HINT] if may_be_classes else [problem, SMOOTHED_HINT]))


def refuse_two_scales(survey: MaskSurvey, ignored: Set[int]) -> None:
    """Refuse black and white masks among masks of class numbers, whose objects would pass for unlabelled."""
    numbers = survey.pixels.keys() - {0, IGNORED, WHITE_16, NO_DATA}
    if not numbers - ignored or has_wide_labels(numbers) or are_shades(numbers):
        return
    for white in sorted({IGNORED, WHITE_16} - ignored):
        example = next((path for path, values in survey.values_of.items() if values == (0, white)), None)
        if example and not survey.have_met(white, numbers):
            raise DataError(
                f"Some masks hold 0 and {format_list(sorted(numbers))}, as {survey.example(min(numbers))} does, and "
                f"others only 0 and {white}, as {example} does. If white is an object, save it as its class number. "
                f"If it means unlabelled, add --data-option ignore_index={ignoring([*ignored, white])}."
            )


def compare_masks(train: MaskSurvey, scored: MaskSurvey, aliases: dict[int, int], ignored: Set[int]) -> list[str]:
    """Refuse splits that are numbered differently, and stray values. Return notes on the values that are rare."""
    both = train + scored
    train_values, scored_values = (
        {aliases.get(value, value) for value in survey.pixels} - ignored for survey in (train, scored)
    )
    unseen = sorted(scored_values - train_values)
    unscored = sorted(train_values - scored_values)
    share_none = min(len(train_values - {0}), len(scored_values - {0})) > 1 and train_values & scored_values <= {0}
    if share_none or (_has_usual(scored, unseen) and _has_usual(train, unscored)):
        raise DataError(
            f"Only the training masks have the values {format_list(unscored)}, and the scored masks have "
            f"{format_list(unseen)} instead. Number the classes alike in both. {AS_STORED_HINT}"
        )
    candidates = (train_values | scored_values) - set(aliases.values())
    rare = sorted(value for value in candidates if both.masks[value] == 1 and both.count >= MIN_MASKS_FOR_RARE_VALUES)
    stray = [value for value in rare if not both.solid[value]]
    if stray and len(rare) < len(candidates) and len(rare) == len(stray):  # Among many rare classes, some are tiny.
        raise DataError(
            f"The mask values {format_list(stray)} are on a few stray pixels, as in {both.example(stray[0])}, and each "
            f"would count as much as any class. Leave them out with --data-option "
            f"ignore_index={ignoring([*ignored, *stray])}. {AS_STORED_HINT}"
        )
    notes = []
    if unseen and train.count:
        notes.append(
            f"No training mask has the scored values {format_list(unseen)}, as in {scored.example(unseen[0])}."
        )
    if rare := [value for value in rare if value in train_values]:
        notes.append(f"These values occur in one mask only: {format_list(rare)}, as in {both.example(rare[0])}.")
    return notes


def _has_usual(survey: MaskSurvey, values: list[int]) -> bool:
    """Tell whether most masks of a split have one of the values."""
    return survey.count >= MIN_MASKS_FOR_USUAL_VALUES and any(survey.masks[each] > survey.count / 2 for each in values)


def refuse_placeholders(dataset: Dataset, options: DataOptions) -> None:
    """Refuse a scored split whose masks hold one class or none, as where a benchmark withholds the true ones."""
    if dataset.eval is None or not dataset.eval.samples or options.hold_out or len(dataset.classes) < 2:
        return
    found = _two_classes_of(dataset.eval, dataset)
    if not found:
        raise placeholder_error(dataset.train, dataset.eval, "is ignored, so nothing is scored", options)
    if len(found) == 1 and not options.mask_values and _two_classes_of(dataset.train, dataset) != found:
        problem = f"that is not ignored has the class {dataset.classes[found.pop()]!r}"
        raise DataError(f"{placeholder_error(dataset.train, dataset.eval, problem, options)} {AS_STORED_HINT}")


def _two_classes_of(split: Split, dataset: Dataset) -> set[int]:
    """Read a split's masks until two classes have been seen, and return those that were."""
    found: set[int] = set()
    for sample in split.samples:
        labels = read_labels(sample, dataset.mask_classes)
        labels = labels[labels < len(dataset.classes)]
        found.update((int(labels.min()), int(labels.max())) if labels.size else ())
        if len(found) > 1:
            break
    return found


def placeholder_error(train: Split, scored: Split, problem: str, options: DataOptions) -> DataError:
    """Return the error for a scored split of which every pixel has the `problem`."""
    cures = ["Give it its true masks"]
    if options.eval_split:
        cures.append("or name another split in eval_split")
    if train.samples:
        cures.append("or score a part of the training masks with --data-option hold_out=true")
    return DataError(
        f"Every pixel of the split {scored.name!r} {problem}, as in {scored.samples[0]['seg_map_path']}. Its masks "
        f"look like the placeholders of a split with no public labels. {', '.join(cures)}."
    )
