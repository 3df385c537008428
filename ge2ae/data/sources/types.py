"""What every dataset that is fetched by name offers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Fetched:
    """A dataset that lies whole in the cache.

    Attributes:
        folder: What a layout reads. Its last part is the dataset's name.
        source: The text that names these very files again, such as `hf:ORG/NAME@COMMIT` or `@cifar100`.
        options: The data options with which to read the folder: the user's, and those that this dataset needs.
    """

    folder: Path
    source: str
    options: Mapping[str, object] = field(default_factory=dict)


class Source(Protocol):
    """A dataset that can be fetched. The user's data options decide which of its splits are needed."""

    @property
    def name(self) -> str:
        """The dataset's name on a leaderboard. It needs no network."""

    def missing_bytes(self, options: Mapping[str, object]) -> int | None:
        """Return how much `fetch` would download: 0 if the cache serves, and `None` if the size is unknown."""

    def fetch(self, options: Mapping[str, object]) -> Fetched:
        """Download what the cache lacks. Of several processes that ask at once, one downloads and the others wait."""
