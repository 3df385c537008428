"""The board as flat rows, and as JSON and CSV at full precision. `docs/reference/formats.md` specifies them."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, TypedDict

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.latency import unbeaten
from ge2ae.leaderboard.render.cautions import Cautions, data_cautions
from ge2ae.leaderboard.render.grid import SIGNATURE
from ge2ae.leaderboard.render.reported import ReportedTable, citation, mieb_beside, reported_tables
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.leaderboard.stats.drops import split_pairs
from ge2ae.leaderboard.stats.intervals import IntervalKind
from ge2ae.leaderboard.table import VariedSeed, table_title
from ge2ae.utils.spreadsheets import escape_formula

ONE_SEED = "it has one seed, so its interval leaves seed noise out, and it wins nothing."
FORMAT_VERSION = 1
FIRST_COLUMNS = ("encoder", "task", "dataset", "metric", "mean", "std", "seeds", "status")


class ScoreRow(TypedDict):
    """One encoder's score in one metric of one table.

    Attributes:
        encoder: The encoder's name.
        task: The task, such as `knn`.
        dataset: The dataset's name.
        metric: The metric, such as `top1`.
        mean: The score, as a mean over the seeds.
        std: The sample standard deviation over the seeds, or `None` for one seed.
        seeds: The number of seeds.
        leads: Whether it is significantly better than every other encoder of the table.
        baseline: The encoder that `gain` is over, or `None` if the row has no gain.
        gain: The difference from the baseline, positive where it is better.
        gain_low: The lower bound of the gain's 95% interval, if it has one.
        gain_high: The upper bound of that interval.
        varied_seed: The seed that `std` is over, or `None` for one run.
        protocol: The protocol's name.
        protocol_fingerprint: A hash of the protocol.
        dataset_fingerprint: A hash of the dataset's files and labels.
        dataset_digest: A hash of the files' contents. An older record has none.
        duplicate_images: How many scored images are copies of training images.
        unused_files: How many of the dataset's files were not used.
        synthetic: Whether the data is synthetic.
        eval_size: The number of scored images.
        image_size: The input size in pixels.
        parameters: The number of the encoder's parameters.
        device: The device that the runs used.
        device_hours: The mean cost of one run, or `None` for a shipped encoder.
        pretraining_device_hours: The cost of one pre-training, if its record is on the board.
        notes: The cautions that apply to the score, as text.
        unit: The metric's unit, such as `%`.
        higher_is_better: The metric's direction.
        low: The lower bound of the score's 95% interval, if it has one.
        high: The upper bound of that interval.
        interval: What that interval covers: `images and seeds`, `images` where nothing is random,
            `images, one seed` or `seeds (Welch)`.
        gain_interval: What the gain's interval covers, in the same words.
        table: The table's title, which no other table has.
        superseded: Whether a later version of the encoder, data or table has replaced this one.
        images_per_second: The backbone's throughput on one device.
        licence: The licence of the weights, if their source states one.
        scored_images: The same as `eval_size`.
        groups: The number of groups that the scored images form, if it is known.
        floor: What can be scored without looking at the images, as by always giving the commonest answer, if
            the metric has such a floor.
        shipped: Whether the runs came with ge2ae. The encoder's name then ends in `(shipped)`.
        source: The text that fetches the dataset's very files again, if it was read by name.
        split: The scored split, such as `test`, or how it was made from the training images.
        shots: The number of training images of each class, for a task that draws a few.
        drop_from: The first split that the same fit has scored, or `None` if the row has no drop. It ends in
            `(shared classes)` if the drop is on those alone.
        drop: The difference from the score on that split, positive where this one is worse.
        drop_low: The lower bound of the drop's 95% interval, if it has one.
        drop_high: The upper bound of that interval.
        latency_ms: The backbone's median time for one image in fp32, if it was measured.
        latency_on: The processor and the threads that it was measured with.
        unbeaten: Whether no other encoder of the table beats it on both this metric and latency.
    """

    encoder: str
    task: str
    dataset: str
    metric: str
    mean: float
    std: float | None
    seeds: int
    leads: bool
    baseline: str | None
    gain: float | None
    gain_low: float | None
    gain_high: float | None
    varied_seed: VariedSeed | None
    protocol: str
    protocol_fingerprint: str
    dataset_fingerprint: str
    dataset_digest: str | None
    duplicate_images: int | None
    unused_files: int | None
    synthetic: bool
    eval_size: int
    image_size: int
    parameters: int
    device: str
    device_hours: float | None
    pretraining_device_hours: float | None
    notes: str
    unit: str
    higher_is_better: bool
    low: float | None
    high: float | None
    interval: str | None
    gain_interval: str | None
    table: str
    superseded: bool
    images_per_second: float | None
    licence: str | None
    scored_images: int
    groups: int | None
    floor: float | None
    shipped: bool
    source: str | None
    split: str | None
    shots: int | None
    drop_from: str | None
    drop: float | None
    drop_low: float | None
    drop_high: float | None
    latency_ms: float | None
    latency_on: str | None
    unbeaten: bool


class RankRow(TypedDict):
    """One encoder's rank across the tables.

    Attributes:
        encoder: The encoder's name.
        rank: Its rank within its group, from 1.
        rank_low: The best rank in its 95% interval.
        rank_high: The worst rank in that interval.
        group: The number of its group, from 1. Encoders that no tables link are in different groups.
        tables: How many of the ranked tables have it.
    """

    encoder: str
    rank: int
    rank_low: int
    rank_high: int
    group: int
    tables: int


def score_rows(board: Board) -> Iterator[ScoreRow]:
    """Yield a row for each table, encoder and metric. A table's best encoder comes first."""
    cautions = Cautions(board)
    pairs = split_pairs(board.tables)
    for table in board.tables:
        baseline = table.entries.get(board.baseline or "")
        title = table_title(table)
        table_notes = {metric: data_cautions(table, [metric]) for metric in table.metrics}
        groups = table.group_count
        source = table.source
        first_split, pair = pairs.get(id(table), (None, None))
        drops = {metric: pair.drops(metric) if pair else {} for metric in table.metrics}
        marked = {metric: unbeaten(table, metric) for metric in table.metrics}
        for entry in table.scored:
            record = entry.first
            own_notes = cautions.of(table, entry)
            for metric, score in entry.scores.items():
                reference = baseline if baseline and metric in baseline.scores and baseline is not entry else None
                notes = [*table_notes[metric], *own_notes]
                info = table.info(metric)
                interval = table.interval(entry, metric)
                gain, gain_interval = table.gain(entry, reference, metric) if reference else (None, None)
                drop, drop_interval = drops[metric].get(entry.name, (None, None))
                has_one_seed = interval and interval.kind == IntervalKind.ONE_SEED
                yield ScoreRow(
                    encoder=entry.name,
                    task=table.task,
                    dataset=table.dataset,
                    metric=metric,
                    mean=score.mean,
                    std=score.std,
                    seeds=score.count,
                    leads=metric in entry.leads,
                    baseline=reference.name if reference else None,
                    gain=gain,
                    gain_low=gain_interval.low if gain_interval else None,
                    gain_high=gain_interval.high if gain_interval else None,
                    varied_seed=entry.varied_seed,
                    protocol=table.protocol.text,
                    protocol_fingerprint=table.protocol_fingerprint,
                    dataset_fingerprint=table.dataset_fingerprint,
                    dataset_digest=entry.runs[0].digest,
                    duplicate_images=record.dataset.duplicate_images,
                    unused_files=record.dataset.unused_files,
                    synthetic=record.dataset.synthetic,
                    eval_size=record.dataset.eval_size,
                    image_size=record.image_size,
                    parameters=record.encoder.parameters,
                    device=entry.device,
                    device_hours=entry.hours,
                    pretraining_device_hours=entry.pretraining_hours,
                    notes=" ".join([*notes, ONE_SEED] if has_one_seed else notes),
                    unit=info.unit,
                    higher_is_better=info.higher_is_better,
                    low=interval.low if interval else None,
                    high=interval.high if interval else None,
                    interval=interval.kind.value if interval else None,
                    gain_interval=gain_interval.kind.value if gain_interval else None,
                    table=title,
                    superseded=table.superseded or entry.superseded,
                    images_per_second=entry.images_per_second,
                    licence=entry.licence,
                    scored_images=record.dataset.eval_size,
                    groups=groups,
                    floor=table.floor(metric),
                    shipped=entry.is_shipped,
                    source=source,
                    split=record.dataset.eval_split,
                    shots=table.protocol.shots,
                    drop_from=None if drop is None else first_split,
                    drop=drop,
                    drop_low=drop_interval.low if drop_interval else None,
                    drop_high=drop_interval.high if drop_interval else None,
                    latency_ms=entry.latency.ms if entry.latency else None,
                    latency_on=entry.latency.machine if entry.latency else None,
                    unbeaten=entry.name in marked[metric],
                )


def apart_rows(board: Board) -> Iterator[dict[str, Any]]:
    """Yield the rows of the shipped encoders that stand apart, each with the reason."""
    for each in board.apart:
        alone = Board([each.table]).without(each.table.entries.keys() - {each.entry.name})
        yield from ({**row, "reason": each.reason} for row in score_rows(alone))


def overall_rows(board: Board) -> Iterator[RankRow]:
    """Yield each encoder's rank, group by group and the best first."""
    for number, group in enumerate(board.groups, 1):
        for rank in group.ranks:
            yield RankRow(
                encoder=rank.encoder,
                rank=rank.rank,
                rank_low=rank.low,
                rank_high=rank.high,
                group=number,
                tables=rank.tables,
            )


def class_rows(board: Board) -> Iterator[dict[str, Any]]:
    """Yield each entry's scores by class, and its commonest confusions."""
    for table in board.tables:
        for entry in table.scored:
            report = entry.per_image.classes
            if report is None:
                continue
            scores = [
                {"class": name, **dict(zip(report.measures, values, strict=True))}
                for name, values in zip(report.names, report.scores.tolist(), strict=True)
            ]
            yield {
                "encoder": entry.name,
                "task": table.task,
                "dataset": table.dataset,
                "table": table_title(table),
                "split": table.split,
                "scores": scores,
                "confusions": [confusion._asdict() for confusion in report.confusions],
            }


def missing_run_rows(board: Board) -> Iterator[dict[str, Any]]:
    """Yield each run that was asked for and has no result."""
    for table in board.tables:
        for entry in table.entries.values():
            for missing in entry.missing:
                yield {
                    "encoder": entry.name,
                    "task": table.task,
                    "dataset": table.dataset,
                    "protocol": table.protocol.text,
                    "protocol_fingerprint": table.protocol_fingerprint,
                    "dataset_fingerprint": table.dataset_fingerprint,
                    "pretrain_seed": missing.cell.pretrain_seed,
                    "transfer_seed": missing.cell.transfer_seed,
                    "status": missing.status,
                    "cause": missing.cause,
                    "split": table.split,
                    "shots": table.protocol.shots,
                }


def render_json(board: Board) -> str:
    """Render the board as JSON, with one row on each line. An indent would make `json` ten times as slow."""
    lists: dict[str, Iterable[object]] = {
        "overall": overall_rows(board),
        "rows": score_rows(board),
        "classes": class_rows(board),
        "gaps": missing_run_rows(board),
        "apart": apart_rows(board),
        "reported": _reported(board),
    }
    members = [
        f'"format_version": {FORMAT_VERSION}, "title": "{SIGNATURE}"',
        f'"verdict": {json.dumps(verdict(board))}',
    ]
    for key, rows in lists.items():
        lines = ",\n".join(json.dumps(row) for row in rows)
        members.append(f'"{key}": [\n{lines}\n]')
    return "{" + ",\n".join(members) + "}\n"


def render_csv(board: Board) -> str:
    """Render the board as CSV. The header must stay the first line, so the verdict is a field of the first row."""
    ranks = {
        row["encoder"]: {key: value for key, value in row.items() if key not in ("encoder", "tables")}
        for row in overall_rows(board)
    }
    rows: list[Mapping[str, object]] = [
        {**row, "status": "measured", **ranks.get(row["encoder"], {})} for row in score_rows(board)
    ]
    rows += missing_run_rows(board)
    rows += ({**row, "status": "apart"} for row in apart_rows(board))
    rows += _reported_rows(board)
    columns = dict.fromkeys([*FIRST_COLUMNS, *chain.from_iterable(rows), "verdict"])
    if rows:
        rows[0] = {**rows[0], "verdict": verdict(board)}

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([escape_formula(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _reported(board: Board) -> list[ReportedTable]:
    return reported_tables() if board.reported else mieb_beside(board)


def _reported_rows(board: Board) -> Iterator[dict[str, object]]:
    for table in _reported(board):
        source = {"task": table["title"], "protocol": citation(table), "status": "reported"}
        for name, *values in table["rows"]:
            for metric, value in zip(table["columns"][1:], values, strict=True):
                if value is not None:
                    yield {"encoder": name, "metric": metric, "mean": value, **source}
