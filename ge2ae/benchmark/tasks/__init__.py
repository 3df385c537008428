"""One file for each kind of task. Each defines `TASK`, and is found without being listed anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ge2ae.data.samples import Labels
from ge2ae.discovery import collect
from ge2ae.errors import UserError

PRETRAIN = "pretrain"


@dataclass(frozen=True)
class Task:
    kind: str
    labels: Labels
    #: Its place on the leaderboard.
    rank: int
    #: For each name in a record, the evaluator's key. The headline metric is first.
    metrics: Mapping[str, str] = field(default_factory=dict)
    #: What turns the evaluator's values into percentages.
    to_percent: float = 1.0
    #: For each preset of `ge2ae benchmark`, a shipped config.
    presets: Mapping[str, str] = field(default_factory=dict)
    #: How many the record keeps of each percentage, or `None` for all. Accuracy comes in fp32, with noise beyond four.
    decimals: int | None = 4
    #: The frozen tasks whose score this one should reach with the same encoder and data.
    should_beat: tuple[str, ...] = ()


def all_tasks() -> dict[str, Task]:
    return {task.kind: task for task in sorted(collect(__name__, "TASK"), key=lambda task: task.rank)}


def find_task(kind: str) -> Task:
    tasks = all_tasks()
    if kind not in tasks:
        raise UserError(f"Unknown task {kind!r}. Choose from: {', '.join(tasks)}.")
    return tasks[kind]
