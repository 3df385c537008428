"""Sorts runs into tables. Only those with the same task, protocol and data share one."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ge2ae.leaderboard.collecting import Gap, Run
from ge2ae.leaderboard.statistics import Summary, clear_leader, oriented
from ge2ae.records.result import PERCENT, MetricInfo, Record
from ge2ae.tasks import all_tasks


@dataclass
class Entry:
    """One encoder in one table."""

    name: str
    runs: list[Run] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    scores: dict[str, Summary] = field(default_factory=dict)
    #: The metrics in which its lead is outside the noise.
    leads: set[str] = field(default_factory=set)
    #: `pretrain` or `transfer`, or `None` for one sample.
    varied_seed: str | None = None
    #: Of one pre-training, if its record is at hand.
    pretraining_hours: float | None = None

    @property
    def first(self) -> Record:
        return self.runs[0].record

    def merit(self, metric: str) -> Summary:
        """Its score, turned so that higher is better."""
        return oriented(self.scores[metric], self.first.info(metric).higher_is_better)

    @property
    def hours(self) -> float:
        """Device-hours of one run."""
        return fmean(run.record.device_hours for run in self.runs)

    @property
    def device(self) -> str:
        return ", ".join(sorted({run.record.hardware.device for run in self.runs}))


@dataclass
class Table:
    task: str
    dataset: str
    protocol: str
    dataset_fingerprint: str
    protocol_fingerprint: str
    #: By name, the best first.
    entries: dict[str, Entry] = field(default_factory=dict)
    #: The headline metric first. Empty until a run has finished.
    metrics: list[str] = field(default_factory=list)
    #: Set where the same files have been scored with different contents, which then have a table each.
    dataset_digest: str | None = None

    @property
    def data_name(self) -> str:
        """Short, and different for different data."""
        return self.dataset_fingerprint[:8] + (f", contents {self.dataset_digest[:8]}" if self.dataset_digest else "")

    @property
    def scored(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.runs]

    def info(self, metric: str) -> MetricInfo:
        return next(entry for entry in self.entries.values() if entry.runs).first.info(metric)

    def digits(self, metric: str) -> int:
        """After the point: one for a percentage, and else enough for three significant ones."""
        if self.info(metric).unit == PERCENT:
            return 1
        smallest = min(filter(None, (abs(entry.scores[metric].mean) for entry in self.scored)), default=1)
        return min(max(2 - math.floor(math.log10(smallest)), 1), 8)

    def label(self, metric: str) -> str:
        info = self.info(metric)
        remarks = [info.unit if info.unit != PERCENT else "", "" if info.higher_is_better else "lower is better"]
        return f"{metric} ({', '.join(filter(None, remarks))})" if any(remarks) else metric


@dataclass
class Board:
    tables: list[Table]
    encoders: list[str]
    baseline: str | None = None
    #: Whether the papers' tables follow ours. The page always has them.
    reported: bool = False
    pictures: bool = True


def build_board(runs: Iterable[Run], gaps: Sequence[Gap] = (), baseline: str | None = None) -> Board:
    """Tests of existing weights are left out, since nothing vouches for their training, and so are a sweep's trials."""
    # Where two records fill one cell, the one with a digest of its own is from the later, corrected recipe.
    trained = sorted((run for run in runs if run.record.mode == "train"), key=lambda r: bool(r.record.dataset.digest))
    digests = defaultdict(set)
    for data, digest in [
        *((r.record.dataset.fingerprint, r.digest) for r in trained),
        *((g.cell.dataset_fingerprint, g.cell.dataset_digest) for g in gaps),
    ]:
        digests[data].update([digest] if digest else [])

    def contents(data: str, digest: str | None) -> str | None:
        return digest if len(digests[data]) > 1 else None

    unique = {(run.record.run_key, contents(run.record.dataset.fingerprint, run.digest)): run for run in trained}
    scored = [run for run in unique.values() if run.record.metrics]
    groups = _groups([run.record for run in scored])
    named = {(groups[run.record.encoder.identity], run.record.encoder.name) for run in scored}
    names = _names(sorted(named, key=lambda pair: (pair[1] != baseline, pair)), gaps)
    tables: dict[tuple[str | None, ...], Table] = {}

    def entry(group: str, task: str, dataset: str, name: str, data: str, protocol: str, digest: str | None) -> Entry:
        key = (task, data, protocol, digest := contents(data, digest))
        table = tables.get(key) or tables.setdefault(
            key, Table(task, dataset, name, data, protocol, dataset_digest=digest)
        )
        table.protocol = max(table.protocol, name, key=len)  # An older record does not name the changes to its recipe.
        return table.entries.setdefault(names[group], Entry(names[group]))

    for run in scored:
        r = run.record
        where = (r.task, r.dataset.name, r.protocol_name, r.dataset.fingerprint, r.protocol_fingerprint)
        entry(groups[r.encoder.identity], *where, run.digest).runs.append(run)
    for gap in gaps:
        c = gap.cell
        where = (c.task, c.dataset, c.protocol_name, c.dataset_fingerprint, c.protocol_fingerprint)
        found = entry(c.group, *where, c.dataset_digest)
        if (c.pretrain_seed, c.transfer_seed) not in {_seeds(run) for run in found.runs}:
            found.gaps.append(gap)

    pretraining = {kind for kind, task in all_tasks().items() if task.makes_encoder}
    pretrainings = (run.record for run in unique.values() if run.record.task in pretraining)
    hours = {record.encoder.content_hash: record.device_hours for record in pretrainings}
    for table in tables.values():
        _score(table, hours)
    rank = {kind: task.rank for kind, task in all_tasks().items()}
    ordered = sorted(tables.values(), key=lambda t: (rank.get(t.task, len(rank)), t.task, t.dataset, t.protocol))
    return Board(ordered, list(dict.fromkeys(name for table in ordered for name in table.entries)), baseline)


def _seeds(run: Run) -> tuple[int | None, int | None]:
    return run.record.pretrain_seed, run.record.transfer_seed


def _groups(records: Sequence[Record]) -> dict[str, str]:
    """The row of each encoder. Encoders that differ though group and seed are equal get a row each."""
    hashes = defaultdict(set)
    for record in records:
        hashes[record.encoder.group, record.pretrain_seed].add(record.encoder.identity)
    mixed = {group for (group, _), found in hashes.items() if len(found) > 1}
    return {r.encoder.identity: r.encoder.identity if r.encoder.group in mixed else r.encoder.group for r in records}


def _names(scored: list[tuple[str, str]], gaps: Sequence[Gap]) -> dict[str, str]:
    """The first name of each group, with the start of its hash where different groups go by the same."""
    names: dict[str, str] = {}
    for group, name in [*scored, *((gap.cell.group, gap.cell.encoder) for gap in gaps)]:
        names.setdefault(group, name)
    uses = Counter(names.values())
    return {group: name if uses[name] == 1 else f"{name} ({group[:6]})" for group, name in names.items()}


def _score(table: Table, pretraining_hours: dict[str, float]) -> None:
    records = [run.record for entry in table.scored for run in entry.runs]
    table.metrics = [name for name in records[0].metrics if all(name in r.metrics for r in records)] if records else []
    for entry in table.scored:
        entry.runs = sorted({_seeds(run): run for run in entry.runs}.values(), key=lambda run: str(_seeds(run)))
        samples, entry.varied_seed = _samples(entry.runs)
        entry.scores = {
            m: Summary.of([fmean(r.metrics[m] for r in sample) for sample in samples]) for m in table.metrics
        }
        known = pretraining_hours.keys() & {run.record.encoder.content_hash for run in entry.runs}
        entry.pretraining_hours = fmean(pretraining_hours[name] for name in known) if known else None
    for metric in table.metrics:
        if (leader := clear_leader([entry.merit(metric) for entry in table.scored])) is not None:
            table.scored[leader].leads.add(metric)

    def standing(entry: Entry) -> tuple[float, str]:
        return -entry.merit(table.metrics[0]).mean if entry.scores else math.inf, entry.name

    table.entries = {entry.name: entry for entry in sorted(table.entries.values(), key=standing)}


def _samples(runs: list[Run]) -> tuple[list[list[Record]], str | None]:
    """With several pre-training seeds, each counts once, by its mean over its transfer seeds."""
    by_pretraining = defaultdict(list)
    for run in runs:
        by_pretraining[run.record.pretrain_seed].append(run.record)
    if len(by_pretraining) > 1:
        return list(by_pretraining.values()), "pretrain"
    return [[run.record] for run in runs], "transfer" if len(runs) > 1 else None
