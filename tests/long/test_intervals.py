"""The intervals in 1,000 synthetic benchmarks each. `docs/leaderboard.md` has the figures that these tests print."""

import pytest

from tests.simulations import Benchmark, CoinFlips, Objects, Segments, Top1

pytestmark = pytest.mark.long
COUNT = 1000


@pytest.mark.parametrize(("seeds", "spread"), [(0, 0), (3, 0), (3, 0.1), (3, 0.3)])
@pytest.mark.parametrize("kind", [Top1, CoinFlips, Segments, Objects])
def test_intervals_cover_the_truth(kind, seeds, spread, tmp_path):
    score, gain = Benchmark(kind, seeds=seeds, seed_spread=spread).coverage(COUNT, tmp_path)
    print(f"{kind.__name__}, {seeds} seeds with a spread of {spread}: score {score}%, gain {gain}%")
    assert 93 <= min(score, gain) <= max(score, gain) <= 98


@pytest.mark.parametrize("seeds", [0, 3])
@pytest.mark.parametrize(
    ("kind", "encoders", "tables", "pretrained"),
    [
        (Top1, 2, 1, False),
        (Top1, 2, 4, False),
        (Top1, 2, 4, True),
        (Top1, 4, 1, False),
        (Segments, 2, 1, False),
        (Objects, 2, 1, False),
    ],
)
def test_equal_encoders_seldom_have_a_leader(kind, encoders, tables, seeds, pretrained, tmp_path):
    share = Benchmark(kind, (0.5,) * encoders, seeds, 0.1 * bool(seeds), tables, pretrained).leaders(COUNT, tmp_path)
    print(
        f"{kind.__name__}, {encoders} encoders, {tables} tables, {seeds} seeds, pre-trained {pretrained}: {share:.1f}%"
    )
    assert share <= 6


@pytest.mark.parametrize("step", [0.01, 0.08])
def test_the_intervals_of_ranks(step, tmp_path):
    shares = Benchmark(Top1, tuple(0.8 - step * number for number in range(6)), tables=2).rank_coverage(COUNT, tmp_path)
    print(f"Six encoders, {step} apart: {shares}")
    assert sum(shares) / len(shares) >= 95
