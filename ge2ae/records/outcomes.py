"""`outcomes.npz`: what a run's task keeps of each scored image. `docs/formats.md` specifies it."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import atomic_path, check_format_version

FORMAT_VERSION = 1
VALUES, ROWS, CLASSES = "values.", "rows.", "classes"
GROUPS, FOLDS = "groups", "folds"

Outcome = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Outcomes:
    """Of all scored images at once. `outcomes[name]` joins the arrays of that name, in the images' order."""

    values: Mapping[str, np.ndarray]
    #: How many rows each image has in each of `values`.
    rows: Mapping[str, np.ndarray]
    #: Their names. An older file has none.
    classes: Sequence[str] = ()
    #: Each image's group, numbered in the order in which they first occur. Without them, each image is one.
    groups: np.ndarray | None = None
    #: In cross-validation, each image's fold.
    folds: np.ndarray | None = None

    @classmethod
    def of(cls, images: Sequence[Outcome], classes: Sequence[str] = ()) -> "Outcomes":
        parts = {name: [np.atleast_1d(image[name]) for image in images] for name in images[0]}
        rows = {name: np.array(list(map(len, arrays)), np.int32) for name, arrays in parts.items()}
        return cls({name: np.concatenate(arrays) for name, arrays in parts.items()}, rows, classes)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    @property
    def image_count(self) -> int:
        return len(next(iter(self.rows.values()), ()))

    def image_of(self, name: str) -> np.ndarray:
        """The image that each row of that array belongs to."""
        return np.repeat(np.arange(self.image_count), self.rows[name])

    @property
    def group_count(self) -> int:
        return self.image_count if self.groups is None else int(self.groups.max()) + 1

    def group_of(self, name: str) -> np.ndarray:
        """The group that each row of that array belongs to."""
        return self.image_of(name) if self.groups is None else np.repeat(self.groups, self.rows[name])


def write_outcomes(outcomes: Sequence[Outcome] | Outcomes, path: Path, classes: Sequence[str] = ()) -> None:
    """In the order of the scored images."""
    joined = outcomes if isinstance(outcomes, Outcomes) else Outcomes.of(outcomes)
    arrays = {"format_version": np.array(FORMAT_VERSION), CLASSES: np.array(classes or joined.classes, str)}
    for name, values in joined.values.items():
        arrays |= {VALUES + name: values, ROWS + name: joined.rows[name]}
    for name, numbers in ((GROUPS, joined.groups), (FOLDS, joined.folds)):
        arrays |= {} if numbers is None else {name: numbers.astype(np.int32)}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read_joined_outcomes(path: Path) -> Outcomes:
    try:
        with np.load(path) as stored:
            check_format_version(path, stored["format_version"].item(), FORMAT_VERSION)
            names = [key.removeprefix(VALUES) for key in stored if key.startswith(VALUES)]
            values, rows = ({name: stored[prefix + name] for name in names} for prefix in (VALUES, ROWS))
            groups, folds = (stored[name].astype(np.int64) if name in stored else None for name in (GROUPS, FOLDS))
            joined = Outcomes(values, rows, list(map(str, stored.get(CLASSES, ()))), groups, folds)
        if groups is not None and not (
            len(groups) == joined.image_count and 0 <= groups.min() <= groups.max() < len(groups)
        ):
            raise ValueError("its groups do not fit its images")
        if any((len(rows[name]), rows[name].sum()) != (joined.image_count, len(values[name])) for name in names):
            raise ValueError("its arrays differ in length")
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}).") from error
    return joined


def read_outcomes(path: Path) -> list[Outcome]:
    """One for each scored image."""
    joined = read_joined_outcomes(path)
    columns = [np.split(values, joined.rows[name].cumsum()[:-1]) for name, values in joined.values.items()]
    return [dict(zip(joined.values, arrays, strict=True)) for arrays in zip(*columns, strict=True)]
