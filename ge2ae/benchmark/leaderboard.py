"""From result records to rows. Only runs with the same protocol and data share a table."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ge2ae.benchmark.records import FILE_NAME, Record, read_record
from ge2ae.benchmark.tasks import all_tasks
from ge2ae.console import say
from ge2ae.errors import UserError


@dataclass(frozen=True)
class Row:
    encoder: str
    task: str
    dataset: str
    metric: str
    mean: float
    #: The sample standard deviation, or `None` for one sample.
    std: float | None
    seeds: int
    #: `pretrain` or `transfer`, or `None` for one sample.
    varied_seed: str | None
    protocol: str
    protocol_fingerprint: str
    dataset_fingerprint: str
    synthetic: bool
    eval_size: int
    image_size: int
    parameters: int


def find_records(folders: Iterable[Path]) -> list[Record]:
    """All records at any depth. A damaged one is named and left out."""
    records = []
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The folder {folder} does not exist. Give one that holds finished runs.")
        for path in sorted(folder.rglob(FILE_NAME)):
            try:
                records.append(read_record(path))
            except UserError as error:
                say(f"Left out: {error}")
    return records


def build_rows(records: Iterable[Record]) -> list[Row]:
    """A test of existing weights is left out: nothing vouches for how they were trained."""
    unique = {record.run_key: record for record in records if record.mode == "train" and record.metrics}
    scored = _with_twins_apart(list(unique.values()))
    names = _encoder_names(scored)
    tables: dict[tuple[str, ...], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in scored:
        key = (record.task, record.dataset.fingerprint, record.protocol_fingerprint)
        tables[key][record.encoder.group].append(record)

    rank = {kind: task.rank for kind, task in all_tasks().items()}
    lines = [[_rows(names[group], runs) for group, runs in table.items()] for table in tables.values()]
    lines.sort(key=lambda table: (rank.get(table[0][0].task, len(rank)), table[0][0].dataset, table[0][0].protocol))
    best_first = (sorted(table, key=lambda line: (-line[0].mean, line[0].encoder)) for table in lines)
    return [row for table in best_first for line in table for row in line]


def _with_twins_apart(records: list[Record]) -> list[Record]:
    """Encoders with one group and one seed that still differ, as after runs on other hardware, get a row each."""
    hashes = defaultdict(set)
    for record in records:
        hashes[record.encoder.group, record.pretrain_seed].add(record.encoder.content_hash)
    mixed = {group for (group, _), found in hashes.items() if len(found) > 1}
    return [
        replace(r, encoder=replace(r.encoder, group=r.encoder.content_hash)) if r.encoder.group in mixed else r
        for r in records
    ]


def _encoder_names(records: Iterable[Record]) -> dict[str, str]:
    """One name for each group, with the start of its hash where different groups go by the same."""
    names: dict[str, str] = {}
    for record in sorted(records, key=lambda record: record.encoder.name):
        names.setdefault(record.encoder.group, record.encoder.name)
    uses = Counter(names.values())
    return {group: name if uses[name] == 1 else f"{name} ({group[:6]})" for group, name in names.items()}


def _rows(name: str, runs: list[Record]) -> list[Row]:
    """With several pre-training seeds, each counts once, by its mean over its transfer seeds."""
    by_pretraining: dict[int | None, dict[int | None, Record]] = defaultdict(dict)
    for run in runs:
        by_pretraining[run.pretrain_seed][run.transfer_seed] = run
    samples = [list(repeats.values()) for repeats in by_pretraining.values()]
    varied = "pretrain" if len(samples) > 1 else "transfer"
    if len(samples) == 1:
        samples = [[run] for run in samples[0]]
    first, rows = runs[0], []
    for metric in (metric for metric in first.metrics if all(metric in run.metrics for run in runs)):
        scores = [statistics.fmean(run.metrics[metric] for run in sample) for sample in samples]
        rows.append(
            Row(
                encoder=name,
                task=first.task,
                dataset=first.dataset.name,
                metric=metric,
                mean=statistics.fmean(scores),
                std=statistics.stdev(scores) if len(scores) > 1 else None,
                seeds=len(scores),
                varied_seed=varied if len(scores) > 1 else None,
                protocol=first.protocol_name,
                protocol_fingerprint=first.protocol_fingerprint,
                dataset_fingerprint=first.dataset.fingerprint,
                synthetic=first.dataset.synthetic,
                eval_size=first.dataset.eval_size,
                image_size=first.image_size,
                parameters=first.encoder.parameters,
            )
        )
    return rows
