"""What the page opens with: a lead for each group, the same for each two encoders, and the contents."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from ge2ae.leaderboard.board import Board, select_board
from ge2ae.leaderboard.render.grid import TextTable
from ge2ae.leaderboard.render.verdict import Lead, pair_names, unranked_clause, verdict_parts

#: With more pairs of encoders in all its tables, a page has only the verdict of all. Each takes a millisecond or so.
MAX_COMPARED_PAIRS = 1000


class PageVerdict(NamedTuple):
    """A verdict as the page sets it."""

    #: Each lead, after the words that say whom it is among. A lone lead needs none.
    leads: list[tuple[str, Lead]]
    remarks: list[str]


def page_verdict(board: Board) -> PageVerdict:
    """Label each lead of a board's verdict. Its groups have the numbers of their overviews."""
    parts = verdict_parts(board)
    number_of = {rank.encoder: number for number, group in enumerate(board.groups, 1) for rank in group.ranks}
    leads = []
    for lead in parts.leads:
        ranks = lead.group.ranks
        labels = [f"Group {number_of[ranks[0].encoder]}: {len(ranks)} encoders"] if len(parts.leads) > 1 else []
        if parts.shipped_leads:
            labels.append("without the shipped encoders" if labels else "Without the shipped encoders")
        leads.append((", ".join(labels), lead))
    leads += [(f"Between {pair_names(lead, board)}", lead) for lead in parts.shipped_leads]
    remarks = ["The groups have no table in common."] if len(parts.leads) > 1 else []
    if parts.unranked:
        remarks.append(f"{unranked_clause(parts.unranked)}.")
    return PageVerdict(leads, [*remarks, *parts.remarks])


def pair_verdicts(board: Board) -> dict[tuple[str, str], PageVerdict]:
    """Return the verdict that `--rows` would give for each two encoders that meet, unless there are too many."""
    names = [sorted(entry.name for entry in table.ranked_entries) for table in board.tables]
    if len(board.encoders) <= 2 or sum(len(each) * (len(each) - 1) // 2 for each in names) > MAX_COMPARED_PAIRS:
        return {}
    pairs = dict.fromkeys(pair for each in names for pair in combinations(each, 2))
    return {pair: page_verdict(select_board(board, pair)) for pair in pairs}


def contents(sheets: Sequence[TextTable]) -> dict[str, list[tuple[str, str]]]:
    """Sort the tables under their groups and tasks. Each has its title, and what that adds to the heading."""
    listed = defaultdict(list)
    # A family side by side follows the tables of its task, so that the tasks keep the board's order.
    for sheet in sorted(sheets, key=lambda sheet: (not sheet.group, sheet.table is None)):
        table = sheet.table or next(iter(sheet.column_tables.values()), None)
        if sheet.group:
            heading, *rest = re.split("[,:] ", sheet.title, maxsplit=1)
            text = rest[0] if rest else "ranks"
        elif table:
            heading = table.task
            text = sheet.title.removeprefix(f"{heading} on ")
        else:
            heading, text = "Not ranked", sheet.title
        listed[heading].append((sheet.title, text))
    return listed
