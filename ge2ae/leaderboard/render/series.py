"""Finds the tables that a paper sets side by side and averages: those of one recipe on several datasets."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from ge2ae.leaderboard.table import Table, recipe_changes, with_remarks
from ge2ae.records.result import PERCENTAGE

#: A table, and one of its metrics.
Column = tuple[Table, str]


class Series(NamedTuple):
    """One score of one task and recipe, on each of several datasets."""

    #: The task, with the recipe if the task has several series.
    name: str
    columns: list[Column]

    def mean(self, encoder: str) -> float | None:
        """Return an encoder's mean over the datasets. It has none unless it has a score on each."""
        scores = []
        for table, metric in self.columns:
            entry = table.entries.get(encoder)
            if entry is None or not entry.scores:
                return None
            scores.append(entry.scores[metric].mean)
        return fmean(scores)


def find_series(columns: Sequence[Column]) -> list[Series]:
    """Group some columns into series. Only percentages are averaged, and no dataset counts twice."""
    alike = defaultdict(list)
    for table, metric in columns:
        if table.is_ranked and table.info(metric) == PERCENTAGE:
            alike[table.task, table.protocol.recipe, *recipe_changes(table)].append((table, metric))
    found = [each for each in alike.values() if 1 < len(each) == len({table.dataset for table, _ in each})]
    uses = Counter(each[0][0].task for each in found)
    firsts = (each[0][0] for each in found)
    names = (with_remarks(table.task, [table.protocol.text] if uses[table.task] > 1 else []) for table in firsts)
    return [Series(name, each) for name, each in zip(names, found, strict=True)]


def has_column(columns: Sequence[Column], column: Column) -> bool:
    """Tell whether a column is among some. To compare tables by their contents would be slow."""
    return any(table is column[0] and metric == column[1] for table, metric in columns)
