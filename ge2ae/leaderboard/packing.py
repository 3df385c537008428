"""Packs the current runs of a board into one file, with nothing in it that names the machine or its user."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.load import Run
from ge2ae.records.pack import PackedGap, PackedRun, PackIndex, is_pack, write_pack
from ge2ae.records.result import OUTCOMES_NAME, SORTED_SHARDS, Record
from ge2ae.utils.errors import ConfigError, UserError
from ge2ae.utils.storage import fingerprint

#: Stands for the folders of a path that have been left out.
ELIDED = ".../"
#: The folders of an absolute path, which may follow `hf:` or `KEY=`. An address such as `https://a/b` is none.
FOLDERS = re.compile(r"(?<![^\s:=,'\"(\[])(?<!regex:)(?:~[\w.-]*/|/(?=[^\s/]))(?:(?:(?! /|[&?]\w+=)[^/\n])+/)*")

Stored = TypeVar("Stored")


def pack_board(board: Board, path: Path) -> int:
    """Write the pack of a board, and return the number of its runs. Superseded and shipped runs are left out."""
    if path.exists() and not is_pack(path):
        raise ConfigError(f"{path} is no pack of ge2ae's, and would be lost. Move it, or choose another name.")
    tables = [table for table in board.tables if not table.superseded]
    entries = [entry for table in tables for entry in table.entries.values() if not entry.superseded]
    entries = [entry for entry in entries if not entry.is_shipped]
    rows = [(run, entry.name) for entry in entries for run in entry.runs]
    if not rows:
        raise UserError("This board has no current run of its own, so there is nothing to pack.")
    rows += [(run, "") for entry in entries for run in entry.pretrainings]

    by_name = dict(sorted({_folder_name(run): (run, row) for run, row in rows}.items()))
    index = PackIndex(
        runs={name: PackedRun(row, run.digest, run.suite) for name, (run, row) in by_name.items()},
        gaps=[
            PackedGap(entry.name, each.cell, each.status)
            for entry in entries
            for each in sorted(entry.missing, key=lambda each: str(each.cell))
        ],
    )
    runs = [run for run, _ in by_name.values()]
    write_pack(path, without_paths(index), map(_files, runs))
    return len(runs)


def shareable(record: Record) -> Record:
    """Return a record without absolute paths, and without the notes that name the dataset's files."""
    notes = [SORTED_SHARDS] if any(note.startswith(SORTED_SHARDS) for note in record.dataset.notes) else []
    source, mark, options = record.encoder.source.partition("?")
    encoder = replace(record.encoder, source=source + mark + unquote(options))  # A path among them is quoted.
    elided = without_paths(replace(record, encoder=encoder, dataset=replace(record.dataset, notes=notes)))
    return replace(elided, class_scores=record.class_scores)  # A class may be named `/m/01g317`.


def without_paths(stored: Stored) -> Stored:
    """Return a copy of a dataclass in which each absolute path keeps only its last part."""
    return msgspec.convert(_elide(msgspec.to_builtins(stored)), type(stored))


def _elide(value: Any) -> Any:
    if isinstance(value, dict):
        return {_elide(key): _elide(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_elide(each) for each in value]
    if not isinstance(value, str) or value.startswith("regex:"):
        return value
    return FOLDERS.sub(ELIDED, value)


def _files(run: Run) -> tuple[Record, bytes | None]:
    return shareable(run.stored_record or run.record), run.outcomes_file() if run.has(OUTCOMES_NAME) else None


def _folder_name(run: Run) -> str:
    """Name a run within a pack. One run key may have been scored on several versions of the same files."""
    task = re.sub(r"[^\w-]", "_", run.record.task, flags=re.ASCII)
    return f"{task}_{fingerprint([run.record.run_key, run.digest])}"
