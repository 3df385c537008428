"""Which tables a rendered board has, in their order."""

from dataclasses import replace

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.render.cautions import Cautions
from ge2ae.leaderboard.render.grid import Cell, TextTable, full_table, mark_notes, score_cell
from ge2ae.leaderboard.render.overview import overviews
from ge2ae.leaderboard.render.reported import as_text_table, mieb_beside
from ge2ae.leaderboard.render.variations import variation_tables

APART_TITLE = "Shipped, and not comparable"
APART_CAPTION = "These were measured with ge2ae in another way than the tables above, and are in no rank or verdict."


def text_tables(board: Board) -> list[TextTable]:
    """Return the overviews, the families side by side, each table in full, and the known encoders that stand apart."""
    cautions = Cautions(board)
    tables = [*overviews(board), *variation_tables(board)]
    tables += [full_table(table, board.baseline, cautions) for table in board.tables]
    if board.apart:
        tables.append(_apart_table(board))
    return tables + [as_text_table(table) for table in mieb_beside(board)]


def _apart_table(board: Board) -> TextTable:
    rows = []
    for table, entry, metric, reason, _ in board.apart:
        score = replace(score_cell(table, entry.name, metric), bold=False, entry=None)
        texts = [entry.name, f"{table.task} on {table.dataset}", table.protocol.text, table.label(metric)]
        rows.append([*map(Cell, texts), score, Cell(str(entry.scores[metric].count)), Cell(reason)])
    header = ["encoder", "table", "protocol", "metric", "score", "seeds", "why it stands apart"]
    return TextTable(APART_TITLE, APART_CAPTION, header, rows, mark_notes(rows), is_apart=True)
