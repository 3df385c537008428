"""One sentence on who has the best scores, and whether that is more than noise."""

import math

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.contest import Covers, Gain
from ge2ae.leaderboard.naming import title
from ge2ae.leaderboard.overall import Group
from ge2ae.leaderboard.tables import Table

ORDINALS = ("first", "second", "third")
MOST_NAMES, MOST_DIGITS = 3, 8
LEFT_OUT = {
    Covers.ONE_SEED: "runs with one seed leave seed noise out",
    Covers.SEEDS: "records without outcomes leave the noise of the test images out",
}


def verdict(board: Board) -> str:
    groups = [group for group in board.groups if group.tables]
    if not groups:
        return "No table has current scores of two encoders, so there is nothing to compare."
    if len(groups) == 1:
        others = [group.standings[0].encoder for group in board.groups if not group.tables]
        apart = f"; {_listed(others)} {'are' if others[1:] else 'is'} in no ranked table" if others else ""
        return f"{_of_group(groups[0], board)}{apart}."
    clauses = [f"in the {ordinal}, {_of_group(group, board)}" for ordinal, group in zip(ORDINALS, groups, strict=False)]
    return f"The encoders form {len(board.groups)} groups with no table in common: {'; '.join(clauses)}."


def _of_group(group: Group, board: Board) -> str:
    firsts, tables = [each.encoder for each in group.standings if each.rank == 1], group.tables
    if len(tables) == 1 < len(board.tables):
        kinds = [f"in {title(tables[0])}"]
    else:
        kinds = ["on synthetic data"] * all(table.is_synthetic for table in tables)
    kinds += ["by smoke recipes"] * tables[0].protocol.startswith("smoke")
    if len(firsts) > 1:
        where = " ".join(["", *[f"over {len(tables)} tables"] * (len(tables) > 1), *kinds])
        return f"{_listed(firsts)} share the first rank{where}, so none of them leads"

    best = group.standings[0]
    if len(tables) == 1:
        opening = " ".join([best.encoder, "has the best score", *kinds]) + f", {_lead(tables[0])}"
    else:
        scope = (
            f"{len(tables)} tables"
            if best.tables == len(tables)
            else f"the {best.tables} of {len(tables)} tables that have it"
        )
        opening = " ".join([best.encoder, f"ranks first over {scope}", *kinds])
        if (won := sum(table.rivals[0].name == best.encoder for table in tables)) < best.tables:
            opening += f", with the best score in {won or 'none'}"
    covered = {gain.interval.covers for table in tables for gain in _gains_over(best.encoder, table) if gain.interval}
    if group.not_behind:
        return f"{opening}, but it is not ahead of {_listed(group.not_behind)} on the tables that they share"
    if not covered:
        return f"{opening}, but telling that from noise needs two seeds or the outcome of each image"
    if group.close_behind:
        return f"{opening}, but its lead over {_listed(group.close_behind)} is not shown to be more than noise"
    limits = [f"it shares no ranked table with {_listed(group.unmet)}"] if group.unmet else []
    limits += [text for covers, text in LEFT_OUT.items() if covers in covered]
    return f"{opening}, and its lead is more than noise" + (f", though {' and '.join(limits)}" if limits else "")


def _gains_over(name: str, table: Table) -> list[Gain]:
    best = next((entry for entry in table.rivals if entry.name == name), None)
    return [table.gain(entry, best, table.metrics[0]) for entry in table.rivals if entry is not best] if best else []


def _lead(table: Table) -> str:
    (best, second, *_), metric = table.rivals, table.metrics[0]
    (value, interval), digits = table.gain(best, second, metric), table.digits(metric)
    if least := min(filter(None, [value, abs(interval.low) if interval else 0]), default=0):
        digits = min(max(digits, -math.floor(math.log10(least))), MOST_DIGITS)  # So that no lead reads as 0.0.
    bounds = f" (95% interval {interval.low:.{digits}f} to {interval.high:.{digits}f})" if interval else ""
    return f"{value:.{digits}f} ahead of {second.name} in {metric}{bounds}"


def _listed(names: list[str]) -> str:
    *most, last = (
        names if len(names) <= MOST_NAMES else [*names[: MOST_NAMES - 1], f"{len(names) - MOST_NAMES + 1} others"]
    )
    return f"{', '.join(most)} and {last}" if most else last
