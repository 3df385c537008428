"""A rank across tables, from comparing each two encoders on the tables that both have. See `docs/leaderboard.md`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ge2ae.leaderboard.tables import Table

#: Bounds the memory, however many encoders there are.
ENCODERS_AT_ONCE = 256
#: Below this, a sum of wins and losses is a tie.
ROUNDING = 1e-9


class Standing(NamedTuple):
    encoder: str
    rank: int
    #: One more than the encoders that are shown to be better, and the count of all less those shown to be worse.
    low: int
    high: int
    #: How many of the ranked tables have it.
    tables: int


@dataclass(frozen=True)
class Group:
    """Encoders that are linked by tables in common."""

    #: The best first.
    standings: list[Standing]
    #: Those that the ranks come from.
    tables: list[Table]
    #: The encoders that the first is not shown to beat on their tables in common, and those with which it has none.
    challengers: list[str]
    unmet: list[str]


def rank_groups(tables: Sequence[Table]) -> list[Group]:
    """The largest first. Smoke recipes only prove that a run works, so they count only if there is nothing else."""
    current = [table for table in tables if not table.superseded]
    contests = [table for table in current if len(table.rivals) > 1]
    contests = [table for table in contests if not table.protocol.startswith("smoke")] or contests
    members = {entry.name: {entry.name} for table in current for entry in table.rivals}
    for table in contests:
        linked = set().union(*{id(found := members[entry.name]): found for entry in table.rivals}.values())
        members |= dict.fromkeys(linked, linked)
    tables_of = defaultdict(list)
    for table in contests:
        tables_of[id(members[table.rivals[0].name])].append(table)
    distinct = {id(names): sorted(names) for names in members.values()}
    groups = [_ranked(names, tables_of[key]) for key, names in distinct.items()]
    return sorted(groups, key=lambda group: (-len(group.standings), group.standings[0].encoder))


def _ranked(names: list[str], tables: list[Table]) -> Group:
    count, index = len(names), {name: number for number, name in enumerate(names)}
    seats = [_Seats.of(table, index) for table in tables]
    met, ahead, shown = np.zeros((3, count, count), bool)
    form = np.zeros(count)
    for start in range(0, count, ENCODERS_AT_ONCE):
        rows = range(start, min(start + ENCODERS_AT_ONCE, count))
        shared, wins, doubt = _duels(seats, rows, count)
        met[rows], ahead[rows], shown[rows] = shared > 0, wins > ROUNDING, wins - doubt > ROUNDING
        form[rows] = wins.sum(1) / shared.sum(1).clip(1)
    if not met.all():  # Two that share no table are ordered through others, if those agree.
        chained = _through_others(ahead)
        ahead |= ~met & chained & ~chained.T
    losses = ahead.sum(0)
    ranks = 1 + np.searchsorted(np.sort(losses), losses)
    lows, highs = np.minimum(1 + shown.sum(0), ranks), np.maximum(count - shown.sum(1), ranks)
    counts = np.bincount(np.concatenate([np.zeros(0, int), *(each.members for each in seats)]), minlength=count)
    order = np.lexsort((-form, ranks)).tolist()
    standings = [Standing(names[n], int(ranks[n]), int(lows[n]), int(highs[n]), int(counts[n])) for n in order]
    first, *others = order
    challengers = [names[other] for other in others if met[first, other] and not shown[first, other]]
    return Group(standings, tables, challengers, [names[other] for other in others if not met[first, other]])


class _Seats(NamedTuple):
    """Where a table's encoders are, in the group and in its contest."""

    table: Table
    members: np.ndarray
    places: np.ndarray
    #: The standard error over pre-training seeds, whose luck an encoder takes into every table.
    luck: np.ndarray

    @classmethod
    def of(cls, table: Table, index: dict[str, int]) -> "_Seats":
        rivals = table.rivals
        places = np.array(list(map(table.place, rivals)))
        errors = np.sqrt(table.contest(table.metrics[0]).seed_variances[places])
        luck = errors * [entry.varied_seed == "pretrain" for entry in rivals]
        return cls(table, np.array([index[entry.name] for entry in rivals]), places, luck)


def _duels(seats: Sequence[_Seats], rows: range, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For these encoders against all: their tables in common, wins less losses, and how much of that may be noise.

    A gain outside its interval is a whole win, and a smaller one counts in proportion. So no unit or range of scores
    outweighs another, and a chance lead cannot cancel a real one.
    """
    shared, wins, unknown, own, lucky_ours, lucky_theirs, together = np.zeros((7, len(rows), count))
    on_same_images = defaultdict(list)
    for table, members, places, luck in seats:
        if not (is_row := (members >= rows.start) & (members < rows.stop)).any():
            continue
        contest, pairs = table.contest(table.metrics[0]), np.ix_(members[is_row] - rows.start, members)
        gains, margins, variances = (each[:, places] for each in contest.gains(places[is_row]))
        is_unknown = np.isnan(margins)
        in_margins = np.where(is_unknown, np.sign(gains), gains / margins.clip(ROUNDING))
        # How far a shift by one margin could move this win. Past two margins, it cannot.
        reach = np.where(is_unknown, 0, (2 - abs(in_margins)).clip(0, 1))
        weights = np.where(is_unknown, 0, reach / np.sqrt(variances).clip(ROUNDING))
        ours, theirs = weights * luck[is_row, None], weights * luck
        shared[pairs] += 1
        wins[pairs] += in_margins.clip(-1, 1)
        unknown[pairs] += is_unknown * (1 + in_margins)  # Without an interval, it may have been a loss.
        own[pairs] += reach**2
        together[pairs] += 2 * (ours * lucky_ours[pairs] + theirs * lucky_theirs[pairs])
        lucky_ours[pairs] += ours
        lucky_theirs[pairs] += theirs
        if contest.image_count:
            spread, influences = np.zeros_like(wins), np.zeros((count, contest.image_count), np.float32)
            spread[pairs] = weights * (contest.has_images[places[is_row], None] & contest.has_images[places])
            influences[members] = contest.influences[places]
            on_same_images[table.dataset_fingerprint, table.dataset_digest, contest.image_count].append(
                (spread, influences)
            )
    for tables in on_same_images.values():
        for (first, first_influences), (second, second_influences) in combinations(tables, 2):
            cross = first_influences @ second_influences.T
            of_gains = cross.diagonal()[rows, None] + cross.diagonal() - cross[rows] - cross.T[rows]
            together += 2 * first * second * of_gains
    return shared, wins, unknown + np.sqrt(own + together.clip(0))


def _through_others(ahead: np.ndarray) -> np.ndarray:
    chained = ahead.copy()
    for middle in range(len(ahead)):
        chained[chained[:, middle]] |= chained[middle]
    return chained
