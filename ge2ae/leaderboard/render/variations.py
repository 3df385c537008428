"""The tables that set a family side by side: the drops from one split to others, and the scores by count of shots."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.families import Variation, shot_variations, split_variations, with_all_labels
from ge2ae.leaderboard.render.grid import (
    EMPTY_CELL,
    Cell,
    Note,
    TextTable,
    difference_cell,
    mark_notes,
    score_cell,
    table_notes,
)
from ge2ae.leaderboard.render.overview import MAX_COLUMNS, in_parts
from ge2ae.leaderboard.stats.drops import SplitPair
from ge2ae.leaderboard.table import Table, table_title
from ge2ae.tasks import CALIBRATION_METRIC

DROP_LEGEND = "A drop is how much worse the same fitted models do than on {}. Its interval covers both sets of images."
CALIBRATION_LEGEND = (
    f"{CALIBRATION_METRIC} is the calibration error. Lower is better, and a small split makes it too high."
)
SHARED_CLASSES = "it has other classes than {}, so the drop is on the classes that both have."
ONE_VOTE = "The {} share one vote in the rank."


def variation_tables(board: Board) -> Iterator[TextTable]:
    """Yield a table for each fit that has scored several splits, and for each list of shots."""
    for splits in split_variations(board.tables):
        others = list(splits.tables)[1:]
        for number, part in enumerate(in_parts(others, MAX_COLUMNS // 2), 1):
            yield _drop_table(splits, part, f", part {number}" if number > 1 else "")
    for shots in shot_variations(board.tables):
        yield _shot_table(shots, with_all_labels(shots, board.tables))


def drop_cells(pair: SplitPair, metric: str) -> dict[str, Cell]:
    """Return the cell of each encoder that has a drop."""
    spec = f"z{pair.first.number_format(metric)}"
    return {encoder: difference_cell(*drop, spec) for encoder, drop in pair.drops(metric).items()}


def _drop_table(splits: Variation, names: Sequence[str], suffix: str) -> TextTable:
    first_name, first = next(iter(splits.tables.items()))
    metric = splits.metric
    encoders = splits.encoders
    header = ["encoder"]
    rows = [[Cell(encoder)] for encoder in encoders]
    column_tables = {}
    notes = []
    obstacles: dict[str, list[str]] = {}

    def add_column(heading: str, table: Table, cells: Iterable[Cell]) -> None:
        column_tables[len(header)] = table
        header.append(heading)
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell)

    def scores(table: Table, metric: str = metric) -> list[Cell]:
        return [score_cell(table, encoder, metric, with_spread=False) for encoder in encoders]

    add_column(first_name, first, scores(first))
    for name in names:
        table = splits.tables[name]
        add_column(name, table, scores(table))
        pair = SplitPair.of(first, table)
        drops = drop_cells(pair, metric)
        if pair.obstacle:
            obstacles.setdefault(pair.obstacle, []).append(name)
        if not drops:
            continue
        for part, whole, own, others in ((pair.first, first, first_name, name), (pair.other, table, name, first_name)):
            if part is not whole:
                add_column(f"{own}, classes of {others}", table, (replace(cell, entry=None) for cell in scores(part)))
                notes.append(Note(name, SHARED_CLASSES.format(first_name)))
        add_column(f"drop on {name}", table, (drops.get(each, Cell(EMPTY_CELL)) for each in encoders))
    legend = [DROP_LEGEND.format(first_name)] if len(header) > 2 + len(names) else []
    shown = {name: splits.tables[name] for name in (first_name, *names)}
    if metric != CALIBRATION_METRIC and any(CALIBRATION_METRIC in table.metrics for table in shown.values()):
        legend.append(CALIBRATION_LEGEND)
        for name, table in shown.items():
            add_column(f"{CALIBRATION_METRIC} on {name}", table, scores(table, CALIBRATION_METRIC))
    caption = " ".join([f"The scores are {_label(splits)}.", *legend, ONE_VOTE.format("splits")])
    notes += [Note(", ".join(own), obstacle) for obstacle, own in obstacles.items()]
    notes = [
        *mark_notes(rows),
        *dict.fromkeys(notes),
        *table_notes((table, metric) for table in column_tables.values()),
    ]
    return TextTable(f"{splits.title}, by split{suffix}", caption, header, rows, notes, column_tables=column_tables)


def _shot_table(shots: Variation, full: Table | None) -> TextTable:
    metric = shots.metric
    header = ["encoder", *(f"{count} shot{'s' * (count != '1')}" for count in shots.tables)]
    column_tables = dict(enumerate(shots.tables.values(), 1))
    rows = [
        [Cell(encoder), *(score_cell(table, encoder, metric, with_spread=False) for table in shots.tables.values())]
        for encoder in shots.encoders
    ]
    notes = []
    full_cells = [_full_cell(full, shots, encoder) for encoder in shots.encoders] if full else []
    if full and any(cell.entry for cell in full_cells):
        column_tables[len(header)] = full
        header.append(f"all ({full.task})")
        rows = [[*row, cell] for row, cell in zip(rows, full_cells, strict=True)]
        text = f"it is {table_title(full)}, fitted to all training images by its own recipe, with its own vote."
        notes.append(Note(header[-1], text))
    caption = (
        f"The scores are {_label(shots)}, by the number of training images of each class. {ONE_VOTE.format('counts')}"
    )
    notes = [*mark_notes(rows), *notes, *table_notes((table, metric) for table in column_tables.values())]
    title = f"{shots.title}, by shots"
    return TextTable(title, caption, header, rows, notes, column_tables=column_tables, curve_metric=metric)


def _full_cell(full: Table, shots: Variation, encoder: str) -> Cell:
    """Return an encoder's score with all labels, unless it ran at another input size than with a few."""
    entries = [table.entries.get(encoder) for table in (full, *shots.tables.values())]
    if len({entry.first.image_size for entry in entries if entry and entry.runs}) > 1:
        return Cell(EMPTY_CELL)
    return score_cell(full, encoder, shots.metric, with_spread=False)


def _label(variation: Variation) -> str:
    return next(table for table in variation.tables.values() if table.metrics).label(variation.metric)
