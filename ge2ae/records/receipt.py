"""What the planning of a finished benchmark rested on. It lies in the cache, and only the same code reads it."""

from dataclasses import dataclass
from typing import Any

import msgspec

from ge2ae.utils.hub_answers import HubAnswer


@dataclass(frozen=True)
class DataRequest:
    """The arguments with which a recipe reads its dataset. `name` is `root` as it was given, before it was pinned."""

    labels: str
    root: str
    name: str
    options: dict[str, Any]
    folds: int | None
    keep_empty: bool


@dataclass(frozen=True)
class DataReading:
    """The requests for one list of scored splits, and a fingerprint of what they gave."""

    requests: list[DataRequest]
    description: str


class Receipt(msgspec.Struct, frozen=True):
    """The evidence that a benchmark has nothing to run.

    Attributes:
        stamp: A fingerprint of the files in its folder and in the Hub's cache.
        readings: Its datasets.
        answers: Its encoders on the Hub.
        messages: The level and the text of what the planner said, other than about the data.
        runs: The number of its jobs.
        names: The name that it gave to the encoder of each run, by run key.
    """

    stamp: str
    readings: list[DataReading]
    answers: list[HubAnswer]
    messages: list[tuple[int, str]]
    runs: int
    names: dict[str, str]
