"""The board as flat rows, for JSON and CSV. `docs/formats.md` specifies them."""

from collections.abc import Iterator
from typing import Any

from ge2ae.leaderboard.board import Board, Entry, Table
from ge2ae.leaderboard.cautions import Cautions
from ge2ae.leaderboard.statistics import gain_interval


def score_rows(board: Board) -> Iterator[dict[str, Any]]:
    cautions = Cautions(board)
    for table in board.tables:
        baseline = table.entries.get(board.baseline or "")
        for entry in table.scored:
            facts = _facts(table, entry) | {"notes": " ".join(cautions.of(table, entry))}
            for metric, score in entry.scores.items():
                info, merit = table.info(metric), entry.merit(metric)
                against = baseline.merit(metric) if baseline and baseline.scores and baseline is not entry else None
                low, high = (against and gain_interval(merit, against)) or (None, None)
                yield {
                    **{"encoder": entry.name, "task": table.task, "dataset": table.dataset, "metric": metric},
                    **{"mean": score.mean, "std": score.std, "seeds": score.count, "leads": metric in entry.leads},
                    **{"baseline": against and board.baseline, "gain": against and merit.mean - against.mean},
                    **{"gain_low": low, "gain_high": high, **facts},
                    **{"unit": info.unit, "higher_is_better": info.higher_is_better},
                }


def gap_rows(board: Board) -> Iterator[dict[str, Any]]:
    """Each run that was asked for and has no result."""
    for table in board.tables:
        for entry in table.entries.values():
            for gap in entry.gaps:
                where = {"encoder": entry.name, "task": table.task, "dataset": table.dataset, **_protocol(table)}
                seeds = {"pretrain_seed": gap.cell.pretrain_seed, "transfer_seed": gap.cell.transfer_seed}
                yield {**where, **seeds, "status": gap.status, "cause": gap.cause}


def _protocol(table: Table) -> dict[str, str]:
    return {
        "protocol": table.protocol,
        "protocol_fingerprint": table.protocol_fingerprint,
        "dataset_fingerprint": table.dataset_fingerprint,
    }


def _facts(table: Table, entry: Entry) -> dict[str, Any]:
    first = entry.first
    return {
        "varied_seed": entry.varied_seed,
        **_protocol(table),
        "dataset_digest": entry.runs[0].digest,
        "duplicate_images": first.dataset.duplicate_images,
        "unused_files": first.dataset.unused_files,
        "synthetic": first.dataset.synthetic,
        "eval_size": first.dataset.eval_size,
        "image_size": first.image_size,
        "parameters": first.encoder.parameters,
        "device": entry.device,
        "device_hours": entry.hours,
        "pretraining_device_hours": entry.pretraining_hours,
    }
