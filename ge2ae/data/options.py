"""`--data-option`: what a data set's files cannot say."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path

from ge2ae.errors import UserError


@dataclass(frozen=True)
class DataOptions:
    train_split: str | None = None
    eval_split: str | None = None
    #: Score on a part of the training split, to tune without touching the test split.
    hold_out: bool | None = None
    #: For masks: the classes' names in the order of their values, or their count.
    classes: tuple[str, ...] | None = None
    #: For masks: the values that mean "unlabelled". Empty for none; `None` leaves it to the layout.
    ignore_index: tuple[int, ...] | None = None

    @classmethod
    def parse(cls, options: Mapping[str, object]) -> "DataOptions":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(options.keys() - set(known)):
            raise UserError(f"Unknown data option {unknown[0]!r}. Choose from: {', '.join(known)}.")
        given = {name: value for name, value in options.items() if value is not None}
        return cls(
            train_split=str(given["train_split"]) if "train_split" in given else None,
            eval_split=str(given["eval_split"]) if "eval_split" in given else None,
            hold_out=_switch(given["hold_out"]) if "hold_out" in given else None,
            classes=_classes(_items(given["classes"])) if "classes" in given else None,
            ignore_index=_values(_items(given["ignore_index"])) if "ignore_index" in given else None,
        )


def options_for(root: Path, arguments: Iterable[str]) -> dict[str, str]:
    """Those `[DATASET.]KEY=VALUE` arguments that apply to the data set in `root`. A named one wins."""
    parsed = sorted(map(_split, arguments), key=lambda option: bool(option[0]))
    return {key: value for dataset, key, value in parsed if dataset in ("", dataset_name(root))}


def check_dataset_names(roots: Iterable[Path], arguments: Iterable[str]) -> None:
    names = sorted({dataset_name(root) for root in roots})
    for dataset, key, _ in map(_split, arguments):
        if dataset and dataset not in names:
            raise UserError(f"--data-option {dataset}.{key} names no data set. They are: {', '.join(names)}.")


def dataset_name(root: Path) -> str:
    # Not resolved in general, so that a link keeps the name that the user gave it.
    return root.resolve().name if root.name in ("", "..") else root.name


def _split(argument: str) -> tuple[str, str, str]:
    name, equals, value = argument.partition("=")
    if not equals:
        raise UserError(f"--data-option {argument!r} has no value. Write [DATASET.]KEY=VALUE.")
    dataset, _, key = name.rpartition(".")
    return dataset, key, value


def _switch(value: object) -> bool | None:
    if str(value).lower() not in ("true", "false"):
        raise UserError(f"hold_out is {value!r}. Give true or false.")
    return str(value).lower() == "true" or None


def _items(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return [str(item).strip() for item in items]


def _classes(items: list[str]) -> tuple[str, ...]:
    if len(items) == 1 and items[0].isdecimal():
        return tuple(map(str, range(min(int(items[0]), 65_536))))
    return tuple(items)


def _values(items: list[str]) -> tuple[int, ...]:
    if [item.lower() for item in items] == ["none"]:
        return ()
    if not all(item.isdecimal() for item in items):
        raise UserError(f"ignore_index is {','.join(items)!r}. Give mask values, such as 255, or 'none'.")
    return tuple(sorted(map(int, items)))
