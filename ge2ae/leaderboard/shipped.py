"""The records of known encoders that ship with ge2ae, and where they stand on a user's board.

They join a board once it is built, so that they supersede, rename and split nothing on it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ge2ae.leaderboard.board import Board, build_board, score_table
from ge2ae.leaderboard.load import Run, collect_runs
from ge2ae.leaderboard.table import Apart, Entry, Table
from ge2ae.tasks import all_tasks

#: It has a folder for each run. `results/README.md` says how they get there.
RECORDS = Path(__file__).with_name("shipped_records")


def shipped_runs() -> list[Run]:
    """Read the shipped records. Each encoder's name ends in `(shipped)`, which thus reaches every format."""
    runs = []
    for run in collect_runs([RECORDS]).runs:
        encoder = replace(run.record.encoder, name=f"{run.record.encoder.name} (shipped)")
        runs.append(replace(run, record=replace(run.record, encoder=encoder), is_shipped=True))
    return runs


def with_shipped(board: Board, everything: bool = False) -> Board:
    """Add the shipped encoders to each table with their protocol and data, and set the others on its dataset apart.

    Args:
        board: The user's board, whose tables are changed.
        everything: Whether to show those on other tasks and datasets too.
    """
    current = [table for table in board.tables if table.ranked_entries and table.is_ranked and not table.is_synthetic]
    runs = [run for run in shipped_runs() if everything or _tables_beside(run, current)]
    apart = []
    joining = []
    for shipped in build_board(runs).tables:
        beside = _tables_beside(shipped.runs[0], current)
        home = next((table for table in beside if not _differences(shipped, table)), None)
        for entry in shipped.scored:
            if any(_has_encoder(table, entry) for table in ([home] if home else beside)):
                continue
            if home:
                joining.append((home, entry))
            else:
                apart.append(_set_apart(shipped, entry, beside))

    for table, entry in joining:
        table.entries[entry.name] = Entry(entry.name, entry.runs, images_per_second=entry.images_per_second)
    for table in {id(table): table for table, _ in joining}.values():
        score_table(table, all_tasks().get(table.task), table.metrics[0])
    return replace(board, apart=apart, shows_known=True)


def _tables_beside(run: Run, tables: Sequence[Table]) -> list[Table]:
    """Return the tables of a run's task that have its files, or a public dataset of its name."""
    dataset = run.record.dataset
    return [
        table
        for table in tables
        if table.task == run.record.task
        and (table.dataset_fingerprint == dataset.fingerprint or _public_name(table) == _plain_name(dataset.name))
    ]


def _public_name(table: Table) -> str | None:
    """Return the name of a dataset that was fetched, or that a suite has named. Any folder may be called `mnist`."""
    return _plain_name(table.dataset) if table.source or any(run.suite for run in table.runs) else None


def _plain_name(dataset: str) -> str:
    """Give `CIFAR-10`, `cifar10` and the catalogue's `cifar10-mieb` one name."""
    return re.sub(r"-mieb$|[-_ ]", "", dataset.lower())


def _differences(shipped: Table, table: Table) -> list[str]:
    """Say what keeps a shipped table from being one with the user's."""
    differences = []
    digests = {run.digest for run in table.runs} - {None}
    if shipped.dataset_fingerprint != table.dataset_fingerprint or digests != {shipped.runs[0].digest}:
        differences.append("other data files")
    if shipped.protocol_fingerprint != table.protocol_fingerprint:
        is_namesake = shipped.protocol.text == table.protocol.text
        differences.append("other data options or another recipe" if is_namesake else "another protocol")
    if not differences and not all(table.metrics[0] in entry.scores for entry in shipped.scored):
        differences.append("other metrics")
    return differences


def _has_encoder(table: Table, shipped: Entry) -> bool:
    return any(
        run.record.encoder.identity == shipped.first.encoder.identity or entry.name == shipped.name
        for entry in table.ranked_entries
        for run in entry.runs
    )


def _set_apart(shipped: Table, entry: Entry, beside: Sequence[Table]) -> Apart:
    if not beside:
        return Apart(shipped, entry, shipped.metrics[0], "no table has its task and data")
    nearest = min(beside, key=lambda table: len(_differences(shipped, table)))
    metric = nearest.metrics[0] if nearest.metrics[0] in entry.scores else shipped.metrics[0]
    return Apart(shipped, entry, metric, ", ".join(_differences(shipped, nearest)), (nearest.task, nearest.dataset))
