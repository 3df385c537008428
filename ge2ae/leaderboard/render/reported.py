"""The papers' own tables, and MIEB's published rows. They are never ranked with a measured run."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from statistics import fmean
from typing import Any, NotRequired, TypedDict

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.render.grid import EMPTY_CELL, Cell, TextTable
from ge2ae.leaderboard.table import Table, recipe_changes
from ge2ae.leaderboard.validity import INERT_OPTIONS
from ge2ae.utils.errors import UserError

HEADING = "Reported in the papers, and not measured here"
MIEB_RECIPE = ("few-shot", "mieb, 16 shots")
#: Beside a user's tables stand this many of MIEB's best models, and then these well-known ones of modest size.
MIEB_BEST = 3
MIEB_FAMILIAR = (
    "facebook/dinov2-small",
    "facebook/dinov2-base",
    "google/siglip-base-patch16-224",
    "openai/clip-vit-base-patch16",
)

Row = list[str | float | None]


class ReportedTable(TypedDict):
    """One table of published scores, as `reported.toml` holds it."""

    paper: str
    #: Its number in the paper. `None` if it comes from a repository.
    table: str | None
    title: str
    note: NotRequired[str]
    columns: list[str]
    #: Each starts with a name. `None` is a gap in the paper's table.
    rows: list[Row]


def reported_tables() -> list[ReportedTable]:
    """Read the papers' tables, and all of MIEB's."""
    tables = [table | {"rows": _with_gaps(table["rows"])} for table in _read("reported.toml")["tables"]]
    tasks = {task: task for task in _read("mieb.toml")["splits"]}
    return [*tables, _mieb_table(tasks, "MIEB's image classification, top-1")]


def mieb_beside(board: Board) -> list[ReportedTable]:
    """Return a few of MIEB's rows on the board's datasets, if it has run MIEB's protocol on any of MIEB's own."""
    if not board.shows_known or board.chosen_rows:
        return []
    tasks = {task: table.dataset for table in board.tables if (task := _mieb_task(table))}
    if not tasks:
        return []
    table = _mieb_table(tasks, "MIEB on these datasets, top-1")
    rows = table["rows"]
    table["rows"] = [row for place, row in enumerate(rows) if place < MIEB_BEST or _model(row) in MIEB_FAMILIAR]
    table["note"] += f" These are {len(table['rows'])} of its {len(rows)} models, and --reported shows them all."
    return [table]


def citation(table: ReportedTable) -> str:
    """Return the paper, with the table's number."""
    return f"{table['paper']}, Table {table['table']}" if table["table"] else table["paper"]


def reported_text_tables() -> list[TextTable]:
    """Return the papers' tables as text."""
    return [as_text_table(table) for table in reported_tables()]


def as_text_table(table: ReportedTable) -> TextTable:
    """Return a table as text, marked as reported and captioned with its source."""
    return TextTable(
        title=f"Reported: {table['title']}",
        caption=f"{citation(table)}. {table.get('note', '')}".rstrip(),
        header=table["columns"],
        rows=[[_cell(value, is_mieb=not table["table"]) for value in row] for row in table["rows"]],
        is_apart=True,
    )


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / name).read_text(encoding="utf-8"))


def _with_gaps(rows: list[Row]) -> list[Row]:
    return [[None if cell == "" else cell for cell in row] for row in rows]  # TOML has no null.


def _mieb_table(tasks: Mapping[str, str], title: str) -> ReportedTable:
    """Return the models that have any of some tasks, the best first. Only one that has all of them has a mean.

    `tasks` has the heading of each task's column.
    """
    stored = _read("mieb.toml")
    splits = stored["splits"]
    places = [list(splits).index(task) for task in tasks]
    found = []
    for model, revision, *published in stored["rows"]:
        scores = [published[place] for place in places]
        if set(scores) != {""}:
            mean = None if "" in scores else round(fmean(scores), 2)
            found.append((mean, [f"{model}@{revision[:7]}", *([mean] if len(tasks) > 1 else []), *scores]))
    found.sort(key=lambda each: -(each[0] or 0))

    note = (
        f"From embeddings-benchmark/results at {stored['commit'][:9]} (CC0), with 16 images a class. "
        "A score may be of an earlier upload of its dataset than mteb pins today."
    )
    note += "".join(
        f" Of {tasks[task]}, it scores the {splits[task]} split." for task in tasks if splits[task] != "test"
    )
    return ReportedTable(
        paper="MIEB (Xiao et al.)",
        table=None,
        title=title,
        note=note,
        columns=["model", *(["mean"] if len(tasks) > 1 else []), *tasks.values()],
        rows=_with_gaps([row for _, row in found]),
    )


def _model(row: Row) -> str:
    return str(row[0]).partition("@")[0]


def _mieb_task(table: Table) -> str | None:
    """Return the name of mteb's task that a table repeats."""
    source = table.source or ""
    options = {key for run in table.runs for key in run.record.dataset.options} - INERT_OPTIONS - {"group_by"}
    is_mieb = (table.task, table.protocol.recipe) == MIEB_RECIPE and not (recipe_changes(table) or options)
    if is_mieb and source.startswith("@") and not table.superseded:
        from ge2ae.data.sources.catalogue import find_entry

        with suppress(UserError):  # The entry may be of someone else's catalogue.
            task = find_entry(source.removeprefix("@")).mieb_task
            return task if task in _read("mieb.toml")["splits"] else None
    return None


def _cell(value: str | float | None, is_mieb: bool) -> Cell:
    if value is None:
        return Cell(EMPTY_CELL)
    if isinstance(value, str):
        return Cell(value)
    return Cell(f"{value:.2f}" if is_mieb else str(value), value)
