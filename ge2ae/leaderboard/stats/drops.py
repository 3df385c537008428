"""How much worse one fit does on another split than on the first. `docs/reference/statistics.md` has the method."""

import math
from collections.abc import Sequence, Set
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ge2ae.data.options import OF_SPLIT
from ge2ae.leaderboard.families import split_variations
from ge2ae.leaderboard.stats.intervals import TINY, WEAKEST_FIRST, Interval, SeedSummary, interval_half_width
from ge2ae.leaderboard.stats.per_image import rescore_on_classes
from ge2ae.leaderboard.table import Entry, Table
from ge2ae.tasks import all_tasks

OTHER_CLASSES = (
    "it has other classes than the first split, which alone could make a drop or hide one, so none is given. "
    "For a drop, list first a split that has the same classes."
)
NO_FIT = "nothing is fitted, and the score depends on how many images and classes a split has, so no drop is given."


class Drop(NamedTuple):
    """The difference of an encoder's scores on two splits, signed so that doing worse on the second is positive."""

    value: float
    interval: Interval | None


class SplitPair(NamedTuple):
    """The tables of the first split and of another. One with classes that the other lacks is cut to those of both."""

    first: Table
    other: Table
    #: Why their scores cannot be compared, if so.
    obstacle: str | None = None

    @classmethod
    def of(cls, first: Table, other: Table) -> "SplitPair":
        datasets = [table.first.dataset for table in (first, other) if table.first]
        if not all(dataset.train_size for dataset in datasets):
            return cls(first, other, NO_FIT)
        ours, theirs = _scored_classes(first), _scored_classes(other)
        is_alike = ours == theirs or not (ours and theirs)
        # With this option, a classifier has chosen among its split's classes alone, and no cut can undo that.
        narrowed = {dataset.options.get("eval_classes") == OF_SPLIT for dataset in datasets}
        if True in narrowed and (False in narrowed or not is_alike):
            return cls(first, other, OTHER_CLASSES)
        if is_alike:
            return cls(first, other)
        cut_first = first if ours <= theirs else _on_classes(first, ours & theirs)
        cut_other = other if theirs <= ours else _on_classes(other, ours & theirs)
        return cls(cut_first, cut_other) if cut_first and cut_other else cls(first, other, OTHER_CLASSES)

    def drops(self, metric: str) -> dict[str, Drop]:
        """Return the drop of each encoder that has a metric in both tables."""
        if self.obstacle:
            return {}
        tables = [self.first, self.other]
        ours, theirs = ([entry.name for entry in table.scored if metric in entry.scores] for table in tables)
        return {name: _drop(tables, name, metric) for name in ours if name in theirs}


def split_pairs(tables: Sequence[Table]) -> dict[int, tuple[str, SplitPair]]:
    """Pair each later split of a fit with the first. Return what its drop is from, and the pair, by its table's id."""
    pairs = {}
    for splits in split_variations(tables):
        (name, first), *others = splits.tables.items()
        for _, table in others:
            pair = SplitPair.of(first, table)
            is_whole = pair.first is first and pair.other is table
            pairs[id(table)] = name if is_whole else f"{name} (shared classes)", pair
    return pairs


def _scored_classes(table: Table) -> set[str]:
    """Return the classes that every encoder is scored on. One that is only predicted may count for some of them."""
    names = [set(entry.per_image.classes.names) for entry in table.scored if entry.per_image.classes]
    return set.intersection(*names) if names else set()


def _on_classes(table: Table, classes: Set[str]) -> Table | None:
    """Return a table as it would be with the images of some classes alone, if its outcomes can tell."""
    key = frozenset(classes)
    if key not in table.parts:
        task = all_tasks().get(table.task)
        entries = {}
        for entry in table.scored:
            has_outcomes = bool(entry.per_image.noise)  # They are whole, and have given the recorded scores.
            if task and has_outcomes and (found := rescore_on_classes(entry.runs_by_seed, task, classes)):
                values, stats = found
                seed_scores = {name: list(map(fmean, values[name])) for name in entry.scores if name in values}
                scores = {name: SeedSummary.of(each) for name, each in seed_scores.items()}
                entries[entry.name] = replace(
                    entry, scores=scores, seed_scores=seed_scores, per_image=stats, leads=set()
                )
        table.parts[key] = replace(table, entries=entries) if entries else None
    return table.parts[key]


def _drop(tables: Sequence[Table], name: str, metric: str) -> Drop:
    """Estimate a drop. The images of two splits are independent, and each seed's model is the same on both."""
    entries = [table.entries[name] for table in tables]
    comparison = tables[0].comparison(metric)
    start, end = (entry.scores[metric].mean for entry in entries)
    value = start - end
    intervals = list(filter(None, (table.interval(table.entries[name], metric) for table in tables)))
    if len(intervals) < 2 or not all(metric in entry.per_image.noise for entry in entries):
        return Drop(comparison.sign * value + 0.0, None)

    if any(entry.scores[metric].std for entry in entries):
        below = above = _half_width_over_seeds(tables, entries, metric)
    else:  # Newcombe's combination keeps the skew of the two intervals.
        below = math.hypot(start - intervals[0].low, intervals[1].high - end)
        above = math.hypot(intervals[0].high - start, end - intervals[1].low)
    limit = 100 if comparison.is_percent else math.inf
    low, high = sorted([comparison.sign * max(value - below, -limit), comparison.sign * min(value + above, limit)])
    kind = min((interval.kind for interval in intervals), key=WEAKEST_FIRST.index)
    return Drop(comparison.sign * value + 0.0, Interval(low, high, kind))


def _half_width_over_seeds(tables: Sequence[Table], entries: Sequence[Entry], metric: str) -> float:
    noises = [entry.per_image.noise[metric] for entry in entries]
    variances = np.array([noise.pseudo_count_variance for noise in noises], float)
    for number, (table, entry) in enumerate(zip(tables, entries, strict=True)):
        variances[number] += table.comparison(metric).image_covariances.diagonal()[table.place(entry)]
    inverse_dof = variances @ [1 / max(noise.effective_groups - 1, 1) for noise in noises] / (variances.sum() + TINY)
    spreads = [spread for spread in _seed_spreads(entries, metric) if spread.std]
    seed_variances = np.array([(spread.std or 0) ** 2 / spread.count for spread in spreads])
    half_width = interval_half_width(
        image_variance=variances.sum(),
        seed_variance=seed_variances.sum(),
        interaction_variance=np.sum([noise.interaction_variance for noise in noises]),
        welch_denominator=(seed_variances**2 / [spread.count - 1 for spread in spreads]).sum(),
        effective_groups=1 + 1 / max(inverse_dof, TINY),
    )
    return float(half_width)


def _seed_spreads(entries: Sequence[Entry], metric: str) -> list[SeedSummary]:
    """Return the independent parts of the seeds' noise: that of their differences, unless the seeds do not pair."""
    ours, theirs = entries
    if ours.seeds != theirs.seeds:
        return [entry.scores[metric] for entry in entries]
    return [SeedSummary.of(np.subtract(ours.seed_scores[metric], theirs.seed_scores[metric]).tolist())]
