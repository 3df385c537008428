"""Selects all that a board holds of one encoder."""

from pathlib import Path

from ge2ae.benchmark.cleaning import files
from ge2ae.benchmark.cleaning.contents import Contents, StoredJob, config_values
from ge2ae.benchmark.cleaning.selection import Selection, counted
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.table import Entry
from ge2ae.records.result import Record
from ge2ae.utils.errors import ConfigError, format_list


def select_encoder(contents: Contents, name: str) -> Selection:
    """Select an encoder's runs, jobs and cached features, with those of the earlier encoders of its name."""
    is_half_removed = any(record.encoder.name == name for record in contents.half_removed.values())
    rows = [name] if is_half_removed and name not in contents.tables.encoders else _rows_named(contents, name)
    entries = [entry for entry in _entries(contents) if entry.name in rows]
    others = [entry for entry in _entries(contents) if entry.name not in rows]
    own_names = ({name} | _given_names(entries)) - _given_names(others)
    found = _runs_of(contents, entries, others)
    runs = [run for run in found if contents.holds(run)]

    def is_of_it(task: object, encoder_name: object) -> bool:
        return encoder_name in own_names and not contents.is_pretraining(task)

    def asks_for_it(each: StoredJob) -> bool:
        return is_of_it(each.recipe.get("task"), each.recipe.get("encoder_name"))

    going: dict[Path, Record | None] = {run.folder: run.record for run in runs}
    for folder in contents.without_record:
        if is_of_it(*config_values(folder, "task", "encoder_name")):
            going[folder] = None
    going |= contents.half_removed

    selection = Selection(contents)
    selection.add_runs(f"{counted(len(going), 'run')} of {', '.join(rows)}", going)
    gaps = [each.cell for entry in entries for each in entry.missing]
    selection.add_jobs("their jobs", gaps, filter(asks_for_it, contents.jobs))
    weights = {*map(_weights, runs), *(record.encoder.content_hash for record in contents.half_removed.values())}
    weights -= {_weights(run) for entry in others for run in entry.runs}
    selection.add("their cached features", files.features_of(contents.path, weights))
    selection.keep_throughputs(contents.tables_without(going))

    places = dict.fromkeys(run.packed.pack.path if run.packed else run.folder for run in found if run not in runs)
    if places:
        where = f"{name} has runs in a pack or behind a link, which ge2ae leaves alone: {format_list(places)}."
        if not selection.kinds:
            raise ConfigError(f"{where} Move those out of {contents.path}.")
        selection.notes.append(f"{where} It keeps its row until you move those.")
    for folder in dict.fromkeys(run.folder for entry in entries for run in entry.pretrainings):
        selection.notes.append(f"Its pre-training stays in {folder}.")
    return selection


def runs_of_encoder(contents: Contents, name: str) -> list[Run]:
    """List the runs in the rows of the encoder with this name."""
    rows = _rows_named(contents, name)
    return [run for entry in _entries(contents) if entry.name in rows for run in entry.runs]


def _entries(contents: Contents) -> list[Entry]:
    return [entry for table in contents.tables.tables for entry in table.entries.values()]


def _given_names(entries: list[Entry]) -> set[str]:
    """Return the names that some rows' runs were asked for by. A row's own name may have a remark added."""
    finished = {run.record.encoder.name for entry in entries for run in entry.runs}
    return finished | {each.cell.encoder for entry in entries for each in entry.missing}


def _rows_named(contents: Contents, name: str) -> list[str]:
    """Return the row that a name stands for, and its superseded namesakes, which would otherwise take its place."""
    entries = _entries(contents)
    namesakes = [entry for entry in entries if name in _given_names([entry])]
    superseded = [entry.name for entry in namesakes if entry.superseded]
    current = dict.fromkeys(entry.name for entry in namesakes if not entry.superseded)
    if name in contents.tables.encoders:
        current = {name: None}
    if len(current) > 1:
        raise ConfigError(f"Several encoders here are named {name!r}. Give one of: {format_list(current, 20)}.")
    if not (current or superseded):
        known = format_list(contents.tables.encoders, 20) or "none"
        raise ConfigError(f"{contents.path} has no encoder named {name!r}. It has: {known}.")
    return list(dict.fromkeys([*current, *superseded]))


def _runs_of(contents: Contents, entries: list[Entry], others: list[Entry]) -> list[Run]:
    """List the runs of some rows, with those that no table shows, such as a sweep's trials and repeats of a run."""
    shown = {run.folder for entry in entries for run in entry.runs}
    elsewhere = {run.folder for entry in others for run in entry.runs}
    identities = {run.record.encoder.identity for run in contents.runs if run.folder in shown}
    identities -= {run.record.encoder.identity for run in contents.runs if run.folder in elsewhere}
    scoring = (
        run for run in contents.runs if run.record.mode != "test" and not contents.is_pretraining(run.record.task)
    )
    return [run for run in scoring if run.folder in shown or run.record.encoder.identity in identities]


def _weights(run: Run) -> str:
    return (run.stored_record or run.record).encoder.content_hash
