"""How much worse one fit does on another split than on the first. `docs/reference/statistics.md` has the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ge2ae.leaderboard.stats.intervals import TINY, WEAKEST_FIRST, Interval, SeedSummary, interval_half_width
from ge2ae.leaderboard.table import Entry, Table


class Drop(NamedTuple):
    """The difference of an encoder's scores on two splits, signed so that doing worse on the second is positive."""

    value: float
    interval: Interval | None


def has_other_classes(first: Table, other: Table) -> bool:
    """Tell whether the scored images of two tables are known to differ in their classes."""
    ours, theirs = _scored_classes(first), _scored_classes(other)
    return bool(ours and theirs and ours != theirs)


def _scored_classes(table: Table) -> set[str]:
    """Return the classes that every encoder is scored on. One that is only predicted may count for some of them."""
    names = [set(entry.per_image.classes.names) for entry in table.scored if entry.per_image.classes]
    return set.intersection(*names) if names else set()


def drops(first: Table, other: Table, metric: str) -> dict[str, Drop]:
    """Return the drop of each encoder that has a metric in both tables.

    There is none between splits with other classes, since the classes alone could make a drop or hide one.
    """
    if has_other_classes(first, other):
        return {}
    return {
        name: _drop(first, other, name, metric)
        for name, entry in other.entries.items()
        if metric in entry.scores and name in first.entries and metric in first.entries[name].scores
    }


def _drop(first: Table, other: Table, name: str, metric: str) -> Drop:
    """Estimate a drop. The images of two splits are independent, and each seed's model is the same on both."""
    entries = [first.entries[name], other.entries[name]]
    scores = [entry.encoder_score(metric) for entry in entries]
    comparison = first.comparison(metric)
    value = comparison.sign * (scores[0].score.mean - scores[1].score.mean) + 0.0
    noises = [score.noise for score in scores if score.noise]
    if len(noises) < 2 or not (comparison.has_intervals and other.comparison(metric).has_intervals):
        return Drop(value, None)

    variances = np.array([_image_variance(table, name, metric) for table in (first, other)])
    variances += [noise.pseudo_count_variance for noise in noises]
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
    limit = 100 if comparison.is_percent else math.inf
    kind = min((score.interval_kind for score in scores), key=WEAKEST_FIRST.index)
    return Drop(value, Interval(max(value - float(half_width), -limit), min(value + float(half_width), limit), kind))


def _image_variance(table: Table, name: str, metric: str) -> float:
    return table.comparison(metric).image_covariances.diagonal()[table.place(table.entries[name])]


def _seed_spreads(entries: Sequence[Entry], metric: str) -> list[SeedSummary]:
    """Return the independent parts of the seeds' noise: that of their differences, unless the seeds do not pair."""
    ours, theirs = entries
    if ours.seeds != theirs.seeds:
        return [entry.scores[metric] for entry in entries]
    return [SeedSummary.of(np.subtract(ours.seed_scores[metric], theirs.seed_scores[metric]).tolist())]
