"""Measure the memory of retrieval at full size, and simulate how often its intervals hold."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from tests.helpers.retrieval import Search
from tests.helpers.support import save_image
from tools.benchmarks.experiment import ROOT, Experiment, run_experiments

#: `GE2AE_IMAGES=20000` tries the experiment `memory` at a smaller size.
IMAGES = int(os.environ.get("GE2AE_IMAGES", 100_000))
MAX_GIGABYTES = 3
#: The embedding is the 768 values of an image of 16 × 16 pixels.
ENCODER = """
import torch

def pixels():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(16), torch.nn.Flatten(), torch.nn.Linear(768, 768))
"""

COUNT = 1000
SETS = {
    "5 classes in 50 images": Search(5, 50, distance=3),
    "10 classes in 200 images": Search(10, 200),
    "20 classes in 400 images": Search(20, 400, distance=4),
    "8 classes in 60 items of 5 frames": Search(8, 60, frames=5),
    "The same, of uneven length": Search(8, 60, frames=4, is_uneven=True),
    "3 classes in 12 items of 8 frames": Search(3, 12, frames=8, distance=2.5),
    "25 pairs": Search(25, 50, is_balanced=True, distance=4),
    "150 pairs": Search(150, 300, is_balanced=True, distance=6),
    "40 classes of 5 images": Search(40, 200, is_balanced=True, distance=5),
    "30 classes of 3 items of 3 frames": Search(30, 90, frames=3, is_balanced=True, distance=5),
    "150 images with a long tail of classes": Search(80, 150, skew=0.5, distance=5),
    "50 queries and a gallery of 100": Search(20, 50, gallery_items=100),
    "60 items of uneven length and a gallery": Search(40, 60, frames=4, is_uneven=True, gallery_items=80, distance=5),
}
COLUMNS = {"map_at_r": "MAP@R", "recall_at_1": "Recall at 1", "recall_at_10": "Recall at 10"}
#: Fewer than a handful of queries miss above this score, and no interval of a count covers evenly there.
CEILING = 95


def write_images(root: Path, classes: int) -> Path:
    """Write noise around a pattern for each class."""
    generator = np.random.default_rng(0)
    for label in range(classes):
        pattern = generator.integers(64, size=(16, 16, 3), dtype=np.uint8)
        for number in range(IMAGES // classes):
            noise = generator.integers(192, size=pattern.shape, dtype=np.uint8)
            save_image(root / "test" / f"c{label}" / f"{number}.png", pattern + noise)
    return root


def measured(*arguments: object) -> tuple[float, float]:
    """Run a command, and return the peak gigabytes of all its processes together and of the largest."""
    together = largest = 0.0
    with subprocess.Popen([sys.executable, "-m", "ge2ae", *map(str, arguments)], cwd=ROOT) as command:
        while command.poll() is None:
            with suppress(OSError):  # A process may end while it is read.
                processes = list(process_tree(command.pid))
                together = max(together, sum(gigabytes(each / "smaps_rollup", "Pss") for each in processes))
                largest = max(largest, *(gigabytes(each / "status", "VmHWM") for each in processes))
            time.sleep(0.2)
    if command.returncode:
        raise RuntimeError(f"ge2ae {arguments[0]} exited with {command.returncode}.")
    return together, largest


def process_tree(process: int) -> Iterator[Path]:
    """Yield the folder in /proc of a process, and those of all that descend from it."""
    folder = Path(f"/proc/{process}")
    yield folder
    for children in folder.glob("task/*/children"):
        for child in children.read_text().split():
            yield from process_tree(int(child))


def gigabytes(path: Path, key: str) -> float:
    return sum(map(int, re.findall(rf"(?m)^{key}:\s+(\d+)", path.read_text()))) * 1024 / 1e9


def memory(experiment: Experiment) -> None:
    """A whole benchmark and its leaderboard on embeddings 768 wide, in ten classes and in pairs."""
    module = experiment.scratch / "module.py"
    module.write_text(ENCODER)
    for classes in (10, IMAGES // 2):
        root = write_images(experiment.folder(), classes)
        out = experiment.folder()
        encoder = f"py:{module}:pixels?size=16"
        benchmark = measured("benchmark", "--task", f"retrieval:{root}", "--encoder", encoder, "--out", out)
        board = measured("leaderboard", out, "--out", experiment.folder() / "board.html")
        row = f"{IMAGES:,} images in {classes:,} classes"
        cells = {"Benchmark": "{:.2f}, {:.2f}".format(*benchmark), "Leaderboard": "{:.2f}, {:.2f}".format(*board)}
        experiment.keep("retrieval-memory", row, cells)
        experiment.expect(max(*benchmark, *board) < MAX_GIGABYTES, f"{row} take under {MAX_GIGABYTES} GB")


def coverage(experiment: Experiment) -> None:
    """How often the intervals of a score and of a gain hold the true value."""
    for row, search in SETS.items():
        for metric, (truth, score, gain) in search.coverage(COUNT).items():
            cell = f"{score:.1f}, {gain:.1f}" + (f" (at {truth:.0f})" if truth > CEILING else "")
            experiment.keep("retrieval-coverage", row, {COLUMNS[metric]: cell})
            covers = 93 <= score <= 98 and 93 <= gain <= 98
            experiment.expect(covers or truth > CEILING, f"{row}, {COLUMNS[metric]} covers 93% to 98%")


if __name__ == "__main__":
    run_experiments(__doc__, memory, coverage)
