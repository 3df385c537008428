"""The one rule by which every sweep chooses."""

from collections.abc import Callable, Sequence

#: The most values that a sweep adds to its grid, for every encoder alike.
MOST_WIDENINGS = 4


def best_candidate(candidates: Sequence[float], scores: Sequence[float | None]) -> float:
    """The best score wins, and of equals the one nearest the middle of the grid. `None` is a trial that diverged."""
    middle = (len(candidates) - 1) / 2
    ranked = [(score, -abs(index - middle), index) for index, score in enumerate(scores) if score is not None]
    return candidates[max(ranked)[2]]


def next_candidate(candidates: Sequence[float], scores: Sequence[float | None], step: float) -> float | None:
    """The value beyond the edge that has won, or below a grid that has diverged. `None` if the best lies inside."""
    best = best_candidate(candidates, scores) if any(score is not None for score in scores) else candidates[0]
    if best not in (candidates[0], candidates[-1]):
        return None
    return float(f"{best / step if best == candidates[0] else best * step:.3g}")


def widened(
    candidates: Sequence[float], scores: Sequence[float | None], step: float, score_of: Callable[[float], float | None]
) -> tuple[list[float], list[float | None]]:
    """The ascending grid and its scores, grown while the best is at an edge."""
    grid, found = list(candidates), list(scores)
    for _ in range(MOST_WIDENINGS):
        if (candidate := next_candidate(grid, found, step)) is None:
            break
        place = 0 if candidate < grid[0] else len(grid)
        found.insert(place, score_of(candidate))
        grid.insert(place, candidate)
    return grid, found
