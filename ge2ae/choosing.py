"""The one rule by which every sweep chooses."""

from collections.abc import Sequence


def best_candidate(candidates: Sequence[float], scores: Sequence[float | None]) -> float:
    """The best score wins, and of equals the one nearest the middle of the grid. `None` is a trial that diverged."""
    middle = (len(candidates) - 1) / 2
    ranked = [(score, -abs(index - middle), index) for index, score in enumerate(scores) if score is not None]
    return candidates[max(ranked)[2]]
