"""Builds a dataset from images that are paired with masks, whether the masks hold numbers or colours."""

import re
from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Split
from ge2ae.data.images import is_in_colour
from ge2ae.data.labels.blank_borders import lies_on_blank_borders
from ge2ae.data.labels.instance_masks import refuse_instance_ids
from ge2ae.data.labels.mask_checks import (
    compare_masks,
    find_aliases,
    placeholder_error,
    refuse_placeholders,
    refuse_smoothed,
    refuse_two_scales,
)
from ge2ae.data.labels.mask_survey import WHITE_16, MaskSurvey, survey_colours, survey_masks
from ge2ae.data.labels.masks import IGNORED, assign_classes, describe_masks, ignored_label, ignoring
from ge2ae.data.labels.palette import ColourTable, format_colour, named_table, optional_table_in, table_in
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import ConfigError, DataError, format_list

BLACK = 0
#: The frames of CamVid's four videos. SegNet's version has 11 classes, and then the unlabelled pixels.
CAMVID_FRAME = re.compile(r"/(0001TP|0006R0|0016E5|Seq05VD)_f?\d+[^/]*$")
CAMVID_VOID = 11

#: Of the training and of the scored split.
Surveys = tuple[MaskSurvey, MaskSurvey]


def segmentation_dataset(
    root: Path, splits: tuple[Split, Split], options: DataOptions, default_table: ColourTable | None = None
) -> Dataset:
    """Read all masks, and decide which class each of their values or colours is.

    Args:
        root: The dataset's folder.
        splits: The training and the scored split, whose samples have `seg_map_path`.
        options: The user's data options.
        default_table: What the layout suggests for classes that no file or option names.
    """
    if options.colour_table:
        return _read_by_colour(root, splits, options, named_table(root, options))
    masks = (sample["seg_map_path"] for split in splits for sample in split.samples)
    coloured = next(filter(is_in_colour, masks), None)
    if coloured is None:
        return _read_grey_or_palette(root, splits, options, default_table)
    table = table_in(root) or default_table
    if table is None:
        raise DataError(
            f"The mask {coloured} is in colour, and {root} has no colour table. Add class_dict.csv with the columns "
            "name, r, g and b, or name a table with --data-option colour_table=FILE."
        )
    return _read_by_colour(root, splits, options, table)


def _without_placeholders(surveys: Surveys, splits: tuple[Split, Split], options: DataOptions) -> Surveys:
    """Refuse scored masks that are all of one value. Where they are not scored, that value must not become a class."""
    train, scored = surveys
    if len(scored.pixels) != 1 or len(train.pixels) == 1:
        return surveys
    if options.hold_out:
        return train, MaskSurvey()
    if scored.pixels.keys() <= train.pixels.keys():
        return surveys  # It is a class or is ignored, and `refuse_placeholders` says which.
    raise placeholder_error(*splits, "has one and the same value, so nothing is scored", options)


def _read_grey_or_palette(
    root: Path, splits: tuple[Split, Split], options: DataOptions, default_table: ColourTable | None
) -> Dataset:
    """Read masks by number, unless a table has all their colours and the numbers are refused or would score void."""
    surveys = _without_placeholders((survey_masks(splits[0].samples), survey_masks(splits[1].samples)), splits, options)
    table = optional_table_in(root)
    named_values = _name_values(surveys, table) if table else None
    if table is None or table.path is None or named_values is None:
        dataset = _read_by_number(root, splits, surveys, options, default_table)
        _refuse_scored_void(dataset, table or default_table, options)
        return _checked_numbers(dataset, surveys, options)

    keeps_numbers = options.classes is not None or options.ignore_index is not None or options.mask_values
    would_score_void = any(name in table.unlabelled for value, name in named_values if value != IGNORED)
    if not keeps_numbers and (table == default_table or would_score_void):
        return _read_by_colour(root, splits, options, table, has_numbers=True)
    try:
        dataset = _read_by_number(root, splits, surveys, options, default_table)
    except DataError:
        if keeps_numbers:
            raise
        return _read_by_colour(root, splits, options, table, has_numbers=True)
    note = f"The masks are read by their numbers. For their colours, add --data-option colour_table={table.path.name}."
    return _checked_numbers(replace(dataset, notes=(*dataset.notes, note)), surveys, options)


def _name_values(surveys: Surveys, table: ColourTable) -> set[tuple[int, str | None]] | None:
    """Pair each mask value with the class of its colour, or return `None` if the table does not fit the masks."""
    name_of = {tuple(colour.to_bytes(3)): name for name, colour in table.entries}
    named_values = {(value, name_of.get(colour)) for survey in surveys for value, colour, _ in survey.appearances}
    values = {value for survey in surveys for value in survey.pixels}
    names_every_value = all(name for _, name in named_values) and values == {value for value, _ in named_values}
    has_two_classes = len(set(name_of.values()) - set(table.unlabelled)) > 1
    return named_values if names_every_value and has_two_classes and WHITE_16 not in values else None


def _read_by_number(
    root: Path, splits: tuple[Split, Split], surveys: Surveys, options: DataOptions, default_table: ColourTable | None
) -> Dataset:
    both = surveys[0] + surveys[1]
    is_camvid = max(both.pixels, default=0) == CAMVID_VOID and all(map(CAMVID_FRAME.search, both.values_of))
    if is_camvid and options.ignore_index is None and len(options.classes or ()) <= CAMVID_VOID:
        options = replace(options, ignore_index=(CAMVID_VOID,))
    aliases = {} if options.mask_values else _check_numbers(both, options, default_table)
    counts = both.pixels.copy()
    for alias, value in aliases.items():
        counts[value] += counts.pop(alias)
    notes = [
        f"The value {alias}, as in {both.example(alias)}, has the colour of {value} in other masks, and is read as "
        "that (to keep it apart, add --data-option mask_values=stored)."
        for alias, value in aliases.items()
    ]

    if default_table and options.classes is None and options.ignore_index in (None, (IGNORED,)):
        names = default_table.names
        while names and names[-1] in default_table.unlabelled:  # One further up has a number, as the classes do.
            names.pop()
        if 0 < max(counts.keys() - {IGNORED}, default=0) < len(names):
            options = replace(options, classes=tuple(names))
            notes.append(f"The classes are taken to be {format_list(names, 3)} (set by --data-option classes=A,B).")
    classes, mask_classes = assign_classes(set(counts), both, options, root)
    notes.insert(0, describe_masks(counts, mask_classes, ignored_label(len(classes))))
    mask_classes |= {alias: mask_classes[value] for alias, value in aliases.items()}
    dataset = Dataset(root, classes, *splits, mask_classes=mask_classes, options=options)
    if not options.mask_values:
        notes += compare_masks(*surveys, aliases, _ignored_in(dataset))
    return replace(dataset, notes=tuple(notes))


def _check_numbers(survey: MaskSurvey, options: DataOptions, default_table: ColourTable | None) -> dict[int, int]:
    """Refuse numbers that are no classes, and return the values that stand for another."""
    ignored = set(options.ignore_index or ())
    refuse_smoothed(survey, ignored)
    aliases = find_aliases(survey)
    if not aliases:
        refuse_two_scales(survey, ignored)
    if not (options.classes or default_table):
        refuse_instance_ids(survey, ignored)
    return aliases


def _ignored_in(dataset: Dataset) -> set[int]:
    return {value for value, label in dataset.mask_classes.items() if label >= len(dataset.classes)}


def _refuse_scored_void(dataset: Dataset, table: ColourTable | None, options: DataOptions) -> None:
    """Refuse masks of numbers if a table beside them lists unlabelled pixels, which a scored value may stand for."""
    if not (table and table.path and table.unlabelled) or options.classes or dataset.options.ignore_index is not None:
        return
    ignored = _ignored_in(dataset)
    scored = dataset.mask_classes.keys() - ignored
    rows = {table.names.index(name) for name in table.unlabelled} & scored
    has_too_many = len(scored) > len(table.names) - len(table.unlabelled)
    if (rows and (has_too_many or not ignored)) or (has_too_many and not ignored):
        rows = rows or {max(scored)}
        raise DataError(
            f"{table.path} lists {format_list(table.unlabelled)}, and the masks hold numbers and not its colours. If "
            f"{format_list(sorted(rows))} stands for that, add --data-option ignore_index={ignoring(ignored | rows)}, "
            f"and if another value does, name that one. To score them all, add ignore_index={ignoring(ignored)}."
        )


def _checked_numbers(dataset: Dataset, surveys: Surveys, options: DataOptions) -> Dataset:
    refuse_placeholders(dataset, options)
    both = surveys[0] + surveys[1]
    if options.ignore_index is None and lies_on_blank_borders(dataset, 0, both):
        ignored = _ignored_in(dataset)
        raise _blank_borders("The mask value 0", both.example(0), ignoring({0, *ignored}), ignoring(ignored))
    return dataset


def _blank_borders(subject: str, example: str, dropping: str, keeping: str, beside: str = "") -> DataError:
    return DataError(
        f"{subject} lies only on blank borders of the images, as in {example}. If it marks missing data, add "
        f"--data-option ignore_index={dropping}. If it is a class, add --data-option ignore_index={keeping}.{beside}"
    )


def _read_by_colour(
    root: Path, splits: tuple[Split, Split], options: DataOptions, table: ColourTable, has_numbers: bool = False
) -> Dataset:
    """Read masks by colour. A class may have several, and `ignore_index` counts the table's classes from 0.

    With `has_numbers`, the masks are grey or have a palette, and `ignore_index` alone would mean their numbers.
    """
    source = table.path.name if table.path else "the usual table"
    unlabelled = _unlabelled_classes(table, source, options)
    classes = tuple(name for name in table.names if name not in unlabelled)
    label_of = {name: label for label, name in enumerate(classes)}
    ignored = ignored_label(len(classes))
    mask_classes = {colour: label_of.get(name, ignored) for name, colour in table.entries}
    notes = [
        f"The masks' colours are those of {source} (set by --data-option colour_table=FILE). Ignored: "
        f"{format_list(unlabelled) or 'none'} (set by that option with ignore_index=ROW, counted from 0)."
    ]

    surveys = survey_colours(splits[0].samples), survey_colours(splits[1].samples)
    train, scored = _without_placeholders(surveys, splits, options)
    both = train + scored
    unlisted = [colour for colour, _ in both.pixels.most_common() if colour not in mask_classes]
    if unlisted:
        share = sum(both.pixels[colour] for colour in unlisted) / both.pixels.total()
        colours = format_list(map(format_colour, unlisted))
        problem = f"{share:.2%} of the masks' pixels have colours that {source} lacks: {colours}"
        if not options.ignore_other_colours:
            raise DataError(
                f"{problem}, as in {both.example(unlisted[0])}. Add them to it, or treat them as unlabelled with "
                "--data-option ignore_other_colours=true."
            )
        notes.append(f"{problem}. They are ignored.")
        mask_classes |= dict.fromkeys(unlisted, ignored)

    for sample in (*splits[0].samples, *splits[1].samples):
        sample["in_colour"] = True
    files = (table.path,) if table.path else ()
    dataset = Dataset(
        root, classes, *splits, mask_classes=mask_classes, notes=tuple(notes), label_files=files, options=options
    )
    refuse_placeholders(dataset, options)
    if options.ignore_index is None and lies_on_blank_borders(dataset, BLACK, both):
        name = classes[mask_classes[BLACK]]
        rows = [table.names.index(each) for each in unlabelled]
        beside = f" Give --data-option colour_table={source} with either." if has_numbers else ""
        dropping = ignoring([*rows, table.names.index(name)])
        raise _blank_borders(f"The class {name!r}", both.example(BLACK), dropping, ignoring(rows), beside)
    return dataset


def _unlabelled_classes(table: ColourTable, source: str, options: DataOptions) -> list[str]:
    """Return the classes that `ignore_index` counts, with those that the table itself calls unlabelled."""
    if options.ignore_index == ():
        return []
    rows = set(options.ignore_index or ())
    if max(rows - {IGNORED}, default=0) >= len(table.names):  # 255 is the usual number for what is ignored anyway.
        raise ConfigError(
            f"The masks are read by colour, so ignore_index counts the classes of {source}, from 0 to "
            f"{len(table.names) - 1}. Give one of those numbers, or leave the option out."
        )
    return [name for row, name in enumerate(table.names) if row in rows or name in table.unlabelled]
