"""`outcomes.npz`: what a run's task keeps of each scored image. `docs/formats.md` specifies it."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import atomic_path, check_format_version

FORMAT_VERSION = 1
VALUES, ROWS = "values.", "rows."

Outcome = Mapping[str, np.ndarray]


def write_outcomes(outcomes: Sequence[Outcome], path: Path) -> None:
    """In the order of the scored images. Each name's arrays are joined, beside the count of rows that each gave."""
    arrays = {"format_version": np.array(FORMAT_VERSION)}
    for name in outcomes[0]:
        parts = [np.atleast_1d(outcome[name]) for outcome in outcomes]
        arrays |= {VALUES + name: np.concatenate(parts), ROWS + name: np.array(list(map(len, parts)), np.int32)}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read_outcomes(path: Path) -> list[Outcome]:
    try:
        with np.load(path) as stored:
            check_format_version(path, stored["format_version"].item(), FORMAT_VERSION)
            names = [key.removeprefix(VALUES) for key in stored if key.startswith(VALUES)]
            columns = [np.split(stored[VALUES + name], stored[ROWS + name].cumsum()[:-1]) for name in names]
        return [dict(zip(names, arrays, strict=True)) for arrays in zip(*columns, strict=True)]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged ({error}).") from error
