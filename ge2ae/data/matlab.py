"""MATLAB files, in which some classic data sets keep their labels."""

from pathlib import Path
from typing import Any

from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from ge2ae.errors import UserError


def read_variables(path: Path, *names: str) -> list[Any]:
    try:
        variables = loadmat(path, simplify_cells=True, appendmat=False)
        return [variables[name] for name in names]
    except (OSError, ValueError, KeyError, IndexError, MatReadError) as error:
        problem = f"is damaged ({error!r})" if path.exists() else "is missing"
        raise UserError(f"{path} {problem}. Download it from the data set's site.") from error
