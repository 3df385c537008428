"""Data options: the facts about a dataset that its files do not state.

`options_for` reads what a user gives, as Python values or as `[DATASET.]KEY=VALUE` texts, into plain values that a
config holds. `options_of_runs` turns those with several values into the options of one run each. `DataOptions.parse`
normalises these for the readers, and the normalised values enter fingerprints.

A user joins splits with `+`, and lists them with commas. Within one run there is no list, and stored configs and
fingerprints join with commas.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import msgspec
from msgspec import Meta

from ge2ae.data.label_kinds import label_kind
from ge2ae.data.sources.parse import CATALOGUE, is_named, parse_source
from ge2ae.utils.errors import ConfigError, DataError, format_setting
from ge2ae.utils.values import to_plain

#: A value of `labels_from`.
FOLDERS = "folders"
#: A value of `background`.
NO_BACKGROUND = "none"
#: Values of `group_by`, beside the header of a column.
BY_FOLDER = "folder"
BY_REGEX = "regex:"
NO_GROUPS = "none"
#: Values of `resize`.
SQUASH = "squash"
PAD = "pad"
CROP = "crop"

#: A value of `eval_classes`.
OF_SPLIT = "split"
#: The options that choose splits, and the one that holds the whole list of a run's `eval_split`.
SPLIT_CHOICES = ("train_split", "eval_split")
LISTED_SPLITS = "listed_splits"
#: The options in which a comma separates the values of several runs. `train_split` refuses that.
_LISTABLE = (*SPLIT_CHOICES, "shots")

DEFAULT_FOLDS = 5
MAX_FOLDS = 100
MAX_CLASSES = 65_536

#: Values by `[DATASET.]KEY`, or `[DATASET.]KEY=VALUE` texts as on the command line.
DataOptionsInput = Mapping[str, object] | Iterable[str]

# The description of a type completes the message "... is 'x'. Give ...".
_Name = Annotated[str | None, Meta(description="one name")]
_Names = Annotated[tuple[str, ...] | None, Meta(description="a list of names")]
_Switch = Annotated[bool | None, Meta(description="true or false")]
_HoldOut = Annotated[bool | Literal[2, 3] | None, Meta(description="true or false")]
_MaskValues = Annotated[
    tuple[Annotated[int, Meta(ge=0)], ...] | None, Meta(description="mask values, such as 255, or 'none'")
]
_AsStored = Annotated[Literal["stored"] | None, Meta(description="'stored'")]
_Bits = Annotated[Annotated[int, Meta(ge=8, le=16)] | None, Meta(description="a number from 8 to 16")]
_Grey = Annotated[
    Annotated[int, Meta(ge=0, le=255)] | Literal["none"] | None, Meta(description="a grey from 0 to 255, or 'none'")
]
_Bands = Annotated[
    tuple[Annotated[int, Meta(ge=1)], ...] | None,
    Meta(description="one band for grey, three for RGB or four for RGBA, counting from 1"),
]
_Share = Annotated[Annotated[float, Meta(ge=0, le=1)] | None, Meta(description="a share from 0 to 1")]
_Count = Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description="a positive whole number")]
_FirstPixel = Annotated[Literal[0, 1] | None, Meta(description="0 or 1")]
_BoxFormat = Annotated[
    Literal["xywh", "xyxy", "cxcywh", "xywha", "xywhr", "cxcywha", "cxcywhr", "polygon"] | None,
    Meta(description="xywh, xyxy, cxcywh, xywha, xywhr, cxcywha, cxcywhr or polygon"),
]
_Exif = Annotated[Literal["upright", "stored"] | None, Meta(description="upright or stored")]
_Unlabelled = Annotated[Literal["empty", "skip"] | None, Meta(description="empty or skip")]
_GroupBy = Annotated[str | None, Meta(description=f"a column, {BY_FOLDER}, {BY_REGEX}PATTERN or {NO_GROUPS}")]
_Folds = Annotated[
    Annotated[int, Meta(ge=2, le=MAX_FOLDS)] | None, Meta(description=f"a whole number from 2 to {MAX_FOLDS}")
]
_Columns = Annotated[str | None, Meta(description="one name, or a list of names")]
_Separator = Annotated[Annotated[str, Meta(min_length=1)] | None, Meta(description="a character, 'space' or 'none'")]
_Uncertain = Annotated[Literal["absent", "present"] | None, Meta(description="absent or present")]
_Decimal = Annotated[Literal["point", "comma"] | None, Meta(description="point or comma")]
_EvalClasses = Annotated[Literal["all", "split"] | None, Meta(description="all or split")]
_Resize = Annotated[Literal["squash", "pad", "crop"] | None, Meta(description="squash, pad or crop")]


@dataclass(frozen=True)
class DataOptions:
    """The data options of one dataset. One that was not given, or a switch that is off, is `None`.

    Attributes:
        train_split: The name of the split to train on.
        eval_split: The name of the split to score.
        hold_out: Score on a part of the training split, to tune without touching the test split. 2 and 3 do so twice
            and three times over, since a sweep's trials hold out once more than the run that they tune.
        classes: The names of the classes, in the order of their values. A user may give their count.
        ignore_index: The mask values that mean "unlabelled". Empty for none; `None` leaves it to the layout.
        labels_from: Where several give labels: the files or folders to take them from, or `"folders"` for the names
            of the class folders.
        label_column: The column of a table that holds the labels or the target, or a list of such columns.
        split_column: The column of a table that names each image's split.
        keep_masks: Read `scan_mask.png` beside `scan.png` as an image like any other.
        mask_values: `"stored"` takes the masks' numbers as they are, without checking them against each other.
        bits: The bits that 16-bit images use.
        background: The grey that shows through transparent pixels, or `"none"` to ignore transparency.
        bands: Of images with further bands, those to read as grey, as RGB or as RGBA, counting from 1.
        ignore_other_files: Go on without the files among the images that are in no format that is read.
        max_duplicates: The share of the scored images that may be copies of training images.
        allow_incomplete: Use what there is of shards that lack files, images or labels. The scores get a caution.
        shots: For `few-shot`: the training images that are drawn from each class. It does not affect reading.
        first_pixel: The number that VOC's XML gives to the first pixel of a row.
        box_format: What the numbers of a box are, in place of the layout's own order.
        exif: Whether objects were drawn on photographs as their EXIF tag turns them, or as their pixels are stored.
        unlabelled: Whether an image without any annotation shows no object, or is left out.
        keep_empty: Train a detector on the images without objects too.
        colour_table: For masks in colour: the file that gives each class its colour.
        ignore_other_colours: Take a colour that the table lacks as unlabelled.
        image_column: Where a shard has several images for a sample: the column, or the members' extension.
        single_label: Read a label such as `cat|dog` as one class.
        label_separator: In a multi-label table: what stands between the labels in a cell.
        uncertain: In a multi-label table: what -1 means beside 0 and 1. A blank beside them is then an absent label.
        decimal: In a table of numbers: the decimal mark, where `1,234` or `1.234` may have either.
        group_by: What makes images one group, in place of the groups that are found.
        folds: The folds of the cross-validation, where there is no scored split.
        resize: How the quick recipes make an image square. It does not affect reading.
        config: The configuration of a dataset from the Hugging Face Hub.
        eval_classes: `"split"` lets a classifier choose only among the classes that the scored split has.
        listed_splits: All splits that are scored with this run's fit. It is no user's option: a list in `eval_split`
            sets it.
    """

    #: No option, but what the layouts know of the task: whether its scored classes need no training images.
    fits_nothing: ClassVar[bool] = False

    train_split: _Name = None
    eval_split: _Name = None
    hold_out: _HoldOut = None
    classes: _Names = None
    ignore_index: _MaskValues = None
    labels_from: _Names = None
    label_column: _Columns = None
    split_column: _Name = None
    keep_masks: _Switch = None
    mask_values: _AsStored = None
    bits: _Bits = None
    background: _Grey = None
    bands: _Bands = None
    ignore_other_files: _Switch = None
    max_duplicates: _Share = None
    allow_incomplete: _Switch = None
    shots: _Count = None
    first_pixel: _FirstPixel = None
    box_format: _BoxFormat = None
    exif: _Exif = None
    unlabelled: _Unlabelled = None
    keep_empty: _Switch = None
    colour_table: _Name = None
    ignore_other_colours: _Switch = None
    image_column: _Name = None
    single_label: _Switch = None
    label_separator: _Separator = None
    uncertain: _Uncertain = None
    decimal: _Decimal = None
    group_by: _GroupBy = None
    folds: _Folds = None
    resize: _Resize = None
    config: _Name = None
    eval_classes: _EvalClasses = None
    listed_splits: _Names = None

    @classmethod
    def parse(cls, options: Mapping[str, object]) -> Self:
        """Validate and normalise options that are given as Python values, or as the text of their values."""
        _check_names(options, _TYPES)
        typed = {name: _typed_value(name, value) for name, value in options.items()}
        values: dict[str, Any] = {name: value for name, value in typed.items() if value is not False}
        if values.get("eval_classes") == "all":
            del values["eval_classes"]
        if isinstance(values.get("classes"), int):
            values["classes"] = tuple(map(str, range(min(values["classes"], MAX_CLASSES))))
        if values.get("ignore_index") == "none":
            values["ignore_index"] = ()
        return cls(**values)

    @property
    def scored_splits(self) -> set[str]:
        """The names that the options give to splits which this run or another of its list scores."""
        return _spellings([self.eval_split, *(self.listed_splits or ())])

    @property
    def split_number(self) -> int:
        """The scored split's place in its list, from 0."""
        listed = list(map(as_stored, self.listed_splits or ()))
        own = as_stored(self.eval_split or "")
        return listed.index(own) if own in listed else 0

    @property
    def named_splits(self) -> set[str]:
        """The names that the options give to any split. A folder or a file of such a name is a split."""
        return _spellings([self.train_split]) | self.scored_splits

    def allows_labels_from(self, path: Path, root: Path) -> bool:
        """Tell whether `labels_from` lets a file of the dataset in `root` give labels."""
        return not self.labels_from or any(path.is_relative_to(root / name) for name in self.labels_from)


_TYPES: dict[str, Any] = {field.name: field.type for field in fields(DataOptions)}
OPTION_NAMES = tuple(name for name in _TYPES if name != LISTED_SPLITS)


def parts_of(split: str) -> list[str]:
    """Return the names that a split's name may join."""
    return [part.strip() for part in re.split("[+,]", split)]


def as_stored(split: str) -> str:
    """Spell a joined split as configs and fingerprints hold it."""
    return split.replace("+", ",")


def as_given(split: str) -> str:
    """Spell a joined split as a user gives it."""
    return split.replace(",", "+")


def with_splits_as_given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Respell the options of a stored run, so that its joined splits are not taken for a list."""
    joined = {name: _typed_value(name, options[name]) for name in SPLIT_CHOICES if options.get(name)}
    return {**options, **{name: as_given(str(value)) for name, value in joined.items()}}


def _spellings(splits: Iterable[str | None]) -> set[str]:
    spellings = ((as_given(split), as_stored(split), *parts_of(split)) for split in filter(None, splits))
    return set(chain.from_iterable(spellings))


def shot_counts(options: Mapping[str, object]) -> tuple[Any, ...]:
    """Return each value of `shots`. Without the option, that is one `None`."""
    counts = _several_values("shots", options.get("shots"))
    return counts if isinstance(counts, tuple) else (counts,)


def options_of_runs(options: Mapping[str, object]) -> list[list[dict[str, Any]]]:
    """Expand the options that have several values: a list for each fit, with the options of each scored split."""
    common = {**options, **typed_values({name: options[name] for name in _LISTABLE if name in options})}
    listed = common.get("eval_split")
    splits: list[dict[str, Any]] = [{}]
    if isinstance(listed, tuple):
        if _typed_value("hold_out", options.get("hold_out")):
            raise ConfigError("hold_out scores a part of the training split, and eval_split lists others. Give one.")
        splits = [{"eval_split": split, LISTED_SPLITS: listed} for split in listed]
    fits = [{"shots": count} if count else {} for count in shot_counts(options)]
    return [[common | fit | split for split in splits] for fit in fits]


def options_for(root: str | Path, options: DataOptionsInput) -> dict[str, Any]:
    """Return the typed values of the options that apply to the dataset in `root`. One that names it wins."""
    entries = sorted(_entries(options), key=lambda entry: bool(entry[0]))
    prefixes = ("", *_prefixes(root))
    return typed_values({key: value for dataset, key, value in entries if dataset in prefixes})


def check_dataset_names(roots: Iterable[str | Path], options: DataOptionsInput) -> None:
    """Refuse an option whose `DATASET.` names none of these datasets."""
    names = sorted({name for root in roots for name in _prefixes(root)})
    for dataset, key, _ in _entries(options):
        if dataset and dataset not in names:
            raise ConfigError(f"--data-option {dataset}.{key} names no dataset. They are: {', '.join(names)}.")


def _prefixes(root: str | Path) -> list[str]:
    """Return what an option's `DATASET.` may call a dataset. The whole text tells `hf:a/pets` from `hf:b/pets`."""
    return [dataset_name(root), str(root)] if is_named(root) else [dataset_name(root)]


def check_data(root: str | Path, options: Mapping[str, object], labels: str | None = None) -> DataOptions:
    """Check all that needs no look into a file and no network, and return the parsed options.

    Args:
        root: A folder, `@NAME` or `hf:ORG/NAME[@REVISION]`.
        options: Its data options.
        labels: The kind of label that the task needs, if that is known.
    """
    parsed = DataOptions.parse({**options, "shots": shot_counts(options)[0]})
    source = parse_source(root)
    if source and str(root).startswith(CATALOGUE):
        _check_entry(str(root), labels)
    folder = Path(root).expanduser().absolute()
    if not (source or folder.is_dir()):
        problem = "is a file" if folder.exists() else "does not exist"
        raise DataError(f"The data folder {folder} {problem}. Give the folder that holds the dataset.")
    return parsed


def _check_entry(name: str, labels: str | None) -> None:
    from ge2ae.data.sources.catalogue import find_entry

    entry = find_entry(name.removeprefix(CATALOGUE))
    if labels:
        entry.check_suits(label_kind(labels))
    entry.check_obtainable()


def dataset_name(root: str | Path) -> str:
    """Return a dataset's name on a leaderboard. A link keeps the name that the user gave it."""
    if source := parse_source(root):
        return source.name
    folder = Path(root).expanduser()
    return folder.resolve().name if folder.name in ("", "..") else folder.name


def typed_values(options: Mapping[str, object]) -> dict[str, Any]:
    """Validate options, and return them as plain values that a config can hold.

    `False`, a count of classes and an `ignore_index` of `"none"` are kept, so that each value can still override
    another and reads well in a record. `DataOptions.parse` normalises them. Several splits or counts are a tuple.
    """
    _check_names(options, OPTION_NAMES)
    return {
        name: _several_values(name, value) if name in _LISTABLE else _typed_value(name, value)
        for name, value in options.items()
    }


def _check_names(options: Mapping[str, object], known: Iterable[str]) -> None:
    if unknown := sorted(options.keys() - set(known)):
        raise ConfigError(f"Unknown data option {unknown[0]!r}. Choose from: {', '.join(OPTION_NAMES)}.")


def _several_values(name: str, given: object) -> object:
    """Return an option's one value, or a tuple of several, without blanks and repeats."""
    if given is None or given == "":
        return _typed_value(name, given)
    items = [item.strip() if isinstance(item, str) else item for item in _as_list(to_plain(given))]
    values = tuple(dict.fromkeys(_typed_value(name, item) for item in items if item not in ("", None)))
    if not values:
        raise ConfigError(f"{name} is {given!r}. Give {get_args(_TYPES[name])[1].description}.")
    if name in SPLIT_CHOICES:
        values = tuple(as_given(str(value)) for value in values)
    if name == "train_split" and len(values) > 1:
        raise ConfigError(
            f"train_split is {given!r}, and a run has one training split. To train on these together, join them: "
            f"--data-option {format_setting(name, '+'.join(map(str, values)))}."
        )
    return values if len(values) > 1 else values[0]


def format_value(value: object) -> str:
    """Write a typed value as the text that `--data-option` reads as the same value."""
    if not isinstance(value, list | tuple):
        return str(value)
    items = [str(item) for item in value]
    if any("," in item for item in items):
        return json.dumps(items, ensure_ascii=False)
    return ",".join(items)


def _entries(options: DataOptionsInput) -> list[tuple[str, str, object]]:
    """Return the dataset, which may be empty, the key and the value of each option."""
    if isinstance(options, str):
        options = [options]
    pairs = options.items() if isinstance(options, Mapping) else map(_split_argument, options)
    entries = []
    for target, value in pairs:
        dataset, _, key = target.rpartition(".")
        entries.append((dataset, key, value))
    return entries


def _split_argument(argument: str) -> tuple[str, object]:
    target, equals, value = argument.partition("=")
    if not equals:
        raise ConfigError(f"--data-option {argument!r} has no value. Write [DATASET.]KEY=VALUE.")
    return target, value


def _typed_value(name: str, given: object) -> object:
    if given is None:
        return None
    kind = _TYPES[name]
    if kind is _Names and isinstance(given, os.PathLike):
        given = [given]  # A path is one item, even with a comma in it.
    given = to_plain(given)
    try:
        value = msgspec.convert(_expand_shorthand(name, given), kind)
    except msgspec.ValidationError:
        raise ConfigError(f"{name} is {given!r}. Give {get_args(kind)[1].description}.") from None
    if name == "classes" and len(value) == 1 and value[0].isdecimal():
        return int(value[0])
    if name == "ignore_index":
        return tuple(sorted(value)) or "none"
    if name == "bands" and len(value) not in (1, 3, 4):
        raise ConfigError(f"bands is {given!r}. Give {get_args(kind)[1].description}.")
    if name == "group_by":
        return _checked_group_by(value)
    return value


def _expand_shorthand(name: str, value: object) -> object:
    """Turn the shorthands for a value, such as its text or one item in place of a list, into the option's type."""
    kind = _TYPES[name]
    if name in SPLIT_CHOICES and isinstance(value, list | tuple):
        return ",".join(map(str, value))  # The layouts that join several splits take them in this form.
    if kind is _Columns and isinstance(value, list | tuple):
        return format_value(value)
    if kind in (_Name, _Columns, _Separator, _GroupBy):
        return _as_name(value)
    if kind is _Names:
        names = map(_as_name, _as_list(value))
        return [each.strip() if isinstance(each, str) else each for each in names]
    if kind is _Bands:
        return [_read_scalar(item) for item in _as_list(value)]
    if kind is _MaskValues:
        values = [_read_scalar(item) for item in _as_list(value)]
        return [] if values == ["none"] else values
    return _read_scalar(value)


def _as_name(value: object) -> object:
    """Take a number as a name, since a split or a class may be called 2017."""
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: object) -> list[object]:
    """Return the items of a list, or of a text: `a,b`, or `["a, b", "c"]` where an item holds a comma."""
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str):
        return [value]
    with suppress(msgspec.MsgspecError):
        return list(msgspec.json.decode(value, type=list[str]))
    return list(value.split(","))


def _read_scalar(value: object) -> object:
    """Read a text as a boolean, a number or a lower-case keyword. Any other value stays as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text in ("true", "false"):
        return text == "true"
    if text.isdecimal():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return text


def _checked_group_by(text: str) -> str:
    if not text:
        raise ConfigError(f"group_by is empty. Give {get_args(_GroupBy)[1].description}.")
    if text.startswith(BY_REGEX):
        try:
            re.compile(text.removeprefix(BY_REGEX))
        except re.error as error:
            raise ConfigError(f"group_by is {text!r}, which is no regular expression ({error}).") from error
    return text.lower() if text.lower() in (BY_FOLDER, NO_GROUPS) else text
