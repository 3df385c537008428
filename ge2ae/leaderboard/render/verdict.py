"""Who has the best scores, whether that is more than noise, and what a reader must not miss beside it."""

import math
from collections import defaultdict
from typing import NamedTuple

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.families import count_votes, shot_variations, split_variations
from ge2ae.leaderboard.render.cautions import no_interval_reason
from ge2ae.leaderboard.stats.intervals import Gain, IntervalKind
from ge2ae.leaderboard.stats.ranking import RankGroup, rank_groups
from ge2ae.leaderboard.suites import suite_statement
from ge2ae.leaderboard.table import MAX_DIGITS, Entry, Table, table_title
from ge2ae.records.result import PERCENT

#: As one text, the verdict speaks of this many rank groups at most.
ORDINALS = ("first", "second", "third")
MAX_NAMES = 3
#: A loss of this size is named even if it may be noise. It is in points, or else a percentage of the better score.
LARGE_LOSS = 10
#: The number of seeds to advise where one cannot decide.
DECIDING_SEEDS = 3
NO_LEAD = "No clear lead"


class Lead(NamedTuple):
    """What the verdict says of one group of encoders."""

    group: RankGroup
    #: The answer in a few words, for a format that can set it above the sentence.
    headline: str
    #: Who is first, and whether that is more than noise. It lacks the full stop.
    clause: str
    #: Sentences on where the first encoder loses.
    losses: list[str]


class Verdict(NamedTuple):
    """The parts of a verdict. The user's encoders are compared as if no shipped one were there."""

    #: One for each group of the user's encoders that has a table.
    leads: list[Lead]
    #: One for each shipped encoder, against the best of the user's.
    shipped_leads: list[Lead]
    #: The encoders that no table compares with another.
    unranked: list[str]
    #: Sentences that hold for the whole board.
    remarks: list[str]


def verdict(board: Board) -> str:
    """Say in a few sentences who ranks first, whether the lead is more than noise, and by which suite."""
    parts = verdict_parts(board)
    sentences = _own_sentences(parts)
    for lead in parts.shipped_leads[:MAX_NAMES]:
        sentences += [f"Between {pair_names(lead, board)}, {lead.clause}.", *lead.losses]
    if len(parts.shipped_leads) > MAX_NAMES:
        sentences.append("The tables have more shipped encoders.")
    return " ".join([*sentences, *parts.remarks])


def verdict_parts(board: Board) -> Verdict:
    """Find the lead of each group, and what a reader must not miss beside them."""
    own = board.without(board.guests)
    pairs = _pairs_with_guests(board, own)
    ranked = own if pairs else board
    groups = [group for group in ranked.groups if group.tables]
    tables = [table for group in [*groups, *pairs] for table in group.tables]
    remarks = [] if tables else [_nothing_to_compare(board)]
    remarks += [*_without_interval(tables), _leak_warning(tables), _one_seed_advice(tables)]
    if board.unread:
        remarks.append(f"This leaves out {board.unread} of the records, which cannot be read.")
    return Verdict(
        leads=[_lead(group, ranked) for group in groups],
        shipped_leads=[_lead(pair, board) for pair in pairs],
        unranked=[group.ranks[0].encoder for group in ranked.groups if groups and not group.tables],
        remarks=list(filter(None, [*remarks, suite_statement(board)])),
    )


def pair_names(lead: Lead, board: Board) -> str:
    """Name the user's encoder and the shipped one that a lead compares."""
    return _join_names(sorted((rank.encoder for rank in lead.group.ranks), key=lambda name: name in board.guests))


def unranked_clause(names: list[str]) -> str:
    """Say that some encoders are compared with no other."""
    return f"{_join_names(names)} {'is' if len(names) == 1 else 'are'} in no ranked table"


def _own_sentences(parts: Verdict) -> list[str]:
    """Give each of the first few groups a sentence, which the losses of its first encoder follow."""
    start = "Without the shipped encoders, " if parts.shipped_leads else ""
    unranked = f"; {unranked_clause(parts.unranked)}" if parts.unranked else ""
    if len(parts.leads) < 2:
        return [sentence for lead in parts.leads for sentence in (f"{start}{lead.clause}{unranked}.", *lead.losses)]
    subject = f"{start}the others" if start else "The encoders"
    sentences = [f"{subject} form {len(parts.leads)} groups with no table in common{unranked}."]
    for ordinal, lead in zip(ORDINALS, parts.leads, strict=False):
        sentences += [f"In the {ordinal}, {lead.clause}.", *lead.losses]
    return sentences


def _pairs_with_guests(board: Board, own: Board) -> list[RankGroup]:
    """Rank each shipped encoder against the first of the user's that it meets. Those that are ahead come first."""
    pairs = []
    for guest in sorted(board.guests):
        tables = [table for table in board.tables if _ranked_entry(table, guest)]
        names = (rank.encoder for group in own.groups for rank in group.ranks)
        name = next((name for name in names if any(_ranked_entry(table, name) for table in tables)), None)
        if name:
            both = Board([table for table in tables if _ranked_entry(table, name)])
            pairs += rank_groups(both.without(set(both.encoders) - {name, guest}).tables)
    return sorted(pairs, key=lambda pair: pair.ranks[0].encoder not in board.guests)


def _nothing_to_compare(board: Board) -> str:
    text = "No table has current scores of two encoders, so there is nothing to compare."
    reasons = {table.invalid_reason for table in board.tables if table.invalid_reason and len(table.ranked_entries) > 1}
    if reasons:
        text += f" No table counts where {' or '.join(sorted(reasons))}."
    return text


def _lead(group: RankGroup, board: Board) -> Lead:
    """Name a group's first encoder, where it is first, and whether that is more than noise."""
    best = group.ranks[0].encoder
    tables = _deciding_tables(group, best)
    scope = _scope(group, tables, board)
    losses = list(filter(None, [*_reversals(group), _largest_loss(group)]))

    firsts = [rank.encoder for rank in group.ranks if rank.rank == 1]
    if len(firsts) > 1:
        count = f" over {_count_tables(tables)}" if len(tables) > 1 else ""
        clause = f"{_join_names(firsts)} share the first rank{count}{scope}, so none of them leads"
        return Lead(group, NO_LEAD, clause, losses)

    own_tables = [table for table in tables if _ranked_entry(table, best)]
    won = sum(_has_best_score(table, best) for table in tables)
    if len(tables) == 1 and won:
        opening = f"{best} has the best score{scope}, {_describe_lead(tables[0])}"
    else:
        count = _count_tables(tables)
        if len(own_tables) < len(tables):
            count = f"the {len(own_tables)} of {len(tables)} tables that have it"
        opening = f"{best} ranks first over {count}{scope}"
        if won < len(own_tables):
            opening += f", with the best score in {won or 'none'}"
    if doubt := _doubt(group, best, own_tables):
        return Lead(group, NO_LEAD, f"{opening}, but {doubt}", losses)
    headline = f"{best} leads{' those that it meets' if group.unmet else ''}{scope}"
    clause = f"{opening}, and its lead is more than noise{_limits(group, best, own_tables)}"
    return Lead(group, headline, clause, losses)


def _has_best_score(table: Table, name: str) -> bool:
    """Tell whether an encoder is first in a table by its score, and not merely by its name in a tie."""
    first, second, *_ = table.ranked_entries
    metric = table.metrics[0]
    return first.name == name and first.scores[metric].mean != second.scores[metric].mean


def _count_tables(tables: list[Table]) -> str:
    votes = count_votes(tables)
    if votes == len(tables):
        return f"{len(tables)} tables"
    return f"{len(tables)} tables that count as {'one' if votes == 1 else votes}"


def _deciding_tables(group: RankGroup, best: str) -> list[Table]:
    """Return the tables that an encoder's rank rests on. Those with one seed have a say only if no other has."""
    seeded = [table for table in group.tables if not all(entry.has_one_seed for entry in table.ranked_entries)]
    can_decide = any(_ranked_entry(table, best) and table.beats_floor(table.ranked_entries[0]) for table in seeded)
    return seeded if can_decide else group.tables


def _scope(group: RankGroup, deciding: list[Table], board: Board) -> str:
    """Return the phrases that limit a claim, such as " on synthetic data", each with a space before it."""
    scope = ""
    if len(deciding) == 1 and len(board.tables) > 1:
        scope += f" in {table_title(deciding[0])}"
    is_one_of_several = len(group.tables) == 1 and len(board.tables) > 1  # Its title says if it is synthetic.
    if not is_one_of_several and all(table.is_synthetic for table in group.tables):
        scope += " on synthetic data"
    if group.tables[0].protocol.is_smoke:
        scope += " by smoke recipes"
    return scope


def _interval_kinds(best: str, tables: list[Table]) -> set[IntervalKind]:
    return {gain.interval.kind for table in tables for _, gain in _gains_over(best, table) if gain.interval}


def _doubt(group: RankGroup, best: str, tables: list[Table]) -> str | None:
    """Return the reason why the first encoder's lead is not shown to be more than noise, if there is one."""
    if group.not_behind:
        return f"it is not ahead of {_join_names(group.not_behind)} on the tables that they share"
    if tables and all(table.group_count == 1 for table in tables):
        return "the scored images are one group, which cannot tell that from noise"
    if tables and all(map(_has_no_interval, tables)):
        return "that cannot be told from noise"
    if not _interval_kinds(best, tables):
        return "telling that from noise needs two seeds or the outcome of each image"
    if tables and not any(table.beats_floor(table.entries[best]) for table in tables):
        metric = tables[0].metrics[0]
        floor = f" ({tables[0].floor(metric):z{tables[0].number_format(metric)}})" if len(tables) == 1 else ""
        return f"it is not shown to beat {' or '.join(dict.fromkeys(table.floor_name for table in tables))}{floor}"
    if group.close_behind:
        led = [table_title(table) for table in tables if table.metrics[0] in table.entries[best].leads]
        exception = f" overall, though it is in {_join_names(led)}" if led else ""
        return f"its lead over {_join_names(group.close_behind)} is not shown to be more than noise{exception}"
    return None


def _limits(group: RankGroup, best: str, tables: list[Table]) -> str:
    """Return the clause that says what a significant lead does not cover, with a comma before it."""
    limits = []
    if group.unmet:
        limits.append(f"it shares no ranked table with {_join_names(group.unmet)}")
    if IntervalKind.SEEDS in _interval_kinds(best, tables):
        limits.append("records without outcomes leave the noise of the test images out")
    return f", though {' and '.join(limits)}" if limits else ""


def _reversals(group: RankGroup) -> list[str]:
    """Name the families in which the first encoder both wins and loses against another, since one vote hides that."""
    best, *others = (rank.encoder for rank in group.ranks)
    variations = [(each, _on_splits) for each in split_variations(group.tables)]
    variations += [(each, _with_shots) for each in shot_variations(group.tables)]
    sentences = []
    for variation, where in variations:
        for other in others:
            won = [name for name, table in variation.tables.items() if _is_shown_better(table, best, other)]
            lost = [name for name, table in variation.tables.items() if _is_shown_better(table, other, best)]
            if won and lost:
                sentences.append(
                    f"In {variation.title}, {best} is ahead of {other} {where(won)}, and behind it {where(lost)}, "
                    "both by more than noise."
                )
                break
    if len(sentences) > MAX_NAMES:
        sentences[MAX_NAMES:] = [f"{best} also both wins and loses within other lists of splits or shots."]
    return sentences


def _on_splits(names: list[str]) -> str:
    return f"on {_join_names(names)}"


def _with_shots(names: list[str]) -> str:
    return f"with {_join_names(names, limit=len(names))} shot{'s' * (names != ['1'])}"


def _is_shown_better(table: Table, name: str, other: str) -> bool:
    entry, reference = _ranked_entry(table, name), _ranked_entry(table, other)
    if not (entry and reference) or entry.has_one_seed or reference.has_one_seed:
        return False
    interval = table.gain(entry, reference, table.metrics[0]).interval
    return interval is not None and interval.low > 0


def _largest_loss(group: RankGroup) -> str:
    """Name the worst table of an encoder that ranks first alone, if it loses there significantly or by much."""
    best, second, *_ = group.ranks
    if second.rank == 1:
        return ""
    losses = []
    for table in group.tables:
        metric = table.metrics[0]
        for other, (loss, interval) in _gains_over(best.encoder, table):
            scale = _full_scale(table, metric) or abs(other.scores[metric].mean) or 1
            is_significant = interval and interval.low > 0 and interval.kind != IntervalKind.ONE_SEED
            if is_significant or 100 * loss / scale >= LARGE_LOSS:
                behind = f"{loss:{table.number_format(metric)}} behind {other.name} in {metric} in {table_title(table)}"
                losses.append((loss / scale, f"{best.encoder} is {behind}."))
    return max(losses)[1] if losses else ""


def _full_scale(table: Table, metric: str) -> int | None:
    """Return the perfect score of a metric that has no scale of its data's own."""
    if table.info(metric).unit == PERCENT:
        return 100
    return 1 if table.is_coefficient(metric) else None


def _has_no_interval(table: Table) -> bool:
    return table.no_interval(table.metrics[0]) is not None


def _without_interval(tables: list[Table]) -> list[str]:
    """Name the tables whose task gives no interval, with each reason once."""
    titles: dict[str, dict[str, None]] = defaultdict(dict)
    for table in tables:
        if reason := no_interval_reason(table, table.metrics[0]):
            titles[reason][table_title(table)] = None
    return [f"There is no interval in {_join_names(list(names))}. {reason}" for reason, names in titles.items()]


def _leak_warning(tables: list[Table]) -> str:
    datasets = list(dict.fromkeys(table.dataset for table in tables if table.is_leaky))
    if not datasets:
        return ""
    return f"The given split of {_join_names(datasets)} cuts through groups, so this may not hold for new items."


def _one_seed_advice(tables: list[Table]) -> str:
    undecided = [table for table in tables if any(entry.has_one_seed for entry in table.ranked_entries)]
    undecided = [table for table in undecided if not _has_no_interval(table)]  # More seeds would not decide those.
    if not undecided:
        return ""
    tasks = _join_names(list(dict.fromkeys(table.task for table in undecided)))
    command = "ge2ae demo" if undecided[0].protocol.is_demo else "the same ge2ae benchmark command"
    return f"One seed of {tasks} wins nothing: to decide, run {command} with --seeds {DECIDING_SEEDS}."


def _ranked_entry(table: Table, name: str) -> Entry | None:
    return next((entry for entry in table.ranked_entries if entry.name == name), None)


def _gains_over(name: str, table: Table) -> list[tuple[Entry, Gain]]:
    """Return each other entry with its gain over the named one, in the table's first metric."""
    reference = _ranked_entry(table, name)
    if reference is None:
        return []
    others = [entry for entry in table.ranked_entries if entry is not reference]
    return [(entry, table.gain(entry, reference, table.metrics[0])) for entry in others]


def _describe_lead(table: Table) -> str:
    """Say how far a table's best is ahead of its second, with enough digits that no lead reads as 0.0."""
    best, second, *_ = table.ranked_entries
    metric = table.metrics[0]
    lead, interval = table.gain(best, second, metric)
    spec = table.number_format(metric)
    smallest = min(filter(None, [lead, abs(interval.low) if interval else 0]), default=0)
    if smallest and spec.endswith("f"):
        spec = f".{min(max(int(spec[1:-1]), -math.floor(math.log10(smallest))), MAX_DIGITS)}f"
    text = f"{lead:{spec}} ahead of {second.name} in {metric}"
    if interval:
        text += f" (95% interval {interval.low:{spec}} to {interval.high:{spec}})"
    return text


def _join_names(names: list[str], limit: int = MAX_NAMES) -> str:
    """Write "a, b and c", or for more names, "a, b and 5 others"."""
    if len(names) > limit:
        shown = names[: limit - 1]
        names = [*shown, f"{len(names) - len(shown)} others"]
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last
