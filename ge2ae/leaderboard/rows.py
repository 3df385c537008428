"""Decides which runs share a row, and names the rows.

The runs in folders are the user's own, and get their rows first. A pack's runs change none of those rows' names. They
join a row only if it has the same weights, and else keep the row that they had on the board that was packed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ge2ae.encoders.spec import has_default_name
from ge2ae.leaderboard.load import MissingRun, Packed, Run, Superseded
from ge2ae.records.job import ResultKey


class RowKey(NamedTuple):
    """What the runs of one row have in common."""

    #: The encoder's group, or its identity where the group does not tell it from another.
    encoder: str
    is_superseded: bool
    #: The name by which the user keeps it apart from other seeds of its group, or that it has in its pack.
    given_name: str = ""
    #: The name of the pack that it comes from.
    pack: str = ""


class Rows:
    """The row of each finished and each missing run.

    Attributes:
        names: The name of each row.
    """

    def __init__(
        self, runs: Sequence[Run], missing: Sequence[MissingRun], superseded: Superseded, baseline: str | None
    ) -> None:
        own = [run for run in runs if not run.packed]
        self._by_identity = _row_keys(own, superseded)
        self._own_rows = set(self._by_identity.values())
        given = {(self.of_run(run), run.record.encoder.group, run.record.encoder.name) for run in own}
        given |= {(self.of_missing(each), each.cell.group, each.cell.encoder) for each in missing if not each.packed}
        self.names = _row_names(given, baseline, superseded)

        self._of_packed: dict[Packed, RowKey] = {}
        self._add_packed(runs)
        received = {*self._by_identity.values(), *map(self.of_missing, missing)} - self.names.keys()
        self.names |= _received_names(received, self.names.values())

    def of_run(self, run: Run) -> RowKey:
        return self._by_identity[run.record.encoder.identity]

    def of_missing(self, missing: MissingRun) -> RowKey:
        cell, packed = missing.cell, missing.packed
        if packed:
            return self._of_packed.get(packed) or _packed_row_key(cell.group, packed)
        return _missing_row_key(cell, self._own_rows)

    def _add_packed(self, runs: Sequence[Run]) -> None:
        """Join each row of a pack to the row that has some of its weights, unless the two disagree on a seed."""
        seed_of = {run.record.encoder.identity: run.record.pretrain_seed for run in runs}
        identities_of: dict[Packed, set[str]] = defaultdict(set)
        for run in runs:
            if run.packed:
                identities_of[run.packed].add(run.record.encoder.identity)
        for packed in sorted(identities_of, key=lambda each: (each.pack.path, each.row)):
            identities = identities_of[packed]
            new = identities - self._by_identity.keys()
            row = _packed_row_key(min(new or identities), packed)
            shared = {self._by_identity[identity] for identity in identities - new}
            taken = {seed_of[identity] for identity, each in self._by_identity.items() if each in shared}
            if len(shared) == 1 and not any(seed_of[identity] in taken for identity in new):
                (row,) = shared
            self._of_packed[packed] = row
            self._by_identity |= dict.fromkeys(new, row)


def _packed_row_key(encoder: str, packed: Packed) -> RowKey:
    return RowKey(encoder, False, packed.row, packed.pack.path.stem)


def _received_names(rows: set[RowKey], own_names: Iterable[str]) -> dict[RowKey, str]:
    """Name the rows of packs. Where another row has the name too, add the pack's, and then the start of a hash."""
    own_names = list(own_names)
    names = {row: row.given_name for row in rows}
    for pattern in ("{0.given_name} ({0.pack})", "{0.given_name} ({0.pack} {0.encoder:.6})"):
        uses = Counter([*own_names, *names.values()])
        names = {row: pattern.format(row) if uses[name] > 1 else name for row, name in names.items()}
    return names


def _row_keys(runs: Sequence[Run], superseded: Superseded) -> dict[str, RowKey]:
    """Return the row of each identity. Encoders that differ though group and seed are equal get a row each."""
    records = [run.record for run in runs]
    given_names = _given_names(runs)
    identities = [record.encoder.identity for record in records]
    group_rows = {
        identity: RowKey(record.encoder.group, identity in superseded.encoders, given_names[identity])
        for record, identity in zip(records, identities, strict=True)
    }
    identities_of_seed = defaultdict(set)
    for record, identity in zip(records, identities, strict=True):
        identities_of_seed[group_rows[identity], record.pretrain_seed].add(identity)
    ambiguous = {row for (row, _), found in identities_of_seed.items() if len(found) > 1}
    return {
        identity: RowKey(identity, row.is_superseded) if row in ambiguous else row
        for identity, row in group_rows.items()
    }


def _given_names(runs: Sequence[Run]) -> dict[str, str]:
    """Return the name that the user has given to each identity, or `""` unless the names within its group differ."""
    latest = {run.record.encoder.identity: run.record.encoder for run in sorted(runs, key=lambda run: run.time)}
    names = {}
    of_group = defaultdict(set)
    for identity, encoder in latest.items():
        is_chosen = encoder.method != "untrained" and not has_default_name(encoder.source, encoder.name)
        names[identity] = encoder.name if is_chosen else ""
        of_group[encoder.group].add(names[identity])
    return {identity: name if len(of_group[latest[identity].group]) > 1 else "" for identity, name in names.items()}


def _missing_row_key(cell: ResultKey, rows: set[RowKey]) -> RowKey:
    named = RowKey(cell.group, False, cell.encoder)
    return named if named in rows else RowKey(cell.group, is_superseded=False)


def _row_names(
    given: Iterable[tuple[RowKey, str, str]], baseline: str | None, superseded: Superseded
) -> dict[RowKey, str]:
    """Name each row by the first name that it still has, with the start of its hash where rows share that name.

    `given` has each row with the group and the name of each of its runs.
    """

    def preference(candidate: tuple[RowKey, str, str]) -> tuple[object, ...]:
        _, group, name = candidate
        return (group, name) in superseded.names, name != baseline, candidate

    names: dict[RowKey, str] = {}
    for row, _, name in sorted(given, key=preference):
        names.setdefault(row, name)

    uses = Counter((name, row.is_superseded) for row, name in names.items())
    marked = {}
    for row, name in names.items():
        marks = ["superseded"] if row.is_superseded else []
        if uses[name, row.is_superseded] > 1:
            marks.append(row.encoder[:6])
        marked[row] = f"{name} ({' '.join(marks)})" if marks else name
    return marked
