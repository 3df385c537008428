"""The encoders' ranks across tables, with confidence intervals, from pairwise comparisons.

An encoder's rank follows from how many others are ahead of it on the tables that both have. The method is in
`docs/reference/statistics.md`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ge2ae.leaderboard.stats.intervals import ALPHA, MetricComparison
from ge2ae.leaderboard.table import Table

#: Below this, a sum of wins and losses is a tie.
TIE_TOLERANCE = 1e-9
#: Bounds the memory, however many encoders there are.
ENCODERS_AT_ONCE = 256


class Rank(NamedTuple):
    """An encoder's rank across tables, with its 95% interval."""

    encoder: str
    rank: int
    #: One more than the number of encoders that are significantly better.
    low: int
    #: The number of all encoders, less those that are significantly worse.
    high: int
    #: How many of the ranked tables have it.
    tables: int


@dataclass(frozen=True)
class RankGroup:
    """Encoders that are linked by tables in common, and so can be ranked together."""

    #: The best first.
    ranks: list[Rank]
    #: The tables that the ranks come from.
    tables: list[Table]
    #: The encoders that share a table with the first, and are not behind it.
    not_behind: list[str]
    #: The encoders that are behind the first, but not significantly.
    close_behind: list[str]
    #: The encoders that share no table with the first.
    unmet: list[str]


class TableIndex(NamedTuple):
    """Maps the ranked entries of a table to the encoders of their group. Each array has a value for each entry."""

    table: Table
    #: The comparison in the table's first metric.
    comparison: MetricComparison
    #: The entry's index in its group.
    members: np.ndarray
    #: The entry's index in `comparison`.
    places: np.ndarray
    #: The standard error over pre-training seeds. An encoder takes this error into every table.
    pretrain_seed_se: np.ndarray

    @classmethod
    def of(cls, table: Table, index_in_group: dict[str, int]) -> "TableIndex":
        entries = table.ranked_entries
        comparison = table.comparison(table.metrics[0])
        members = np.array([index_in_group[entry.name] for entry in entries])
        places = np.array([table.place(entry) for entry in entries])
        varies_pretraining = [entry.varied_seed == "pretrain" for entry in entries]
        pretrain_seed_se = np.where(varies_pretraining, np.sqrt(comparison.seed_variances[places]), 0)
        return cls(table, comparison, members, places, pretrain_seed_se)


class PairwiseWins(NamedTuple):
    """How some encoders fare against every encoder of their group, as arrays (rows, encoders)."""

    #: The votes of the tables that both have.
    tables: np.ndarray
    #: The votes of those that can decide: both encoders have their seeds, and the better one beats the floor.
    deciding: np.ndarray
    #: Wins minus losses in the deciding tables, or where there are none, in the others.
    wins: np.ndarray
    #: Whether the row's encoder is significantly better, and whether it is significantly worse.
    is_better: np.ndarray
    is_worse: np.ndarray


class _TableWins(NamedTuple):
    """One table's part in `pairwise_wins`, as arrays (the table's rows, its entries)."""

    #: The sign of the gain.
    signs: np.ndarray
    decides: np.ndarray
    #: Whether the table decides, but the gain has no interval.
    is_untested: np.ndarray
    #: w, r and r / se in the equations of `pairwise_wins`. They are 0 unless the table decides with an interval.
    wins: np.ndarray
    half_widths: np.ndarray
    weights: np.ndarray
    #: Significant gains and losses that cannot decide, since the better encoder does not beat the floor.
    wins_at_floor: np.ndarray
    losses_at_floor: np.ndarray

    @property
    def has_say(self) -> np.ndarray:
        """Whether the table takes a share of its family's vote."""
        return self.decides | self.wins_at_floor | self.losses_at_floor


class _ImageEffect(NamedTuple):
    """How one table's test images move its wins."""

    table: Table
    #: (rows, encoders): turns a change of the gain into one of the win.
    weights: np.ndarray
    #: (encoders, groups)
    influences: np.ndarray

    @property
    def images(self) -> tuple[object, ...]:
        """A key that is equal for tables whose test images match one to one."""
        return self.table.dataset_fingerprint, self.table.dataset_digest, self.influences.shape


def rank_groups(tables: Sequence[Table]) -> list[RankGroup]:
    """Rank the encoders within each group that tables link. The largest group comes first.

    Smoke recipes only prove that a run works, so they count only if there is nothing else.
    """
    current = [table for table in tables if not table.superseded]
    compared = [table for table in current if len(table.ranked_entries) > 1 and table.is_ranked]
    compared = [table for table in compared if not table.protocol.is_smoke] or compared
    names = sorted({entry.name for table in current for entry in table.ranked_entries})
    groups = []
    for members in _connected_components(names, compared):
        own_tables = [table for table in compared if table.ranked_entries[0].name in members]
        groups.append(_rank_group(members, own_tables))
    return sorted(groups, key=lambda group: (-len(group.ranks), group.ranks[0].encoder))


def _connected_components(names: list[str], tables: Sequence[Table]) -> list[list[str]]:
    """Partition the encoders so that two which share a table are in one part."""
    from scipy.sparse.csgraph import connected_components  # It is slow to import.

    index = {name: number for number, name in enumerate(names)}
    is_linked = np.zeros((len(names), len(names)), bool)
    for table in tables:
        members = [index[entry.name] for entry in table.ranked_entries]
        is_linked[members[0], members] = True
    count, labels = connected_components(is_linked, directed=False)
    return [[names[member] for member in np.flatnonzero(labels == label)] for label in range(count)]


def _transitive_closure(is_ahead: np.ndarray) -> np.ndarray:
    """Mark each pair (a, b) for which a chain of encoders, each ahead of the next, leads from a to b."""
    from scipy.sparse.csgraph import shortest_path

    return np.isfinite(shortest_path(is_ahead, unweighted=True))


def _rank_group(names: list[str], tables: list[Table]) -> RankGroup:
    """Rank linked encoders by the number of others that are ahead of them, a variant of Copeland's method."""
    count = len(names)
    index_in_group = {name: number for number, name in enumerate(names)}
    indexes = [TableIndex.of(table, index_in_group) for table in tables]

    # Each matrix says how the row's encoder stands to the column's.
    has_met, is_ahead, is_better, is_better_by_holm, is_worse_by_holm = np.zeros((5, count, count), bool)
    mean_win_rate = np.zeros(count)
    for start in range(0, count, ENCODERS_AT_ONCE):
        rows = range(start, min(start + ENCODERS_AT_ONCE, count))
        pairwise = pairwise_wins(indexes, rows, count)
        has_met[rows] = pairwise.tables > 0
        is_ahead[rows] = pairwise.wins > TIE_TOLERANCE
        is_better[rows] = pairwise.is_better
        is_better_by_holm[rows], is_worse_by_holm[rows] = _holm(indexes, rows, pairwise)
        comparisons = np.where(pairwise.deciding, pairwise.deciding, pairwise.tables).sum(1)
        mean_win_rate[rows] = pairwise.wins.sum(1) / comparisons.clip(TIE_TOLERANCE)
    if not has_met.all():  # Two that share no table are ordered through others, if those agree.
        reaches = _transitive_closure(is_ahead)
        is_ahead |= ~has_met & reaches & ~reaches.T

    losses = is_ahead.sum(0)
    ranks = 1 + np.searchsorted(np.sort(losses), losses)
    is_leader = is_better.sum(1) == count - 1  # All of its tests have passed, so their number needs no correction.
    is_worse = is_worse_by_holm | (is_leader & is_better.T)
    lows = np.minimum(1 + is_worse.sum(1), ranks)
    highs = np.maximum(np.where(is_leader, 1, count - is_better_by_holm.sum(1)), ranks)
    table_counts = np.zeros(count, int)
    for index in indexes:
        table_counts[index.members] += 1

    order = np.lexsort((-mean_win_rate.round(9), ranks)).tolist()  # Shares of a vote add up with rounding errors.
    first, *others = order

    def names_where(mask: np.ndarray) -> list[str]:
        return [names[other] for other in others if mask[other]]

    return RankGroup(
        ranks=[Rank(names[n], int(ranks[n]), int(lows[n]), int(highs[n]), int(table_counts[n])) for n in order],
        tables=tables,
        not_behind=names_where(has_met[first] & ~is_ahead[first]),
        close_behind=names_where(has_met[first] & is_ahead[first] & ~is_better[first]),
        unmet=names_where(~has_met[first]),
    )


def _holm(indexes: Sequence[TableIndex], rows: range, uncorrected: PairwiseWins) -> tuple[np.ndarray, np.ndarray]:
    """Return `is_better` and `is_worse` after the step-down correction of Holm (1979).

    Each encoder's comparisons are one family. With m of them and k rejected so far, the rest are tested again at
    the level alpha / (m - k), until no more are rejected.
    """
    count = uncorrected.tables.shape[1]
    is_tested = uncorrected.deciding > 0
    is_tested[range(len(rows)), rows] = False  # An encoder is not compared with itself.
    family_sizes = is_tested.sum(1)
    is_better, is_worse = np.zeros((2, len(rows), count), bool)
    while ((uncorrected.is_better & ~is_better) | (uncorrected.is_worse & ~is_worse)).any():
        rejected = (is_better | is_worse).sum(1)
        corrected = pairwise_wins(indexes, rows, count, ALPHA / (family_sizes - rejected).clip(1))
        is_better |= corrected.is_better & uncorrected.is_better
        is_worse |= corrected.is_worse & uncorrected.is_worse
        if (is_better | is_worse).sum() == rejected.sum():
            break
    return is_better, is_worse


def pairwise_wins(
    indexes: Sequence[TableIndex], rows: range, count: int, alphas: np.ndarray | float = ALPHA
) -> PairwiseWins:
    """Sum the wins of each pair of encoders over their tables, and test the sum against its noise.

    In a table t, a gain g with the half-width h and the standard error se is worth

        w_t = clip(g / h, -1, 1)        the win
        r_t = clip(2 - |g / h|, 0, 1)   how far a shift of g by h could move it

    A significant gain is thus a whole win, and a smaller one counts in proportion. So no unit or range of scores
    outweighs another, and a chance lead cannot cancel a real one. The half-width of the sum Σ w_t is

        H = U + √(Σ r_t² + max(C, 0)),   where   C = 2 Σ_{s<t} (r_s / se_s) (r_t / se_t) Cov(g_s, g_t)

    U counts the gains without an interval, each of which may have gone either way. Gains covary through shared test
    images, and through shared pre-training seeds, whose errors are taken to be fully correlated. An encoder is
    significantly better if Σ w_t > H. This rule is the project's own, and its error rates are measured by simulation.

    The tables of a family are one t. Its w and r are the means of theirs, as if their errors were fully correlated.

    Args:
        indexes: The group's tables.
        rows: The indices of the encoders that are compared with all.
        count: The number of encoders in the group.
        alphas: The significance level, or one for each row.
    """
    shape = (len(rows), count)
    row_alphas = np.broadcast_to(alphas, len(rows))
    tables, deciding, untested = np.zeros((3, *shape))
    wins, untested_wins, undecided_wins, wins_at_floor, losses_at_floor = np.zeros((5, *shape))
    squared_half_widths, covariance = np.zeros((2, *shape))
    # The weighted errors of pre-training seeds, summed over the tables so far.
    row_seed_se, column_seed_se = np.zeros((2, *shape))
    image_effects = []
    for family in _by_family(indexes):
        compared = [_compare(index, rows, row_alphas) for index in family]
        sizes, voices, family_half_widths, row_se, column_se = np.zeros((5, *shape))
        for _, pairs, found in compared:
            sizes[pairs] += 1
            voices[pairs] += found.has_say
        for index, (is_row, pairs, found) in zip(family, compared, strict=True):
            share = 1 / voices[pairs].clip(1)
            tables[pairs] += 1 / sizes[pairs]
            deciding[pairs] += share * found.decides
            untested[pairs] += share * found.is_untested
            wins[pairs] += share * found.wins
            untested_wins[pairs] += share * np.where(found.is_untested, found.signs, 0)
            undecided_wins[pairs] += np.where(found.decides, 0, found.signs) / sizes[pairs]
            wins_at_floor[pairs] += share * found.wins_at_floor
            losses_at_floor[pairs] += share * found.losses_at_floor
            family_half_widths[pairs] += share * found.half_widths

            weights = share * found.weights
            row_se[pairs] += weights * index.pretrain_seed_se[is_row, None]
            column_se[pairs] += weights * index.pretrain_seed_se
            if index.comparison.group_count and is_row.any():
                has_images = index.comparison.has_images[index.places]
                effect = _ImageEffect(index.table, np.zeros(shape), np.zeros((count, index.comparison.group_count)))
                effect.weights[pairs] = np.where(has_images[is_row, None] & has_images, weights, 0)
                effect.influences[index.members] = index.comparison.influences[index.places]
                image_effects.append(effect)

        squared_half_widths += family_half_widths**2
        covariance += 2 * (row_se * row_seed_se + column_se * column_seed_se)
        row_seed_se += row_se
        column_seed_se += column_se

    covariance += 2 * _image_covariance(image_effects, rows)
    half_width = untested + np.sqrt(squared_half_widths + covariance.clip(0))
    return PairwiseWins(
        tables=tables,
        deciding=deciding,
        wins=np.where(deciding, wins + untested_wins, undecided_wins),
        # A score at the floor wins nothing, but to lie significantly below it is still a loss.
        is_better=wins - losses_at_floor - half_width > TIE_TOLERANCE,
        is_worse=-wins - wins_at_floor - half_width > TIE_TOLERANCE,
    )


def _by_family(indexes: Sequence[TableIndex]) -> list[list[TableIndex]]:
    families = defaultdict(list)
    for index in indexes:
        families[index.table.family].append(index)
    return list(families.values())


def _compare(index: TableIndex, rows: range, alphas: np.ndarray) -> tuple[np.ndarray, tuple, _TableWins]:
    """Return which entries of a table are among `rows`, where their pairs lie in the group's arrays, and their wins."""
    is_row = (index.members >= rows.start) & (index.members < rows.stop)
    own_rows = index.members[is_row] - rows.start
    return is_row, np.ix_(own_rows, index.members), _table_wins(index, is_row, alphas[own_rows, None])


def _table_wins(index: TableIndex, is_row: np.ndarray, alphas: np.ndarray) -> _TableWins:
    """Compare the entries of one table that `is_row` marks with all of its entries."""
    comparison = index.comparison
    gains, half_widths, variances = (each[:, index.places] for each in comparison.gains(index.places[is_row], alphas))
    signs = np.sign(gains)

    has_one_seed = comparison.has_one_seed[index.places]
    beats_floor = comparison.beats_floor[index.places]
    is_testable = ~(has_one_seed[is_row, None] | has_one_seed | comparison.is_one_group)
    better_beats_floor = (beats_floor[is_row, None] & (signs >= 0)) | (beats_floor & (signs <= 0))
    decides = is_testable & better_beats_floor
    is_at_floor = is_testable & ~better_beats_floor
    is_tested = decides & ~np.isnan(half_widths)

    relative_gains = np.where(is_tested, gains / half_widths.clip(comparison.resolution), 0)
    win_half_widths = np.where(is_tested, (2 - abs(relative_gains)).clip(0, 1), 0)
    return _TableWins(
        signs=signs,
        decides=decides,
        is_untested=decides & ~is_tested,
        wins=relative_gains.clip(-1, 1),
        half_widths=win_half_widths,
        weights=np.where(is_tested, win_half_widths / np.sqrt(variances).clip(comparison.resolution), 0),
        wins_at_floor=is_at_floor & (gains > half_widths),
        losses_at_floor=is_at_floor & (-gains > half_widths),
    )


def _image_covariance(effects: Sequence[_ImageEffect], rows: range) -> np.ndarray | float:
    """Sum the weighted covariances of the gains over each two tables on one dataset, unless they are one family.

    Where the images cannot be matched one to one, as after a `limit`, the covariance is taken to be the largest
    possible: the product of the standard errors.
    """

    def gain_covariance(first: _ImageEffect, second: _ImageEffect) -> np.ndarray:
        """Cov(a - b, a' - b') = Cov(a, a') + Cov(b, b') - Cov(a, b') - Cov(b, a')."""
        cross = first.influences @ second.influences.T
        return cross.diagonal()[rows, None] + cross.diagonal() - cross[rows] - cross.T[rows]

    errors = [effect.weights * np.sqrt(gain_covariance(effect, effect).clip(0)) for effect in effects]
    total: np.ndarray | float = 0.0
    for (first, first_error), (second, second_error) in combinations(zip(effects, errors, strict=True), 2):
        if first.table.family == second.table.family:
            continue
        if first.images == second.images:
            total += first.weights * second.weights * gain_covariance(first, second)
        elif _may_share_images(first.table, second.table):
            total += first_error * second_error
    return total


def _may_share_images(first: Table, second: Table) -> bool:
    if first.dataset_fingerprint == second.dataset_fingerprint:
        return True
    return first.dataset == second.dataset and not _scored_splits(first).isdisjoint(_scored_splits(second))


def _scored_splits(table: Table) -> set[str]:
    """Return the dataset's own splits that a table's scored images come from."""
    dataset = table.runs[0].record.dataset
    return set((dataset.train_split if dataset.has_derived_split else dataset.eval_split or "").split("+"))
