"""Removes a selection in an order that a kill may interrupt anywhere. The next command then ends the work."""

import json
from contextlib import suppress
from pathlib import Path

from ge2ae.benchmark.cleaning.files import TOMBSTONE
from ge2ae.benchmark.cleaning.selection import Selection
from ge2ae.leaderboard.board import Board, read_board
from ge2ae.leaderboard.files import check_may_overwrite
from ge2ae.leaderboard.leaderboard import PUBLISHED, write_leaderboards
from ge2ae.leaderboard.table import table_title
from ge2ae.records.job import JOB_NAME
from ge2ae.records.result import FREED_NAME, LAST_CHECKPOINT_NAME, RECORD_NAME, freed_message, write_record
from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import write_text

#: A pointer to a lost checkpoint would stop a run, and only the tombstone tells of a removal that is half done.
ORDER = {LAST_CHECKPOINT_NAME: -1, TOMBSTONE: 1}


def remove(selection: Selection) -> list[str]:
    """Remove the selected files, bring the published leaderboards up to date, and return notes for the user."""
    board = selection.contents.path
    paths = dict.fromkeys(selection.kinds)
    for folder, record in selection.records.items():
        write_record(record, folder)
    for folder in selection.models:
        write_text(folder / FREED_NAME, f"{freed_message(Path())}\n")

    # A run leaves the board at one stroke, and so does a job.
    for folder in selection.runs:
        if folder / RECORD_NAME in paths:
            paths[(folder / RECORD_NAME).replace(folder / TOMBSTONE)] = None
    for folder in selection.jobs:
        (folder / JOB_NAME).unlink()
    notes = _publish_again(board, selection.contents.tables) if selection.runs or selection.jobs else []

    for path in sorted(paths, key=lambda path: ORDER.get(path.name, 0)):
        path.unlink(missing_ok=True)
        _remove_emptied_folders(board, path)
    kept = [folder for folder in selection.runs if folder.exists()]
    return notes + [f"{folder} stays, for the files in it that are not ge2ae's to remove." for folder in kept]


def _remove_emptied_folders(board: Path, removed: Path) -> None:
    with suppress(OSError):
        for parent in removed.relative_to(board).parents[:-1]:
            (board / parent).rmdir()


def _publish_again(board: Path, before: Board) -> list[str]:
    """Write the leaderboards with the baseline, the metric and the shipped encoders that they had."""
    published = [path for suffix in PUBLISHED if (path := board / f"leaderboard.{suffix}").exists()]
    if not published:
        return []
    baseline, metric, shipped = _published_options(board, before)
    notes = []
    if baseline and baseline not in read_board([board]).encoders:
        notes.append(f"{baseline} was the baseline, so the leaderboard now shows no gains.")
        baseline = None
    if write_leaderboards(board, baseline, metric, shipped):
        return notes
    for path in published:
        with suppress(UserError):  # It has been edited.
            check_may_overwrite(path)
            if not path.is_symlink():
                path.unlink()
    return ["No encoder is left, so the board has no leaderboard."]


def _published_options(board: Path, before: Board) -> tuple[str | None, str | None, bool]:
    """Read from `leaderboard.json` how the last benchmark published it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads((board / "leaderboard.json").read_bytes())
        rows = content["rows"]
        baseline = next(filter(None, (row.get("baseline") for row in rows)), None)
        ranking = {row.get("table"): row["metric"] for row in reversed(rows)}
        usual = {table_title(table): table.metrics[0] for table in before.tables if table.metrics}
        metric = next((ranking[title] for title in usual if ranking.get(title, usual[title]) != usual[title]), None)
        shipped = any([content.get("apart"), content.get("reported"), *(row.get("shipped") for row in rows)])
        return baseline, metric, shipped
    return None, None, True
