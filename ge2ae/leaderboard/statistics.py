"""The spread over seeds, and what it allows one to say of two encoders."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy.special import stdtrit  # `scipy.stats` would take a second more to import.

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Summary:
    mean: float
    #: The sample standard deviation, or `None` for one sample.
    std: float | None
    count: int

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Summary":
        mean = math.fsum(scores) / len(scores)
        squares = math.fsum((score - mean) ** 2 for score in scores)
        return cls(mean, math.sqrt(squares / (len(scores) - 1)) if len(scores) > 1 else None, len(scores))


def oriented(summary: Summary, higher_is_better: bool) -> Summary:
    """So that a higher mean is a better one, and a gain is an improvement."""
    return summary if higher_is_better else replace(summary, mean=-summary.mean)


def gain_interval(ours: Summary, other: Summary) -> tuple[float, float] | None:
    """Welch's interval for the difference of the means. `None` unless the seeds show some noise to judge by."""
    if ours.std is None or other.std is None:
        return None
    first, second = ours.std**2 / ours.count, other.std**2 / other.count
    if first + second < 1e-18:
        return None
    freedom = (first + second) ** 2 / (first**2 / (ours.count - 1) + second**2 / (other.count - 1))
    margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(first + second)
    return ours.mean - other.mean - margin, ours.mean - other.mean + margin


def clear_leader(summaries: Sequence[Summary]) -> int | None:
    """The index of the one whose gain over every other lies wholly above zero.

    All of those tests must pass, so their number needs no correction.
    """
    if len(summaries) < 2:
        return None
    best = max(range(len(summaries)), key=lambda index: summaries[index].mean)
    intervals = (gain_interval(summaries[best], other) for index, other in enumerate(summaries) if index != best)
    return best if all(interval and interval[0] > 0 for interval in intervals) else None
