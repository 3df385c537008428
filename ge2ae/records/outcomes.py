"""`outcomes.npz`: what a run's task keeps of each scored image. `docs/reference/formats.md` specifies it."""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import atomic_path, check_format_version

FORMAT_VERSION = 1
#: The prefixes of the keys of each array's values and row counts, in the file.
VALUES = "values."
ROWS = "rows."
#: The other keys.
CLASSES = "classes"
GROUPS = "groups"
FOLDS = "folds"

#: The named arrays of one scored image.
Outcome = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Outcomes:
    """The outcomes of all scored images of a run, from which a task's rescoring computes its metrics.

    Each image has some named arrays, such as `label` or `predicted`. `outcomes[name]` is the concatenation of all
    images' arrays of that name, in the images' order. An image may have any number of rows, such as one for each
    detection.

    Attributes:
        values: The concatenated arrays, by name.
        rows: For each name, an array (images,) of the number of rows that each image has in it.
        classes: The names of the classes. An older file has none.
        groups: An array (images,) of each image's group, numbered in the order in which they first occur.
            `None` if each image is a group of its own.
        folds: An array (images,) of each image's fold in cross-validation, and else `None`.
    """

    values: Mapping[str, np.ndarray]
    rows: Mapping[str, np.ndarray]
    classes: Sequence[str] = ()
    groups: np.ndarray | None = None
    folds: np.ndarray | None = None

    @classmethod
    def of(cls, images: Sequence[Outcome], classes: Sequence[str] = ()) -> "Outcomes":
        """Concatenate the outcomes of single images.

        Args:
            images: The named arrays of each image. All images have the same names, and a scalar counts as one row.
            classes: The names of the classes.
        """
        values = {}
        rows = {}
        for name in images[0]:
            arrays = [np.atleast_1d(image[name]) for image in images]
            values[name] = np.concatenate(arrays)
            rows[name] = np.array([len(array) for array in arrays], np.int32)
        return cls(values, rows, classes)

    def __getitem__(self, name: str) -> np.ndarray:
        """Return all images' arrays of one name, concatenated."""
        return self.values[name]

    @property
    def image_count(self) -> int:
        """The number of scored images."""
        return len(next(iter(self.rows.values()), ()))

    @property
    def group_count(self) -> int:
        """The number of groups. The jackknife leaves out each of them in turn."""
        return self.image_count if self.groups is None else int(self.groups.max()) + 1

    def image_of(self, name: str) -> np.ndarray:
        """Return the index of the image that each row of an array belongs to.

        Args:
            name: The array's name.
        """
        return np.repeat(np.arange(self.image_count), self.rows[name])

    def group_of(self, name: str) -> np.ndarray:
        """Return the index of the group that each row of an array belongs to.

        Args:
            name: The array's name.
        """
        return self.image_of(name) if self.groups is None else np.repeat(self.groups, self.rows[name])


def write_outcomes(outcomes: Sequence[Outcome] | Outcomes, path: Path, classes: Sequence[str] = ()) -> None:
    """Write the outcomes of the scored images, in their order. `classes` overrides the outcomes' own."""
    joined = outcomes if isinstance(outcomes, Outcomes) else Outcomes.of(outcomes)
    arrays = {"format_version": np.array(FORMAT_VERSION), CLASSES: np.array(classes or joined.classes, str)}
    for name, values in joined.values.items():
        arrays[VALUES + name] = values
        arrays[ROWS + name] = joined.rows[name]
    if joined.groups is not None:
        arrays[GROUPS] = joined.groups.astype(np.int32)
    if joined.folds is not None:
        arrays[FOLDS] = joined.folds.astype(np.int32)
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read_joined_outcomes(path: Path, content: BinaryIO | None = None, max_bytes: float = math.inf) -> Outcomes:
    """Read and validate an `outcomes.npz`, with all images' arrays concatenated.

    Args:
        path: The file.
        content: Its bytes, if it lies within an archive.
        max_bytes: The most that its arrays may hold.
    """
    try:
        with np.load(content or path) as stored:
            if sum(member.file_size for member in stored.zip.infolist()) > max_bytes:
                raise ValueError(f"its arrays have more than {max_bytes:,} bytes")
            check_format_version(path, stored["format_version"].item(), FORMAT_VERSION)
            names = [key.removeprefix(VALUES) for key in stored if key.startswith(VALUES)]
            outcomes = Outcomes(
                values={name: stored[VALUES + name] for name in names},
                rows={name: stored[ROWS + name] for name in names},
                classes=[str(name) for name in stored.get(CLASSES, ())],
                groups=stored[GROUPS].astype(np.int64) if GROUPS in stored else None,
                folds=stored[FOLDS].astype(np.int64) if FOLDS in stored else None,
            )
        _check_shapes(outcomes)
    except (OSError, ValueError, TypeError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}).") from error
    return outcomes


def _check_shapes(outcomes: Outcomes) -> None:
    images = outcomes.image_count
    groups = outcomes.groups
    if groups is not None and (len(groups) != images or groups.min() < 0 or groups.max() >= images):
        raise ValueError("its groups do not fit its images")
    for name, rows in outcomes.rows.items():
        if len(rows) != images or rows.sum() != len(outcomes[name]):
            raise ValueError("its arrays differ in length")


def read_outcomes(path: Path) -> list[Outcome]:
    """Read an `outcomes.npz`, image by image.

    Args:
        path: The file, which lies in a run's folder.

    Returns:
        A dictionary of arrays for each scored image, in the dataset's order.

    Raises:
        UserError: If the file is damaged, or of a later format.
    """
    joined = read_joined_outcomes(path)
    columns = [np.split(values, joined.rows[name].cumsum()[:-1]) for name, values in joined.values.items()]
    return [dict(zip(joined.values, arrays, strict=True)) for arrays in zip(*columns, strict=True)]
