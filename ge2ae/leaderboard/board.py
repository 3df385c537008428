"""Sorts runs into tables of one task, protocol and dataset, and selects a part of the board."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, median

from ge2ae.leaderboard.families import mark_families
from ge2ae.leaderboard.latency import add_latencies
from ge2ae.leaderboard.load import MissingRun, Run, Superseded, collect_runs, find_superseded
from ge2ae.leaderboard.readings import told_apart
from ge2ae.leaderboard.rows import RowKey, Rows
from ge2ae.leaderboard.stats.intervals import SeedSummary
from ge2ae.leaderboard.stats.per_image import read_image_groups, read_per_image_stats
from ge2ae.leaderboard.stats.ranking import RankGroup, rank_groups
from ge2ae.leaderboard.table import Apart, Entry, Table, VariedSeed, name_variants, with_remarks
from ge2ae.leaderboard.validity import invalid_reason, mark_corrected
from ge2ae.records.job import ResultKey
from ge2ae.records.result import Record, parse_protocol_name
from ge2ae.tasks import Task, all_tasks
from ge2ae.utils.errors import ConfigError, format_list


@dataclass
class Board:
    """All tables of a leaderboard, from which each format is rendered."""

    tables: list[Table]
    #: The encoder that gains are shown over.
    baseline: str | None = None
    #: The number of records that could not be read.
    unread: int = 0
    #: Whether the papers' tables follow ours. The page always has them.
    reported: bool = False
    #: Whether the page embeds pictures from the data.
    pictures: bool = True
    #: The encoders that `select_board` was given, in the user's order.
    chosen_rows: list[str] = field(default_factory=list)
    #: The columns that it was given, in the user's order. Each is a table and one of its metrics.
    chosen_columns: list[tuple[Table, str]] = field(default_factory=list)

    #: The shipped scores that cannot be ranked with these tables.
    apart: list[Apart] = field(default_factory=list)
    #: Whether known encoders are shown beside the user's.
    shows_known: bool = False

    @cached_property
    def encoders(self) -> list[str]:
        """The names of the rows of all tables."""
        return list(dict.fromkeys(name for table in self.tables for name in table.entries))

    @cached_property
    def guests(self) -> set[str]:
        """The names of the shipped encoders that stand in the user's tables."""
        entries = [entry for table in self.tables for entry in table.entries.values()]
        shipped = {entry.name for entry in entries if entry.is_shipped}
        return shipped if any(not entry.is_shipped for entry in entries) else set()

    @cached_property
    def groups(self) -> list[RankGroup]:
        """The encoders' ranks, within each group that tables link.

        A shipped encoder has a rank only if it is in every table that counts. Else it could come first by the few that
        it has, or push down just those of the user's encoders that it meets.
        """
        counting = [table for table in self.tables if table.is_ranked and table.ranked_entries]
        partial = {name for name in self.guests if any(name not in table.entries for table in counting)}
        return rank_groups(self.without(partial).tables)

    def without(self, names: Set[str]) -> "Board":
        """Return the board as it would be without some encoders."""
        if not names:
            return self
        kept = [name for name in self.encoders if name not in names]
        tables = [_select_table(table, kept, [None]) if names & set(table.entries) else table for table in self.tables]
        return replace(self, tables=[table for table in tables if table.entries])


def read_board(folders: Iterable[Path], baseline: str | None = None, metric: str | None = None) -> Board:
    """Build the board of the runs in some packs, and in some folders at any depth."""
    runs, missing, unread = collect_runs(folders)
    return replace(build_board(runs, missing, baseline, metric), unread=unread)


def read_tests(folders: Iterable[Path], baseline: str | None = None, metric: str | None = None) -> Board:
    """Build the board of the tests of finished runs. Nothing vouches for the training of any other weights."""
    runs, _, unread = collect_runs(folders)
    tests = [run for run in runs if run.record.tested and run.record.tested.run_key]
    return replace(board_of_tests(tests, baseline, metric), unread=unread)


def board_of_tests(tests: Iterable[Run], baseline: str | None = None, metric: str | None = None) -> Board:
    """Sort tests into tables of their own, as `build_board` sorts runs."""
    as_runs = (replace(run, record=replace(run.record, mode="train"), stored_record=run.record) for run in tests)
    return build_board(as_runs, baseline=baseline, metric=metric)


def build_board(
    runs: Iterable[Run], missing: Sequence[MissingRun] = (), baseline: str | None = None, metric: str | None = None
) -> Board:
    """Sort runs into tables, and compute their scores and intervals.

    Tests are left out, since they have boards of their own, and so are a sweep's trials.

    Args:
        runs: The finished runs. One that is given twice counts once.
        missing: The runs that were asked for and have no result.
        baseline: The encoder that gains are shown over.
        metric: Ranks each table that has it, in place of the table's first metric.
    """
    trained = sorted((run for run in runs if run.record.mode == "train"), key=_precedence)
    trained, missing = told_apart(trained, missing)
    own_missing = [each for each in missing if not each.packed]
    superseded = find_superseded([run for run in trained if run.record.metrics and not run.packed], own_missing)
    missing = [
        *(each for each in own_missing if (each.cell.group, each.cell.encoder) not in superseded.names),
        *_open_gaps([each for each in missing if each.packed], trained, own_missing),
    ]
    tables = _Tables(trained, missing, superseded)

    def key_of(run: Run) -> tuple[str, str | None]:
        return run.record.run_key, tables.distinguishing_digest(run.record.dataset.fingerprint, run.digest)

    unique = {key_of(run): run for run in trained}
    scored = [run for run in unique.values() if run.record.metrics]
    # A packed run that is there twice still shows that two rows are one.
    repeated = [run for run in trained if run.packed and run.record.metrics and unique[key_of(run)] is not run]
    rows = Rows([*scored, *repeated], missing, superseded, baseline)
    for run in sorted(scored, key=lambda run: not run.is_own):  # The first run of a table names it.
        _entry(tables.of_run(run), rows.of_run(run), rows).runs.append(run)
    for each in missing:
        entry = _entry(tables.of_cell(each.cell), rows.of_missing(each), rows)
        if _seeds(each.cell) not in {_seeds(run.record) for run in entry.runs}:
            entry.missing.append(each)

    tasks = all_tasks()
    ordered = list(tables.by_key.values())
    for table in ordered:
        score_table(table, tasks.get(table.task), metric)
    mark_corrected(ordered)
    _add_costs([entry for table in ordered for entry in table.scored], list(unique.values()))
    add_latencies(ordered)
    name_variants(ordered)
    mark_families(ordered)

    def sort_key(table: Table) -> tuple[object, ...]:
        task_rank = tasks[table.task].rank if table.task in tasks else len(tasks)
        protocol = re.sub(r"\d+(?= shot)", lambda shots: shots[0].zfill(20), table.protocol.text)
        return table.superseded, task_rank, table.task, table.dataset, protocol, table.split_place, table.variant

    ordered.sort(key=sort_key)
    return Board(ordered, baseline)


class _Tables:
    """Finds the table of each finished or missing run, and creates it if it is the first."""

    def __init__(self, runs: Sequence[Run], missing: Sequence[MissingRun], superseded: Superseded) -> None:
        self.by_key: dict[tuple[str | None, ...], Table] = {}
        self._superseded_data = superseded.data
        versions = {(run.record.dataset.fingerprint, run.digest) for run in runs}
        versions |= {(each.cell.dataset_fingerprint, each.cell.dataset_digest) for each in missing}
        self._digest_counts = Counter(fingerprint for fingerprint, digest in versions if digest)

    def distinguishing_digest(self, fingerprint: str, digest: str | None) -> str | None:
        """Return the digest if the same files have been scored with different contents, and else `None`."""
        return digest if self._digest_counts[fingerprint] > 1 else None

    def of_run(self, run: Run) -> Table:
        dataset = run.record.dataset
        return self._table(run.record, dataset.name, dataset.fingerprint, run.digest)

    def of_cell(self, cell: ResultKey) -> Table:
        return self._table(cell, cell.dataset, cell.dataset_fingerprint, cell.dataset_digest)

    def _table(self, run: Record | ResultKey, dataset: str, fingerprint: str, digest: str | None) -> Table:
        protocol = parse_protocol_name(run.protocol_name)
        shown_digest = self.distinguishing_digest(fingerprint, digest)
        key = (run.task, fingerprint, run.protocol_fingerprint, shown_digest)
        if key not in self.by_key:
            self.by_key[key] = Table(
                task=run.task,
                dataset=dataset,
                protocol=protocol,
                dataset_fingerprint=fingerprint,
                protocol_fingerprint=run.protocol_fingerprint,
                dataset_digest=shown_digest,
            )
        table = self.by_key[key]
        if len(protocol.text) > len(table.protocol.text):  # An older record does not name the changes to its recipe.
            table.protocol = protocol
        if (fingerprint, digest) in self._superseded_data:
            table.superseded = True
        return table


def _entry(table: Table, row: RowKey, rows: Rows) -> Entry:
    name = rows.names[row]
    if name not in table.entries:
        table.entries[name] = Entry(name, superseded=row.is_superseded)
    return table.entries[name]


def _precedence(run: Run) -> tuple[object, ...]:
    """Return a sort key by which, of two records that fill one cell, the later counts.

    The user's own is the later. Then it is the one of a newer release, which has more fields and the corrected recipe.
    """
    dataset = run.record.dataset
    return run.is_own, bool(dataset.digest), bool(dataset.folder), run.packed.pack.path.name if run.packed else ""


def _open_gaps(packed: Sequence[MissingRun], runs: Sequence[Run], own: Sequence[MissingRun]) -> list[MissingRun]:
    """Return each missing run of the packs once, unless it has finished elsewhere or is the user's too."""

    def place(run: Record | ResultKey, group: str, data: str) -> tuple[object, ...]:
        return run.task, run.protocol_fingerprint, data, group, _seeds(run)

    def place_of_cell(cell: ResultKey) -> tuple[object, ...]:
        return place(cell, cell.group, cell.dataset_fingerprint)

    taken = {place(run.record, run.record.encoder.group, run.record.dataset.fingerprint) for run in runs}
    taken |= {place_of_cell(each.cell) for each in own}
    by_place = {place_of_cell(each.cell): each for each in packed}
    return [each for key, each in by_place.items() if key not in taken]


def _seeds(run: Record | ResultKey) -> tuple[int | None, int | None]:
    return run.pretrain_seed, run.transfer_seed


def score_table(table: Table, task: Task | None, first_metric: str | None) -> None:
    """Set a table's metrics and each entry's scores. The first metric, which ranks, is one that all runs have."""
    runs = [run for entry in table.scored for run in entry.runs]
    if runs:
        first = next((run for run in runs if run.is_own), runs[0]).record
        shared = sorted(_metrics_of(runs, first.metrics), key=lambda name: name != first_metric)
        # A metric that a later release has added stays in view beside older records, which lack it.
        further = [name for entry in table.scored for name in _metrics_of(entry.runs, entry.first.metrics)]
        table.metrics = list(dict.fromkeys([*shared, *further])) if shared else []
        if first_metric in table.metrics[1:]:
            table.lacked_metric = first_metric
        images = first.dataset.eval_size
        groups = read_image_groups(runs, images)
        for entry in table.scored:
            by_seeds = {_seeds(run.record): run for run in sorted(entry.runs, key=_precedence)}
            entry.runs = [by_seeds[seeds] for seeds in sorted(by_seeds, key=str)]
            seeds, entry.varied_seed = _group_by_seed(entry.runs)
            entry.runs_by_seed = seeds
            metrics = _metrics_of(entry.runs, table.metrics)
            for metric in metrics:
                entry.seed_scores[metric] = [fmean([run.record.metrics[metric] for run in seed]) for seed in seeds]
                entry.scores[metric] = SeedSummary.of(entry.seed_scores[metric])
            entry.per_image = read_per_image_stats(seeds, task, metrics, images, groups)
    table.invalid_reason = invalid_reason(table)
    table.sort_and_mark_leaders()


def _metrics_of(runs: Sequence[Run], names: Iterable[str]) -> list[str]:
    return [name for name in names if all(name in run.record.metrics for run in runs)]


def _group_by_seed(runs: list[Run]) -> tuple[list[list[Run]], VariedSeed | None]:
    """Split an entry's runs into independent samples, and say which seed they differ in.

    With several pre-training seeds, each counts once, by its mean over its transfer seeds.
    """
    by_pretrain_seed = defaultdict(list)
    for run in runs:
        by_pretrain_seed[run.record.pretrain_seed].append(run)
    if len(by_pretrain_seed) > 1:
        return list(by_pretrain_seed.values()), "pretrain"
    return [[run] for run in runs], "transfer" if len(runs) > 1 else None


def _add_costs(entries: Sequence[Entry], runs: Sequence[Run]) -> None:
    """Set each entry's pre-trainings and throughput.

    A probe that found its features in the cache has no throughput of its own, and takes that of the run that made them.
    """
    pretraining_tasks = {kind for kind, task in all_tasks().items() if task.makes_encoder}
    pretrainings = {run.record.encoder.content_hash: run for run in runs if run.record.task in pretraining_tasks}
    feature_rates = {
        _features_key(record): record.images_per_second
        for record in (run.record for run in runs)
        if record.images_per_second and not record.trained_steps
    }
    for entry in entries:
        own = [run.record for run in entry.runs]
        pretrained = pretrainings.keys() & {record.encoder.content_hash for record in own}
        entry.pretrainings = [pretrainings[content_hash] for content_hash in sorted(pretrained)]
        rates = [record.images_per_second or feature_rates.get(_features_key(record)) for record in own]
        if any(rates):
            entry.images_per_second = median(filter(None, rates))


def _features_key(record: Record) -> tuple[object, ...]:
    hardware = record.hardware
    return record.encoder.identity, record.dataset.fingerprint, record.image_size, hardware.device, hardware.precision


def select_board(board: Board, rows: Sequence[str] = (), columns: Sequence[str] = ()) -> Board:
    """Return a part of a board, whose bold, ranks and verdict are of that part alone.

    Args:
        board: The whole board.
        rows: The names of the encoders to keep. The default is all.
        columns: The scores to keep, each as `TASK[:DATASET[:METRIC]]`. The default is all.
    """
    unknown = [name for name in rows if name not in board.encoders]
    if unknown:
        known = format_list(board.encoders, 20)
        raise ConfigError(f"--rows names {unknown[0]!r}, which is no encoder here. They are: {known}.")

    # Each is a table's index and a metric, where `None` stands for all of its metrics.
    chosen = dict.fromkeys(match for column in columns for match in _match_column(column, board.tables))
    metrics_of: dict[int, list[str | None]] = defaultdict(list)
    for number, metric in chosen or [(number, None) for number in range(len(board.tables))]:
        metrics_of[number].append(metric)
    tables = {number: _select_table(board.tables[number], rows, metrics) for number, metrics in metrics_of.items()}
    kept = [table for table in tables.values() if table.entries]
    if not kept:
        raise ConfigError(
            f"None of {format_list(rows)} has a run in {format_list(columns)}. Choose other --rows or --columns."
        )

    kept_names = {(table.task, table.dataset) for table in kept}
    scored = [(number, metric or tables[number].metrics[0]) for number, metric in chosen if tables[number].metrics]
    scored = [(number, metric) for number, metric in scored if metric in tables[number].metrics]
    return replace(
        board,
        tables=kept,
        apart=[] if rows else [each for each in board.apart if each.beside in kept_names],
        chosen_rows=list(dict.fromkeys(rows)),
        chosen_columns=[(tables[number], metric) for number, metric in dict.fromkeys(scored)],
    )


def _column_name(table: Table) -> str:
    return with_remarks(f"{table.task}:{table.dataset}", table.qualifiers)


def _match_column(column: str, tables: Sequence[Table]) -> list[tuple[int, str | None]]:
    """Return the index of each table that a column names, with the metric that it names, if any.

    Whole names are compared, since a dataset's may hold a colon.
    """
    matches: list[tuple[int, str | None]] = []
    for number, table in enumerate(tables):
        names = {_column_name(table)}
        if not table.superseded:
            names |= {f"{table.task}:{table.dataset}", f"{table.task}:"}
        if column in names or f"{column}:" in names:
            matches.append((number, None))
        matches += [(number, metric) for metric in table.metrics if column in {f"{name}:{metric}" for name in names}]
    if not matches:
        known = format_list((f"{_column_name(table)}[:{'|'.join(table.metrics)}]" for table in tables), 20)
        raise ConfigError(f"--columns names {column!r}, which is no TASK[:DATASET[:METRIC]] here. They are: {known}.")
    return matches


def _select_table(table: Table, rows: Sequence[str], metrics: Sequence[str | None]) -> Table:
    """Copy a table with only some of its rows and metrics, and mark the leaders among those."""
    kept_metrics = [name for metric in metrics for name in ([metric] if metric else table.metrics)]
    entries = {
        name: replace(entry, scores={metric: entry.scores[metric] for metric in kept_metrics if metric in entry.scores})
        for name, entry in table.entries.items()
        if (name in rows or not rows) and (not entry.scores or kept_metrics[0] in entry.scores)
    }
    shown = [name for name in dict.fromkeys(kept_metrics) if any(name in each.scores for each in entries.values())]
    part = replace(table, entries=entries, metrics=shown)
    part.sort_and_mark_leaders()
    return part
