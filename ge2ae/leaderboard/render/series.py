"""Finds the tables that a paper sets side by side and averages: those of one recipe on several datasets."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from ge2ae.leaderboard.families import count_votes
from ge2ae.leaderboard.render.grid import Note
from ge2ae.leaderboard.table import Table, recipe_changes, with_remarks
from ge2ae.records.result import PERCENTAGE

#: A table, and one of its metrics. That is empty for a table without a finished run.
Column = tuple[Table, str]


class Series(NamedTuple):
    """One metric of one task and recipe, on each of several datasets."""

    #: The task, with the recipe if the task has several.
    name: str
    metric: str
    columns: list[Column]
    #: Whether its task has other tables beside these.
    is_partial: bool

    @property
    def size(self) -> int:
        """The number of its datasets, where the splits of one fit are one."""
        return count_votes(table for table, _ in self.columns)

    @property
    def heading(self) -> str:
        """The name of its mean."""
        return f"{self.name}, mean {self.metric or 'score'} of {self.size}"

    @property
    def notes(self) -> list[Note]:
        """The datasets of its mean, unless they are all that a reader sees of its task."""
        datasets = ", ".join(dict.fromkeys(table.dataset for table, _ in self.columns))
        texts = [f"it is over {datasets}."] if self.is_partial else []
        if self.size < len(self.columns):
            texts.append("the splits of one fit count once, by their own mean.")
        return [Note(self.heading, text) for text in texts]

    def mean(self, encoder: str) -> float | None:
        """Return an encoder's mean over the datasets. It has none unless it has a score on each."""
        scores = defaultdict(list)
        for table, metric in self.columns:
            entry = table.entries.get(encoder)
            if entry is None or metric not in entry.scores:
                return None
            scores[table.family].append(entry.scores[metric].mean)
        return fmean(map(fmean, scores.values()))


def find_series(columns: Sequence[Column]) -> list[Series]:
    """Group some columns into series. Only percentages are averaged, and no dataset counts twice."""
    by_recipe = defaultdict(list)
    for table, metric in columns:
        if table.is_ranked and table.info(metric) == PERCENTAGE:
            key = (table.task, table.protocol.recipe, table.is_synthetic, *recipe_changes(table))
            by_recipe[key].append((table, metric))

    series = []
    for alike in by_recipe.values():
        first, _ = alike[0]
        has_other_recipes = sum(key[0] == first.task for key in by_recipe) > 1
        name = with_remarks(first.task, [first.protocol.text] if has_other_recipes else [])
        table_count = len({id(table) for table, _ in columns if table.task == first.task})
        for metric in dict.fromkeys([metric for _, metric in alike if metric] or [""]):
            # A table without a finished run belongs to each series, so that no mean passes over it.
            members = [column for column in alike if column[1] in (metric, "")]
            tables = [table for table, _ in members]
            families_of_datasets = {(table.dataset, table.family) for table in tables}
            if count_votes(tables) > 1 and len(families_of_datasets) == len({table.dataset for table in tables}):
                series.append(Series(name, metric, members, is_partial=len(members) < table_count))
    return series


def has_column(columns: Sequence[Column], column: Column) -> bool:
    """Tell whether a column is among some. To compare tables by their contents would be slow."""
    return any(table is column[0] and metric == column[1] for table, metric in columns)
