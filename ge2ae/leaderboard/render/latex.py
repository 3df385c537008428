"""LaTeX: a whole document of booktabs tables, or one `table` to paste into a paper."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.families import short_titles
from ge2ae.leaderboard.render.cautions import Cautions, data_cautions
from ge2ae.leaderboard.render.grid import (
    EMPTY_CELL,
    LEGEND,
    MARKS,
    SIGNATURE,
    Cell,
    Note,
    TextTable,
    mark_notes,
    one_line,
    rank_cell,
)
from ge2ae.leaderboard.render.overview import (
    MAX_COLUMNS,
    MEAN_LEGEND,
    dataset_heading,
    in_parts,
    overview_cell,
    with_means,
)
from ge2ae.leaderboard.render.reported import HEADING, reported_text_tables
from ge2ae.leaderboard.render.series import Column, Series, find_series, has_column
from ge2ae.leaderboard.render.sheets import text_tables
from ge2ae.leaderboard.render.variations import DROP_LEGEND, drop_cells
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.leaderboard.stats.drops import split_pairs
from ge2ae.leaderboard.suites import suite_statement
from ge2ae.leaderboard.table import Table
from ge2ae.utils.errors import ConfigError, UserError

ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        **{character: f"{{{character}}}" for character in "[]*-`!?"},  # No optional argument, and no ligature.
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
        "★": r"$\star$",
    }
)
#: pdfLaTeX has no glyphs beyond Latin. It shows such a character's code, and XeLaTeX the character itself.
PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \newcommand{\spellout}[1]{\DeclareUnicodeCharacter{#1}{\textlangle U+#1\textrangle}}
\else
  \usepackage{fontspec}
  \newcommand{\spellout}[1]{\IfFontExistsTF{Noto Serif CJK SC}{\setmainfont{Noto Serif CJK SC}}{}}
\fi
\newcommand{\fitwidth}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}"""
#: In a table to paste, an interval has only its mark escaped.
MARK_ESCAPES = str.maketrans({mark: mark.translate(ESCAPES) for mark in MARKS.values()})
LAST_LATIN = "\u00ff"
DEFAULT_LABEL = "tab:transfer"
PAPER_LEGEND = (
    "Scores are means over seeds, with 95% intervals over the test images and the seeds. "
    "Bold marks a lead over every other row that is outside that noise."
)


class _Drops(NamedTuple):
    """A column of the table to paste, with each encoder's drop from the first split of a fit."""

    column: Column
    first_split: str
    cells: dict[str, Cell]


_PaperColumn = Column | Series | _Drops


def render(board: Board) -> str:
    """Render a whole document, with the verdict and every table."""
    parts = [_escape(verdict(board)), _escape(LEGEND)]
    parts += map(_table, text_tables(board))
    if board.reported:
        parts.append(rf"\section*{{{HEADING}}}")
        parts += map(_table, reported_text_tables())
    body = "\n\n".join(parts)
    foreign = [rf"\spellout{{{ord(character):04X}}}" for character in sorted(set(body)) if character > LAST_LATIN]
    return "\n".join([f"% {SIGNATURE}", PREAMBLE, *foreign, r"\begin{document}", body, r"\end{document}", ""])


def _table(table: TextTable) -> str:
    """Set one table of the document. It is no float, since LaTeX holds only a few dozen of those."""
    lines = [
        rf"\subsection*{{{_escape(table.title)}}}",
        _escape(table.caption),
        "",
        r"\medskip\noindent\fitwidth{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"  \toprule",
        f"  {_row(map(_escape, table.header))}",
        r"  \midrule",
        *(f"  {_row(map(_cell, row))}" for row in table.rows),
        r"  \bottomrule",
        r"\end{tabular}}",
    ]
    notes = [_escape(str(note)) for note in table.notes]
    return "\n\n".join(["\n".join(lines), *notes])


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    text = rf"\textbf{{{_escape(cell.text)}}}" if cell.bold else _escape(cell.text)
    return f"{text} {_escape(cell.interval)}" if cell.interval else text


def _escape(text: str) -> str:
    return one_line(text).translate(ESCAPES)


def render_paper_table(board: Board, caption: str | None = None, label: str | None = None) -> str:
    """Render one `table` to paste into a paper, with a column for each chosen score, and then one for each drop.

    Args:
        board: The board, or the part of it that `select_board` gives.
        caption: Plain text in place of the verdict. The suite's statement, the legend and the cautions follow it.
        label: The table's LaTeX label. The default is `tab:transfer`.
    """
    current = [table for table in board.tables if table.metrics and not table.superseded]
    columns = board.chosen_columns or [(table, table.metrics[0]) for table in current]
    if not columns:
        raise UserError("No run has finished in these tables, so there is no score to set.")
    label = label or DEFAULT_LABEL
    if not re.fullmatch(r"[A-Za-z0-9:._/+-]+", label):
        raise ConfigError(f"--label {label!r} may hold only letters, digits and : . _ / + -")

    tables = [table for table, _ in columns]
    ranks = {rank.encoder: rank_cell(rank) for group in board.groups for rank in group.ranks}
    present = sorted({entry.name for table in tables for entry in table.scored if not entry.superseded})
    names = board.chosen_rows or sorted(present, key=lambda name: [*ranks, name].index(name))
    # Ranks of different groups would look comparable in one column.
    is_ranked = len(board.groups) == 1 and len(board.groups[0].tables) > 1
    series = find_series(columns)
    blocks = _blocks(columns, series, keeps_order=bool(board.chosen_columns))
    pairs = split_pairs(board.tables)
    later = [(column, *pairs[id(column[0])]) for column in columns if id(column[0]) in pairs]
    drops = [_Drops(column, first, cells) for column, first, pair in later if (cells := drop_cells(pair, column[1]))]
    if len(blocks[-1]) + len(drops) <= MAX_COLUMNS:
        blocks[-1] += drops
    elif drops:
        blocks += in_parts(drops, MAX_COLUMNS)

    tabulars = []
    every_row = []
    for block in blocks:
        has_ranks = is_ranked and block is blocks[-1]
        rows = [[Cell(name), *(_cell_in(column, name) for column in block)] for name in names]
        if has_ranks:
            rows = [[*row, ranks.get(row[0].text, Cell(EMPTY_CELL))] for row in rows]
        tabulars.append(_paper_tabular(_paper_header(block, has_ranks), rows))
        every_row += rows

    notes = [*mark_notes(every_row), *(note for each in series for note in each.notes)]
    notes += _paper_cautions(board, columns, names)
    # The verdict states the suite. Under another caption, a cut or changed one must not pass for the standard.
    opening = [caption, suite_statement(board)] if caption else [verdict(board)]
    legend = [PAPER_LEGEND, MEAN_LEGEND if series else "", DROP_LEGEND.format("the first split") if drops else ""]
    full_caption = " ".join(filter(None, [*opening, *legend, *map(str, notes)]))
    lines = [
        rf"% {SIGNATURE}. It needs \usepackage{{booktabs,graphicx}}.",
        f"% {' '.join(verdict(board).split())}",
        r"\begin{table}[t]",
        r"  \centering",
        rf"  \caption{{{_escape_readably(full_caption)}}}",
        rf"  \label{{{label}}}",
        "\n  \\par\\medskip\n".join(tabulars),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _blocks(columns: list[Column], series: list[Series], keeps_order: bool) -> list[list]:
    """Split many columns into blocks that fit the line. Unless the order is kept, each series has its own."""
    if len(columns) <= MAX_COLUMNS:
        return [with_means(columns, series)]
    if keeps_order:
        return in_parts(with_means(columns, series), MAX_COLUMNS)
    averaged = [column for each in series for column in each.columns]
    others = [column for column in columns if not has_column(averaged, column)]
    wholes: list[list] = [*([*each.columns, each] for each in series), others]
    return [part for whole in wholes if whole for part in in_parts(whole, MAX_COLUMNS)]


def _cell_in(column: _PaperColumn, encoder: str) -> Cell:
    return column.cells.get(encoder, Cell(EMPTY_CELL)) if isinstance(column, _Drops) else overview_cell(column, encoder)


def _paper_tabular(header: list[str], rows: list[list[Cell]]) -> str:
    body = [r"\toprule", *header, r"\midrule", *(_row(map(_paper_cell, row)) for row in rows), r"\bottomrule"]
    lines = [
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"  \begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}",
        *(f"    {line}" for line in body),
        r"  \end{tabular}}",
    ]
    return "\n".join(lines)


def _paper_cautions(board: Board, columns: list[Column], names: list[str]) -> list[Note]:
    """Return each caution once, with all the tables and encoders that it is about."""
    cautions = Cautions(board)
    tables_of: dict[tuple[str, str], list[Table]] = defaultdict(list)
    for table, metric in columns:
        for caution in data_cautions(table, [metric]):
            tables_of[caution, ""].append(table)
        for entry in table.scored:
            if entry.name in names:
                for caution in cautions.warnings(table, entry):
                    tables_of[caution, f"{entry.name} in "].append(table)
    subjects: dict[str, list[str]] = defaultdict(list)
    for (caution, whose), tables in tables_of.items():
        subjects[caution] += [whose + title for title in short_titles(tables, [table for table, _ in columns])]
    return [Note(", ".join(about), caution) for caution, about in subjects.items()]


def _paper_header(columns: list[_PaperColumn], is_ranked: bool) -> list[str]:
    """Return the header's lines: the datasets, each over its neighbouring columns, then the tasks and the metrics."""
    headings = [_paper_headings(column) for column in columns]
    datasets = []
    rules = []
    start = 2
    for name, members in groupby(dataset for dataset, _, _ in headings):
        width = len(list(members))
        datasets.append(rf"\multicolumn{{{width}}}{{c}}{{{_escape_readably(name)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    tasks = [_escape_readably(task) for _, task, _ in headings]
    metrics = [_escape_readably(metric) for _, _, metric in headings]
    if is_ranked:
        metrics.append("Rank")
    return [_row(["", *datasets]), " ".join(rules), _row(["", *tasks]), _row(["Encoder", *metrics])]


def _paper_headings(column: _PaperColumn) -> tuple[str, str, str]:
    """Return a column's dataset, task and metric."""
    if isinstance(column, _Drops):
        dataset, task, _ = _paper_headings(column.column)
        return dataset, task, f"{column.column[1]} drop from {column.first_split}"
    if isinstance(column, Series):
        return f"Mean of {column.size}", column.name, column.metric
    table, metric = column
    return dataset_heading(table), ", ".join([table.task, *table.qualifiers]), table.label(metric)


def _paper_cell(cell: Cell) -> str:
    text = rf"\textbf{{{_escape_readably(cell.text)}}}" if cell.bold else _escape_readably(cell.text)
    return rf"{text} {{\scriptsize {cell.interval.translate(MARK_ESCAPES)}}}" if cell.interval else text


def _escape_readably(text: str) -> str:
    """Escape text for source that people edit: a hyphen keeps its braces only where it would form a dash."""
    return re.sub(r"\{-\}(?!\{-\})", "-", _escape(text))
