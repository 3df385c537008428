"""The result record, `result.json`. `docs/formats.md` specifies it."""

import json
import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ge2ae.errors import UserError
from ge2ae.storage import check_format_version, write_json

FORMAT_VERSION = 1
FILE_NAME = "result.json"


@dataclass(frozen=True)
class EncoderEntry:
    name: str
    source: str
    content_hash: str
    parameters: int
    method: str
    #: Shared by encoders that differ only in their pre-training seed.
    group: str


@dataclass(frozen=True)
class DatasetEntry:
    name: str
    fingerprint: str
    synthetic: bool
    classes: int
    train_split: str
    train_size: int
    eval_split: str | None
    eval_size: int


@dataclass(frozen=True)
class Record:
    task: str
    #: `train`, or `test` where existing weights were only scored.
    mode: str
    encoder: EncoderEntry
    dataset: DatasetEntry
    protocol_name: str
    protocol_fingerprint: str
    run_key: str
    image_size: int
    pretrain_seed: int | None
    #: `None` for pre-training, and for a task in which nothing is random.
    transfer_seed: int | None
    #: Percentages, the headline metric first.
    metrics: dict[str, float]
    trained_steps: int
    wall_seconds: float
    hardware: dict[str, Any]
    versions: dict[str, str]
    load_report: dict[str, Any] | None


def write_record(record: Record, folder: Path) -> None:
    write_json(folder / FILE_NAME, {"format_version": FORMAT_VERSION, **asdict(record)})


def read_record(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
        check_format_version(path, content.get("format_version"), FORMAT_VERSION)
        encoder, dataset = _typed(EncoderEntry, content["encoder"]), _typed(DatasetEntry, content["dataset"])
        record: Record = _typed(Record, {**content, "encoder": encoder, "dataset": dataset})
        if not all(map(math.isfinite, record.metrics.values())):
            raise ValueError("a score is not finite")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"The record {path} is damaged ({error!r}). Delete it to have the run scored again.") from error
    return record


def _typed(kind: Any, content: dict[str, Any]) -> Any:
    for field in fields(kind):
        expected: Any = (int, float) if field.type is float else field.type
        if "[" not in str(expected) and not isinstance(content[field.name], expected):
            raise TypeError(f"{field.name} is {content[field.name]!r}")
    return kind(**{field.name: content[field.name] for field in fields(kind)})
