"""The end of a benchmark: write its leaderboard, and show it. Nothing here imports torch."""

from collections.abc import Mapping
from pathlib import Path

from ge2ae.benchmark.options import LaunchOptions
from ge2ae.benchmark.showing import show_results
from ge2ae.benchmark.suite import Suite
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.leaderboard.leaderboard import Leaderboard, write_leaderboards
from ge2ae.records.job import RUNS
from ge2ae.tasks import PRETRAIN
from ge2ae.utils.logging import log, warn


def log_count(runs: int, finished: int) -> None:
    """Say how many runs the benchmark has, and how many of them need not start."""
    log(f"{runs} runs, of which {finished} are finished.")


def publish(out: Path, suite: Suite, launch: LaunchOptions, names: Mapping[str, str]) -> Leaderboard:
    """Write, show and return the leaderboard of `out`. `names` has the name of each run's encoder, by run key."""
    for path in sorted(out.glob(f"{RUNS}/{PRETRAIN}_*/{ENCODER_NAME}")):
        log(f"Pre-trained: {path}")
    board = write_leaderboards(out, suite.baseline, suite.metric, launch.shipped)
    returned = Leaderboard(board, names)
    if board:
        if suite.metric and not any(suite.metric in table.metrics for table in board.tables):
            warn(f"No run has recorded {suite.metric}, so each table is ranked by its own first metric.")
        log(f"\nThe leaderboard is {out / 'leaderboard'}.{{md,html,json}}.\n")
        show_results(board, returned, launch)
    return returned
