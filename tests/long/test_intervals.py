"""The intervals in 1,000 synthetic benchmarks each. `docs/leaderboard.md` has their figures."""

import pytest

from tests.long.figures import keep
from tests.simulations import Benchmark, CoinFlips, Objects, Segments, Top1

pytestmark = pytest.mark.long
COUNT = 1000
KINDS = {
    Top1: "Top-1 on 500 images",
    CoinFlips: "The same, with all images equally hard",
    Segments: "mIoU on 200 images",
    Objects: "Box AP on 300 images",
}
#: The count of seeds, and their spread.
NOISES = {
    (0, 0): "1 deterministic run",
    (3, 0): "3 seeds that add no noise",
    (3, 0.1): "3 seeds, some noise",
    (3, 0.3): "3 seeds, much noise",
}
#: The kind of score, the counts of encoders and tables, and whether the seeds are of pre-training.
CONTESTS = {
    (Top1, 2, 1, False): "Two, by top-1",
    (Segments, 2, 1, False): "Two, by mIoU",
    (Objects, 2, 1, False): "Two, by box AP",
    (Top1, 2, 4, False): "Two, on four tables of the same images",
    (Top1, 2, 4, True): "The same, with seeds of pre-training",
    (Top1, 4, 1, False): "Four, by top-1",
}


@pytest.mark.parametrize(("seeds", "spread"), NOISES)
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover_the_truth(kind, seeds, spread, tmp_path):
    score, gain = Benchmark(kind, seeds=seeds, seed_spread=spread).coverage(COUNT, tmp_path)
    keep("coverage", KINDS[kind], {NOISES[seeds, spread]: f"{score:.1f}, {gain:.1f}"})
    assert 93 <= min(score, gain) <= max(score, gain) <= 98


@pytest.mark.parametrize("seeds", [0, 3])
@pytest.mark.parametrize(("kind", "encoders", "tables", "pretrained"), CONTESTS)
def test_equal_encoders_seldom_have_a_leader(kind, encoders, tables, seeds, pretrained, tmp_path):
    share = Benchmark(kind, (0.5,) * encoders, seeds, 0.1 * bool(seeds), tables, pretrained).leaders(COUNT, tmp_path)
    column = "3 seeds" if seeds else "1 deterministic run"
    keep("false-leaders", CONTESTS[kind, encoders, tables, pretrained], {column: f"{share:.1f}"})
    assert share <= 6


@pytest.mark.parametrize("step", [0.01, 0.08])
def test_the_intervals_of_ranks(step, tmp_path):
    shares = Benchmark(Top1, tuple(0.8 - step * number for number in range(6)), tables=2).rank_coverage(COUNT, tmp_path)
    print(f"Six encoders, {step} apart: {shares}")
    assert sum(shares) / len(shares) >= 95
