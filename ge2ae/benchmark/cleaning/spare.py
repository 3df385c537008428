"""Selects what no current table needs, and what can be made again."""

import re
from contextlib import suppress
from pathlib import Path

from ge2ae.benchmark.cleaning import files
from ge2ae.benchmark.cleaning.contents import Contents, config_text, config_values
from ge2ae.benchmark.cleaning.encoder import runs_of_encoder
from ge2ae.benchmark.cleaning.selection import Selection, counted, size_of
from ge2ae.data.sources.progress import format_size
from ge2ae.encoders.spec import ENCODER_NAME, check_exists, split_options
from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.load import Run
from ge2ae.records.result import LAST_CHECKPOINT_NAME, MODEL_NAME, Record
from ge2ae.utils.errors import UserError

#: A run keeps this many checkpoints, unless its user has asked for more.
USUAL_CHECKPOINTS = 2


def select_spare(contents: Contents, with_trained: bool) -> Selection:
    """Select superseded runs, spent checkpoints, the caches of features and images, and scratch files.

    Args:
        contents: The board.
        with_trained: Whether a superseded run goes even if it has trained a network, which may have taken days.
    """
    selection = Selection(contents)
    _add_superseded(selection, with_trained)
    spent = [path for run in contents.own_runs for path in _spent_weights(run, contents)]
    selection.add("checkpoints of finished runs", spent)
    selection.add("cached features", files.feature_files(contents.path))
    selection.add("cached images", files.image_files(contents.path))
    selection.add("partial files of killed processes", files.scratch_files(contents.path))
    return selection


def _add_superseded(selection: Selection, with_trained: bool) -> None:
    contents = selection.contents
    # A run that only a failed or unfinished one supersedes is still the best that the board has.
    current = _current_folders(contents.tables) | _current_folders(contents.tables_without(()))
    # One command may ask for a table and its correction, and must find both the next time.
    latest = max((each.job.planned_at for each in contents.jobs), default=None)
    current |= {run.folder for run in contents.runs if run.request and run.request.time == latest}
    runs = _superseded_runs(contents, current)
    trained = [run for run in runs if run.record.trained_steps and not with_trained]
    if trained:
        selection.notes.append(
            f"Superseded runs that trained a network stay ({len(trained)}), since there is no terminal to ask on. "
            "Add --yes to free them too."
        )
    going: dict[Path, Record | None] = {run.folder: run.record for run in runs if run not in trained}
    if going:
        after = contents.tables_without(going)
        if _current_folders(after) <= current:
            selection.keep_throughputs(after)
        else:
            selection.notes.append("The superseded runs stay, since an even older one would count again without them.")
            going = {}

    going |= contents.half_removed
    tables = contents.tables.tables
    old = [entry for table in tables for entry in table.entries.values() if table.superseded or entry.superseded]
    gaps = [each.cell for entry in old if all(run.folder in going for run in entry.runs) for each in entry.missing]
    kind = counted(len(going), "superseded run") if going else "superseded jobs"
    selection.add_runs(kind, going)
    selection.add_jobs(kind, gaps)


def _current_folders(board: Board) -> set[Path]:
    entries = (entry for table in board.tables if not table.superseded for entry in table.ranked_entries)
    return {run.folder for entry in entries for run in entry.runs}


def _superseded_runs(contents: Contents, current: set[Path]) -> list[Run]:
    """List the runs of superseded rows and tables, the earlier records that those hide, and the trials behind them."""

    def cell_of(run: Run) -> tuple[object, ...]:
        record = run.record
        return record.task, record.protocol_fingerprint, record.dataset.fingerprint, run.digest, record.encoder.identity

    shown = [run for table in contents.tables.tables for run in table.runs]
    in_use = [run for run in shown if run.folder in current]
    cells = {cell_of(run) for run in shown if run.folder not in current} - set(map(cell_of, in_use))
    rows = [entry for table in contents.tables.tables for entry in table.scored if entry.superseded]
    encoders = {run.record.encoder.identity for entry in rows for run in entry.runs}
    encoders -= {run.record.encoder.identity for run in in_use}
    return [
        run
        for run in contents.own_runs
        if (run.record.encoder.identity in encoders if run.record.mode == "trial" else cell_of(run) in cells)
    ]


def _spent_weights(run: Run, contents: Contents) -> list[Path]:
    """List the checkpoints of a finished run, unless they hold something that its model file lacks."""
    record = run.record
    if not (record.trained_steps and record.metrics) or contents.is_starting_point(run.folder):
        return []
    checkpoints = files.matching(run.folder, files.CHECKPOINT)
    spent = [*files.matching(run.folder, LAST_CHECKPOINT_NAME), *checkpoints]
    if record.mode == "trial":  # Only its score is ever read.
        return [*spent, *files.matching(run.folder, re.escape(ENCODER_NAME))]
    config = config_text(run.folder)
    may_average = not config or "EMAHook" in config
    return [] if may_average or len(checkpoints) > USUAL_CHECKPOINTS or not run.has(MODEL_NAME) else spent


def add_models(selection: Selection, kept_names: list[str]) -> None:
    """Add the model files of the probes that can be fitted again, but for those of some encoders."""
    contents = selection.contents
    kept = {run.folder for name in kept_names for run in runs_of_encoder(contents, name)}
    probes = [run for run in _probes_with_model(selection) if run.folder not in kept]
    selection.models = [run.folder for run in probes if _can_fit_again(run)]
    kind = f"models of {counted(len(selection.models), 'frozen run')}"
    selection.add(kind, [folder / MODEL_NAME for folder in selection.models])
    if stuck := len(probes) - len(selection.models):
        selection.notes.append(
            f"{counted(stuck, 'model')} could not be made again, and will stay: the encoder file or the data has "
            "moved or changed, or the run's config.py is lost."
        )


def note_models(selection: Selection) -> None:
    """Say what the probes' models take, which is most of many a board."""
    if probes := _probes_with_model(selection):
        size = format_size(size_of(run.folder / MODEL_NAME for run in probes))
        selection.notes.append(
            f"The models of {counted(len(probes), 'frozen run')} stay, and take {size}, since each holds its encoder. "
            "--models frees them, and --keep NAME spares those of one encoder."
        )


def _probes_with_model(selection: Selection) -> list[Run]:
    contents = selection.contents
    staying = (run for run in contents.own_runs if run.folder not in selection.runs)
    probes = (run for run in staying if not run.record.trained_steps and not contents.is_starting_point(run.folder))
    return [run for run in probes if files.is_plain_file(run.folder / MODEL_NAME)]


def _can_fit_again(run: Run) -> bool:
    """Tell whether a probe's config, encoder and data are still at hand. Else its model may be the only copy."""
    encoder, data_root = config_values(run.folder, "encoder", "data_root")
    if not (encoder and data_root and (run.record.dataset.source or Path(data_root).exists())):
        return False
    with suppress(UserError, OSError, ValueError):
        check_exists(encoder)
        file = Path(split_options(encoder)[0])
        return not file.is_file() or file.stat().st_mtime <= max(run.time, run.record.finished_at or 0)
    return False
