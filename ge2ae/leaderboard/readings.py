"""Tells apart the encoders that have the same weights, and another image processor or projection."""

from collections.abc import Sequence
from dataclasses import replace

from ge2ae.leaderboard.load import MissingRun, Packed, Run
from ge2ae.utils.storage import fingerprint


def told_apart(runs: Sequence[Run], missing: Sequence[MissingRun]) -> tuple[list[Run], list[MissingRun]]:
    """Give each reading of the same weights but the first a hash and a group of its own, and so a row.

    Only `few-shot` records a reading. The other runs of an encoder go with the latest reading of its name.
    """
    first: dict[str, str] = {}
    of_name: dict[tuple[object, ...], str | None] = {}

    def mark_of(run: Run) -> str | None:
        encoder = run.record.encoder
        if encoder.reading is None:
            return of_name.get(_name(run.packed, encoder.group, encoder.name))
        return None if encoder.reading == first.setdefault(encoder.identity, encoder.reading) else encoder.reading

    for run in sorted((run for run in runs if run.record.encoder.reading), key=lambda run: (not run.is_own, run.time)):
        of_name[_name(run.packed, run.record.encoder.group, run.record.encoder.name)] = mark_of(run)
    return (
        [_marked_run(run, mark) if (mark := mark_of(run)) else run for run in runs],
        [_marked_cell(each, of_name.get(_name(each.packed, each.cell.group, each.cell.encoder))) for each in missing],
    )


def _name(packed: Packed | None, group: str, name: str) -> tuple[object, ...]:
    """Return a key for an encoder's name, which a pack shares with no other."""
    return packed and packed.pack, group, name


def _marked_run(run: Run, mark: str) -> Run:
    encoder = run.record.encoder
    marked = replace(
        encoder, content_hash=fingerprint([encoder.content_hash, mark]), group=fingerprint([encoder.group, mark])
    )
    return replace(run, record=replace(run.record, encoder=marked), stored_record=run.record)


def _marked_cell(missing: MissingRun, mark: str | None) -> MissingRun:
    cell = missing.cell
    return replace(missing, cell=replace(cell, group=fingerprint([cell.group, mark]))) if mark else missing
