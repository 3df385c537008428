"""Measure what further tasks and layers cost beside one linear probe, with DINOv2-S on 2,000 images of CIFAR-10."""

import re
import shutil
import time
from pathlib import Path

from tools.benchmarks.experiment import Experiment, run_experiments, run_python

ENCODER = "hf:facebook/dinov2-small"
TASKS = ("knn", "linear", "retrieval", "clustering")
#: The last layer, which `linear` alone reads, and two or three earlier ones.
LAYERS = {"3 layers": "8,10,12", "4 layers": "6,8,10,12"}
IMAGES = 2000
MAX_RATIO = 1.3


def _subset(experiment: Experiment, counts: dict[str, int]) -> Path:
    """Copy that many images from each split of the pack, as many of each class."""
    root = experiment.folder()
    for split, count in counts.items():
        classes = sorted((experiment.pack("cifar10") / split).iterdir())
        for folder in classes:
            target = root / split / folder.name
            target.mkdir(parents=True)
            for path in sorted(folder.iterdir())[: count // len(classes)]:
                shutil.copy(path, target)
    return root


def _benchmark(experiment: Experiment, root: Path, tasks: tuple[str, ...], *flags: str) -> tuple[float, str]:
    """Run a benchmark in a new process and folder, and return its seconds and the logs of its jobs."""
    out = experiment.folder()
    flags += tuple(f"--task={task}:{root}" for task in tasks)
    started = time.monotonic()
    run_python("-m", "ge2ae", "benchmark", f"--encoder={ENCODER}", f"--out={out}", *flags)
    seconds = time.monotonic() - started
    logs = "".join(path.read_text() for path in out.glob("jobs/*/log.txt"))
    shutil.rmtree(out)
    return seconds, logs


def _compare(experiment: Experiment, row: str, root: Path) -> None:
    _benchmark(experiment, root, ("linear",), "--encoder-option=size=14")  # So that neither meets a cold disk.
    alone, _ = _benchmark(experiment, root, ("linear",))
    experiment.keep("one-pass", row, {"`linear` alone": f"{alone:.0f} s"})
    for name, layers in LAYERS.items():
        seconds, logs = _benchmark(experiment, root, TASKS, f"--encoder-option=layer={layers}")
        encoded = sum(map(int, re.findall(r"^Encoding (\d+) images", logs, re.MULTILINE)))
        cell = f"{seconds:.0f} s ({seconds / alone:.2f}×), {encoded:,} images encoded"
        experiment.keep("one-pass", row, {f"4 tasks, {name}": cell})
        experiment.expect(seconds <= MAX_RATIO * alone, f"4 tasks on {name} take at most {MAX_RATIO} times one")
        experiment.expect(encoded == IMAGES, f"4 tasks on {name} encode each image once")
        experiment.expect(logs.count("moves this encoder's features") <= 1, "the precision is tried at most once")


def scored_split(experiment: Experiment) -> None:
    """1,600 training images and 400 scored ones."""
    _compare(experiment, "With a scored split", _subset(experiment, {"train": 1600, "test": 400}))


def cross_validation(experiment: Experiment) -> None:
    """2,000 images without a scored split, on which each `linear` is fitted six times."""
    _compare(experiment, "Cross-validated", _subset(experiment, {"train": IMAGES}) / "train")


if __name__ == "__main__":
    run_experiments(__doc__, scored_split, cross_validation)
