"""Each encoder's latency for one image, and whether another beats it on both score and latency."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from ge2ae.leaderboard.table import Entry, Latency, Table
from ge2ae.records.result import Record

#: One encoder is faster than another only by more than this factor, since equal networks are never timed alike.
NOISE = 1.25


def add_latencies(tables: Sequence[Table]) -> None:
    """Set each entry's latency, from all runs that timed its encoder as it reads it.

    Of several machines, the one that timed the most encoders counts. A timing that was disturbed throughout
    counts only where there is no other, and superseded runs change no current latency.
    """
    pairs = [(table, entry) for table in tables for entry in table.scored]
    _add_pooled([entry for table, entry in pairs if table.superseded or entry.superseded])
    _add_pooled([entry for table, entry in pairs if not (table.superseded or entry.superseded)])


def _add_pooled(entries: Sequence[Entry]) -> None:
    timed: dict[tuple[str, str], list[Latency]] = defaultdict(list)
    for record in (run.record for entry in entries for run in entry.runs):
        if record.latency_ms and record.timing:
            timing = record.timing
            timed[_network(record)].append(Latency(record.latency_ms, timing.fastest_ms, timing.machine))
    networks_on = Counter(machine for own in timed.values() for machine in {each.machine for each in own})

    for entry in entries:
        networks = {_network(run.record) for run in entry.runs}
        found = [each for network in networks for each in timed.get(network, [])]
        if found:
            machine = max((each.machine for each in found), key=lambda machine: (networks_on[machine], machine))
            there = [each for each in found if each.machine == machine]
            counted = [each for each in there if each.fastest_ms] or there
            fastest_ms = min(each.fastest_ms for each in counted)
            entry.latency = Latency(median(each.ms for each in counted), fastest_ms, machine)


def _network(record: Record) -> tuple[str, str]:
    return record.encoder.identity, record.timing.network if record.timing else ""


def unbeaten(table: Table, metric: str) -> set[str]:
    """Return the names of the encoders that no other beats on both this metric and latency.

    Each of them is shown to be faster than every encoder with a better score. So neither noise, nor a latency that is
    unknown or from another machine, can earn the mark. Shipped encoders take no part.
    """
    rivals = [entry for entry in table.ranked_entries if metric in entry.scores and not entry.is_shipped]
    if not table.is_ranked or sum(entry.latency is not None for entry in rivals) < 2:
        return set()
    scores = {entry.name: entry.signed_score(metric).mean for entry in rivals}

    def holds_against(entry: Entry, other: Entry) -> bool:
        ours = entry.latency
        theirs = other.latency
        if other is entry or scores[other.name] < scores[entry.name]:
            return True
        if not (ours and theirs and ours.machine == theirs.machine):
            return False
        # A busy machine only ever slows a pass, so the other counts at its fastest.
        least = min(theirs.ms, theirs.fastest_ms)
        return ours.ms <= NOISE * least if scores[other.name] == scores[entry.name] else NOISE * ours.ms < least

    return {entry.name for entry in rivals if entry.latency and all(holds_against(entry, other) for other in rivals)}
