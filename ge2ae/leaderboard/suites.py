"""How much of a versioned suite a board holds, and how that departs from the suite."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import chain

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.table import Entry
from ge2ae.records.job import SuitePlace
from ge2ae.utils.errors import format_list


def suite_statement(board: Board) -> str:
    """Say for each suite whether it is whole and unchanged. Commands with different cuts add up in one folder."""
    current = [table for table in board.tables if not table.superseded]
    # By suite, encoder and task, the changes of each finished task.
    finished: dict[tuple[str, int], dict[str, dict[int, set[str]]]] = defaultdict(lambda: defaultdict(dict))
    entries = [entry for table in current for entry in table.entries.values() if not entry.superseded]
    # A task with a list of splits or shots has several tables, and needs them all.
    unfinished = {(entry.name, each.cell.suite) for entry in entries for each in entry.missing}
    for entry in entries:
        places = _places(entry)
        for place in places:
            tasks = finished[place.suite, place.tasks][entry.name]
            changes = {change for each in places for change in each.changes}
            # Of several versions of one task, the one nearest to the suite counts.
            if not entry.missing and (entry.name, place) not in unfinished:
                tasks[place.index] = min(changes, tasks.get(place.index, changes), key=len)

    sentences = []
    for (suite, total), encoders in finished.items():
        alike = defaultdict(list)
        for name, tasks in encoders.items():
            alike[describe_extent(tasks, total)].append(name)
        for extent, names in alike.items():
            whose = f" for {format_list(names)}" if len(alike) > 1 else ""
            sentences.append(f"The suite {suite} is {extent}{whose}.")

    places_of_tables = [[place for entry in table.entries.values() for place in _places(entry)] for table in current]
    places = list(chain.from_iterable(places_of_tables))
    sentences += filter(None, dict.fromkeys(place.about for place in places))
    nearest = {(place.suite, place.index): place for place in sorted(places, key=lambda place: -len(place.changes))}
    others = sum(set(nearest.values()).isdisjoint(own) for own in places_of_tables)
    if sentences and others > 0:
        sentences.append(f"The board also has {others} other table{'s' * (others > 1)}.")
    return " ".join(sentences)


def describe_extent(tasks: Mapping[int, Collection[str]], total: int) -> str:
    """Say whether these are all of a suite's tasks, and unchanged. `tasks` has the changes of each by its index."""
    size = "whole" if len(tasks) == total else f"cut to {len(tasks)} of its {total} tasks"
    changes = {change for own in tasks.values() for change in own}
    settings_first = sorted(changes, key=lambda change: ("=" not in change, change))
    return f"{size} and changed ({format_list(settings_first)})" if changes else f"{size} and unchanged"


def _places(entry: Entry) -> list[SuitePlace]:
    return list(filter(None, [*(run.suite for run in entry.runs), *(each.cell.suite for each in entry.missing)]))
