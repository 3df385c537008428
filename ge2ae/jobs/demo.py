"""`ge2ae demo`: the whole flow on generated shapes, through the code that real runs use."""

from collections import Counter
from pathlib import Path

from ge2ae.data import synthetic
from ge2ae.data.masks import count_values
from ge2ae.data.reading import read_dataset
from ge2ae.jobs.benchmark import Launch, run_benchmark
from ge2ae.jobs.suite import read_suite
from ge2ae.recipes.shipped import shipped_configs
from ge2ae.utils.console import log
from ge2ae.utils.cores import usable_cores

MOST_RUNS_AT_ONCE = 2  # Each takes about 1 GB.


def run_demo(out: Path) -> None:
    log(f"Generating synthetic images in {out / 'data'}")
    folders = synthetic.generate(out / "data")
    suite = read_suite(str(shipped_configs() / "demo" / "suite.toml"))
    suite.data = {labels: str(folder) for labels, folder in folders.items()}
    run_benchmark(suite, out, Launch(at_once=min(usable_cores(), MOST_RUNS_AT_ONCE)))
    top1, miou = majority_baselines(folders["classes"], folders["masks"])
    print(f"Always guessing the commonest class scores top1 {top1:.1f} and miou {miou:.1f}.")


def majority_baselines(class_folders: Path, mask_folders: Path) -> tuple[float, float]:
    """Top-1 and mIoU on the evaluation split. The commonest class's IoU is its share; the others' is 0."""
    labelled, masked = read_dataset("classes", class_folders).eval, read_dataset("masks", mask_folders).eval
    assert labelled is not None and masked is not None
    images, pixels = Counter(sample["gt_label"] for sample in labelled.samples), count_values(masked.samples)
    return 100 * max(images.values()) / images.total(), 100 * max(pixels.values()) / pixels.total() / len(pixels)
