"""Finds the tables that ask one question several times: those of one fit, and those that differ in shots alone.

They are a family, which has one vote in the ranks.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ge2ae.data.options import as_given
from ge2ae.leaderboard.table import Table, recipe_changes, table_title
from ge2ae.leaderboard.validity import options_of
from ge2ae.records.result import DatasetEntry
from ge2ae.tasks import all_tasks


class Variation(NamedTuple):
    """Some tables of a family that differ in one thing, which is the scored split or the shots."""

    #: By the split's name or the count of shots, in the order in which they are shown.
    tables: dict[str, Table]

    @property
    def first(self) -> Table:
        return next(iter(self.tables.values()))

    @property
    def metric(self) -> str:
        """The metric that ranks its first finished table."""
        return next(table.metrics[0] for table in self.tables.values() if table.metrics)

    @property
    def title(self) -> str:
        """What the titles of its tables have in common."""
        return _shared_title(list(self.tables.values()))

    @property
    def encoders(self) -> list[str]:
        """The current encoders of all its tables, in the order of the first split or of the most shots."""
        tables = sorted(self.tables.values(), key=lambda table: -(table.protocol.shots or 0))
        entries = (entry for table in tables for entry in table.entries.values())
        return list(dict.fromkeys(entry.name for entry in entries if not entry.superseded))


def mark_families(tables: Sequence[Table]) -> None:
    """Give one `family` to all tables that a fit or a list of shots links."""
    for linked in [*_by_fit(tables), *_by_all_but_shots(tables)]:
        families = {table.family for table in linked}
        for table in tables if len(families) > 1 else ():
            if table.family in families:
                table.family = linked[0].family


def count_votes(tables: Iterable[Table]) -> int:
    """Return the number of families among some tables."""
    return len({table.family for table in tables})


def short_titles(tables: Sequence[Table], among: Sequence[Table]) -> list[str]:
    """Name some tables, with one title for each family of which they are all that is `among` others."""
    chosen = set(map(id, tables))
    titles = []
    for table in tables:
        family = [each for each in among if each.family == table.family]
        is_whole = all(id(each) in chosen and each.dataset == table.dataset for each in family)
        titles.append(_shared_title(family if is_whole else [table]))
    return list(dict.fromkeys(titles))


def _shared_title(tables: Sequence[Table]) -> str:
    first = tables[0]
    shared = [word for word in first.variant if all(word in table.variant for table in tables)]
    return table_title(replace(first, variant=shared))


def split_variations(tables: Sequence[Table]) -> Iterator[Variation]:
    """Yield the tables of each fit that has scored several splits, in the order in which the user listed them."""
    for fitted in _by_fit(tables):
        has_one_name = len({table.dataset for table in fitted}) == 1
        by_split: dict[str, Table] = {}
        for table in sorted(fitted, key=lambda table: table.last_asked_for):  # Of two for one split, the later shows.
            name = as_given(table.split or "")
            by_split[name if has_one_name else f"{table.dataset} {name}"] = table
        by_split = dict(sorted(by_split.items(), key=lambda each: each[1].split_place))
        if len(by_split) > 1 and any(table.metrics for table in by_split.values()):
            yield Variation(by_split)


def shot_variations(tables: Sequence[Table]) -> Iterator[Variation]:
    """Yield each set of tables that differ in shots alone, the fewest first. Of two with one count, the later shows."""
    for alike in _by_all_but_shots(tables):
        ordered = sorted(alike, key=lambda table: (table.protocol.shots, table.last_asked_for))
        yield Variation({str(table.protocol.shots): table for table in ordered})


def listed_options(tables: Sequence[Table]) -> dict[int, dict[str, str]]:
    """Return, by a table's id, the lists of splits and of shots that ask for it together with its family."""
    lists: dict[int, dict[str, str]] = defaultdict(dict)
    for splits in split_variations(tables):
        finished = [(table, table.first.dataset) for table in splits.tables.values() if table.first]
        for table, dataset in finished:
            alike = [each for _, each in finished if _asked_with(each) == _asked_with(dataset)]
            if len(alike) > 1 and "eval_split" in dataset.options:
                lists[id(table)]["eval_split"] = ",".join(as_given(each.options["eval_split"]) for each in alike)
    for shots in shot_variations(tables):
        for table in shots.tables.values():
            lists[id(table)]["shots"] = ",".join(shots.tables)
    return lists


def _asked_with(dataset: DatasetEntry) -> Hashable:
    """Return a key that is equal for the splits that one list can name."""
    return dataset.name, frozenset((key, key == "eval_split" or value) for key, value in dataset.options.items())


def with_all_labels(shots: Variation, tables: Sequence[Table]) -> Table | None:
    """Return the table of the probe that is fitted to all training images, if it is comparable with some of shots."""
    first = shots.first
    task = all_tasks().get(first.task)
    kind = task and task.with_all_labels
    found = (table for table in tables if table.task == kind and table.is_ranked and shots.metric in table.metrics)
    return next((table for table in found if _conditions(table) == _conditions(first)), None)


def _by_fit(tables: Sequence[Table]) -> list[list[Table]]:
    found = defaultdict(list)
    for table in tables:
        if table.fits and not table.superseded:
            found[table.task, table.protocol.shots, table.fits[-1].key].append(table)
    return [fitted for fitted in found.values() if len(fitted) > 1]


def _by_all_but_shots(tables: Sequence[Table]) -> list[list[Table]]:
    found = defaultdict(list)
    for table in tables:
        protocol = table.protocol
        if protocol.shots and table.first and not table.superseded:
            recipe = (protocol.preset, protocol.qualifiers[:-1], table.first.user_code)
            found[table.task, recipe, _conditions(table)].append(table)
    return [alike for alike in found.values() if len({table.protocol.shots for table in alike}) > 1]


def _conditions(table: Table) -> Hashable:
    """Return a key that is equal for finished tables with the same data, read alike, and the same changes."""
    record = table.runs[0].record
    data = (table.dataset_fingerprint, table.dataset_digest, table.split, frozenset(options_of(record).items()))
    return data, table.protocol.is_smoke, tuple(recipe_changes(table))
