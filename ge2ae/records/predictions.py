"""`predictions.csv`: a row for each scored image of a run. `docs/reference/formats.md` specifies it."""

import csv
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from ge2ae.records.result import PREDICTIONS_NAME
from ge2ae.utils.errors import UserError
from ge2ae.utils.spreadsheets import Row, as_csv, for_excel, from_csv
from ge2ae.utils.storage import write_text


def write_predictions(rows: Sequence[Row], folder: Path) -> None:
    """Write the rows into a run's folder."""
    columns = list(dict.fromkeys(chain.from_iterable(rows)))
    write_text(folder / PREDICTIONS_NAME, for_excel(as_csv(columns, rows)))


def read_predictions(folder: Path, count: int) -> list[Row]:
    """Read the rows in the folder of a run that scored `count` images."""
    path = folder / PREDICTIONS_NAME
    again = "To get it, run the same command into a new folder."
    if not path.is_file():
        raise UserError(f"{folder} has no {PREDICTIONS_NAME}. {again}")
    try:
        rows = from_csv(path.read_bytes().decode("utf-8-sig"))
        if len(rows) != count:
            raise ValueError(f"it has {len(rows)} rows for {count} images")
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"{path} is damaged, or another program has saved it ({error}). {again}") from error
    return rows
