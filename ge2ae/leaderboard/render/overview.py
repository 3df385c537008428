"""The tables that set many scores side by side, with the ranks and the means over datasets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.families import count_votes
from ge2ae.leaderboard.render.grid import (
    EMPTY_CELL,
    Cell,
    Note,
    TextTable,
    mark_notes,
    rank_cell,
    score_cell,
    table_notes,
)
from ge2ae.leaderboard.render.series import Column, Series, find_series, has_column
from ge2ae.leaderboard.stats.ranking import RankGroup
from ge2ae.leaderboard.table import Table, table_title, with_remarks
from ge2ae.tasks import BALANCED_METRIC

RANK_LEGEND = (
    "The rank compares each two encoders on the tables that both have, so a table with one row does not count."
)
FAMILY_LEGEND = "The splits of one fit share one vote, and so do several counts of shots."
MEAN_LEGEND = "A mean counts each dataset alike, and needs a score on all of them."
NO_RANK = "a shipped encoder has a rank only if it is in every table that counts."
#: With more tables than this, each series has an overview of its own, and what is left is set in parts.
MAX_COLUMNS = 8


class _Names(NamedTuple):
    """The rows of a group's overviews."""

    #: The cell of each encoder's rank, the best first.
    ranks: dict[str, Cell]
    is_ranked: bool
    has_family: bool
    notes: list[Note]


def overviews(board: Board) -> Iterator[TextTable]:
    """Yield the overviews of each rank group's tables. A lone table needs none, and neither does a lone score."""
    if len(board.tables) < 2:
        return
    group_of = {rank.encoder: number for number, group in enumerate(board.groups) for rank in group.ranks}
    tables_of: list[list[Table]] = [[] for _ in board.groups]
    for table in board.tables:
        if not table.superseded:
            for number in {group_of[name] for name in table.entries if name in group_of}:
                tables_of[number].append(table)

    for number, (group, tables) in enumerate(zip(board.groups, tables_of, strict=True), 1):
        if group.tables or len(tables) > 1:
            title = f"Overview of group {number}" if len(board.groups) > 1 else "Overview"
            # Encoders whose runs have all failed have no rank, and neither have some shipped ones.
            entries = [entry for table in tables for entry in table.entries.values()]
            unranked = [entry.name for entry in entries if not entry.superseded and entry.name not in group_of]
            for overview in _overviews_of_group(title, tables, _names(group, unranked, board)):
                yield replace(overview, group=number)


def in_parts(columns: list, limit: int) -> list[list]:
    """Split columns into as few parts of one width as fit within `limit`."""
    width = math.ceil(len(columns) / math.ceil(len(columns) / limit))
    return [columns[start : start + width] for start in range(0, len(columns), width)]


def with_means(columns: Sequence[Column], series: Sequence[Series]) -> list[Column | Series]:
    """Put each series, which stands for its mean, after the last of its columns."""
    placed: list[Column | Series] = []
    for column in columns:
        placed += [column, *(each for each in series if has_column(each.columns[-1:], column))]
    return placed


def overview_cell(column: Column | Series, encoder: str) -> Cell:
    """Return an encoder's score, or its mean over a series."""
    if isinstance(column, Series):
        mean = column.mean(encoder)
        return Cell(EMPTY_CELL) if mean is None else Cell(f"{mean:.1f}", mean)
    return score_cell(column[0], encoder, column[1], with_spread=False)


def dataset_heading(table: Table) -> str:
    """Name a dataset with what was scored, since a reader takes a bare name for its own test split."""
    heading = table.dataset
    if table.is_synthetic:
        heading += " (synthetic data)"
    if table.first and table.first.dataset.is_cross_validated:
        heading += " (cross-validated)"
    if table.first and table.first.dataset.is_held_out:
        heading += " (held-out training images)"
    return heading


def _names(group: RankGroup, unranked: Sequence[str], board: Board) -> _Names:
    ranks = {rank.encoder: rank_cell(rank) for rank in group.ranks} | dict.fromkeys(unranked, Cell(EMPTY_CELL))
    guests = [name for name in dict.fromkeys(unranked) if name in board.guests]
    notes = [Note(", ".join(guests), NO_RANK)] if guests and group.tables else []
    return _Names(ranks, bool(group.tables), count_votes(group.tables) < len(group.tables), notes)


def _overviews_of_group(title: str, tables: Sequence[Table], names: _Names) -> Iterator[TextTable]:
    columns = [(table, next(iter(table.metrics), "")) for table in tables]
    series = find_series(columns)
    if len(columns) <= MAX_COLUMNS:
        yield _overview(title, with_means(columns, series), names)
        return
    averaged = [column for each in series for column in each.columns]
    every = with_means(columns, series)
    summary = [each for each in every if isinstance(each, Series) or not has_column(averaged, each)]
    if len(summary) == 1:
        yield _series_overview(title, series[0], names)
        return
    for number, part in enumerate(in_parts(summary, MAX_COLUMNS), 1):
        yield _overview(f"{title}, part {number}" if number > 1 else title, part, names)
    for each in series:
        yield _series_overview(title, each, names._replace(is_ranked=False, notes=[]))


def _overview(title: str, columns: Sequence[Column | Series], names: _Names) -> TextTable:
    """Set the first metric of some tables side by side, with its interval."""
    headings = [each.heading if isinstance(each, Series) else _heading(*each) for each in columns]
    return _text_table(title, "Each task's first metric, unless another is named.", columns, headings, names)


def _series_overview(title: str, series: Series, names: _Names) -> TextTable:
    """Set the encoders against the datasets, as a paper does. The mean comes first, to stay in view."""
    tables = [table for table, _ in series.columns]
    headings = ["mean"]
    for table in tables:
        splits = [word for word in table.variant if word == f"{table.split} split"]
        headings.append(with_remarks(dataset_heading(table), splits))
    caption = f"Protocol {tables[0].protocol.text}. Each dataset's own table has the intervals."
    title = ", ".join(filter(None, [f"{title}: {series.name} on {series.size} datasets", series.metric]))
    return _text_table(title, caption, [series, *series.columns], headings, names, is_short=True)


def _text_table(
    title: str,
    caption: str,
    columns: Sequence[Column | Series],
    headings: Sequence[str],
    names: _Names,
    is_short: bool = False,
) -> TextTable:
    header = ["encoder", "rank"] if names.is_ranked else ["encoder"]
    if names.is_ranked:
        caption += f" {RANK_LEGEND}"
    if names.is_ranked and names.has_family:
        caption += f" {FAMILY_LEGEND}"
    if any(isinstance(each, Series) for each in columns):
        caption += f" {MEAN_LEGEND}"
    tables = {place: each[0] for place, each in enumerate(columns, len(header)) if not isinstance(each, Series)}
    rows = []
    for encoder, rank in names.ranks.items():
        row = [Cell(encoder), rank] if names.is_ranked else [Cell(encoder)]
        scores = [overview_cell(column, encoder) for column in columns]
        rows.append(row + [score.without_interval() if is_short else score for score in scores])
    notes = [*mark_notes(rows), *names.notes]
    notes += [note for each in columns if isinstance(each, Series) for note in each.notes]
    notes += table_notes(each for each in columns if not isinstance(each, Series))
    return TextTable(title, caption, [*header, *headings], rows, notes, column_tables=tables)


def _heading(table: Table, metric: str) -> str:
    """Name a column, with its metric unless a reader would assume that one."""
    label = table.label(metric)
    is_assumed = table.first is None or (label == next(iter(table.first.metrics)) and label != BALANCED_METRIC)
    return table_title(table) if is_assumed else f"{table_title(table)}, {label}"
