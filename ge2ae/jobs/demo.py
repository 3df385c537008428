"""`ge2ae demo`: the whole flow on handwritten digits, through the code that real runs use."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ge2ae.data import digits
from ge2ae.data.masks import count_values
from ge2ae.data.reading import read_dataset
from ge2ae.jobs.benchmark import Launch, run_benchmark
from ge2ae.jobs.suite import read_suite
from ge2ae.leaderboard.contest import Covers
from ge2ae.recipes.shipped import shipped_configs
from ge2ae.utils.console import log
from ge2ae.utils.cores import usable_cores

MOST_RUNS_AT_ONCE = 2  # Each takes about 1 GB.


def run_demo(out: Path, seeds: int = 1) -> None:
    """Each of the `seeds` is a pre-training, with a twin of its own."""
    log(f"Writing scikit-learn's handwritten digits into {out / 'data'}")
    folders = digits.write(out / "data")
    suite = read_suite(str(shipped_configs() / "demo" / "digits" / "suite.toml"))
    suite.data = {labels: str(folder) for labels, folder in folders.items()}
    suite.pretrain[0].seeds = seeds
    board = run_benchmark(suite, out, Launch(at_once=min(usable_cores(), MOST_RUNS_AT_ONCE)))
    top1, miou = majority_baselines(folders["classes"], folders["masks"])
    print(f"Always guessing the commonest class scores top1 {top1:.1f} and miou {miou:.1f}.")
    print("\nWhat the pre-training gains over the untrained twin, with 95% intervals:", *_gains(board.rows), sep="\n")


def _gains(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Of each table's first metric. The folder may hold other tables from before."""
    firsts: dict[str, dict[str, Any]] = {}
    for row in rows:
        if row["encoder"] == "ge2ae" and row["dataset"].startswith("digit-") and row["gain_low"] is not None:
            firsts.setdefault(row["table"], row)
    for row in firsts.values():
        low, high = row["gain_low"], row["gain_high"]
        finding = "better" if low > 0 else "worse" if high < 0 else "within the noise"
        limit = ", by one training of each" if row["gain_interval"] == Covers.ONE_SEED.value else ""
        yield f"  {row['task']:10} {row['metric']:7} {row['gain']:+5.1f} [{low:+.1f}, {high:+.1f}]  {finding}{limit}"


def majority_baselines(class_folders: Path, mask_folders: Path) -> tuple[float, float]:
    """Top-1 and mIoU on the evaluation split. The commonest class's IoU is its share; the others' is 0."""
    labelled, masked = read_dataset("classes", class_folders).eval, read_dataset("masks", mask_folders).eval
    assert labelled is not None and masked is not None
    images, pixels = Counter(sample["gt_label"] for sample in labelled.samples), count_values(masked.samples)
    return 100 * max(images.values()) / images.total(), 100 * max(pixels.values()) / pixels.total() / len(pixels)
