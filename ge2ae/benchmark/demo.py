"""`ge2ae demo`: the whole flow on handwritten digits, through the code that real runs use."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ge2ae.benchmark.options import LaunchOptions
from ge2ae.benchmark.run import run_benchmark
from ge2ae.benchmark.suite import read_suite
from ge2ae.config.paths import shipped_configs
from ge2ae.data import digits
from ge2ae.leaderboard.render.verdict import DECIDING_SEEDS
from ge2ae.leaderboard.stats.intervals import IntervalKind
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.logging import log
from ge2ae.utils.screens import print_fitted

MAX_RUNS_AT_ONCE = 2  # Each takes about 1 GB.


def run_demo(out: Path, seeds: int = 1) -> None:
    """Run the demo in `out`. Each of the `seeds` is a pre-training, with a twin of its own."""
    log(f"Writing scikit-learn's handwritten digits into {out / 'data'}")
    folders = digits.write(out / "data")
    suite = read_suite(str(shipped_configs() / "demo" / "digits" / "suite.toml"))
    suite.data = {labels: str(folder) for labels, folder in folders.items()}
    suite.pretrain[0].seeds = seeds
    launch = LaunchOptions(at_once=min(usable_cores(), MAX_RUNS_AT_ONCE), print_gains=False)
    board = run_benchmark(suite, out, launch)
    print()
    print_fitted("What the pre-training gains over the untrained twin, with 95% intervals:")
    for row in _headline_rows(board.rows):
        print_fitted(f"  {row['task']:10} {row['metric']:7} {row['gain']:+5.1f} {_finding(row)}")


def _headline_rows(rows: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return our encoder's row for the first metric of each of the demo's tables. The folder may hold others."""
    by_table: dict[str, Mapping[str, Any]] = {}
    for row in rows:
        if row["encoder"] == "ge2ae" and row["dataset"].startswith("digit-") and row["gain_low"] is not None:
            by_table.setdefault(row["table"], row)
    return list(by_table.values())


def _finding(row: Mapping[str, Any]) -> str:
    """Say what the confidence interval of a row's gain shows."""
    if row["gain_interval"] == IntervalKind.ONE_SEED.value:
        return f"undecided by one training of each; `ge2ae demo --seeds {DECIDING_SEEDS}` would decide"
    interval = f"[{row['gain_low']:+.1f}, {row['gain_high']:+.1f}]"
    if row["gain_low"] > 0:
        return f"{interval}  better"
    if row["gain_high"] < 0:
        return f"{interval}  worse"
    return f"{interval}  within the noise"
