"""`ge2ae demo`: the whole flow on generated shapes, through the code that real runs use."""

import os
from collections import Counter
from pathlib import Path

from ge2ae.benchmark import run
from ge2ae.benchmark.configs import load_config
from ge2ae.benchmark.grid import Outcome, plan_grid, run_grid
from ge2ae.benchmark.plan import plan_run
from ge2ae.benchmark.tasks import PRETRAIN, find_task
from ge2ae.console import say
from ge2ae.data import synthetic
from ge2ae.data.masks import count_values
from ge2ae.data.reading import read_dataset
from ge2ae.encoders.file import FILE_NAME

TRANSFERS = ("finetune", "mask-rcnn", "upernet")


def run_demo(out: Path) -> tuple[Outcome, str]:
    """The runs, and a line with the scores of guessing the commonest class."""
    say(f"Generating synthetic images in {out / 'data'}")
    folders = synthetic.generate(out / "data")
    pretraining = load_config(f"demo/{PRETRAIN}.py", {"data_root": str(folders["classes"])})
    run.train(plan_run(pretraining), out / "pretrain", resume=True)

    encoder = os.fspath(out / "pretrain" / FILE_NAME)
    recipes = [
        load_config(f"demo/{kind}.py", {"data_root": str(folders[find_task(kind).labels])}) for kind in TRANSFERS
    ]
    outcome = run_grid(plan_grid([f"ge2ae={encoder}", f"untrained=random:{encoder}"], recipes, seeds=1), out)
    top1, miou = majority_baselines(folders["classes"], folders["masks"])
    return outcome, f"Always guessing the commonest class scores top1 {top1:.1f} and miou {miou:.1f}."


def majority_baselines(class_folders: Path, mask_folders: Path) -> tuple[float, float]:
    """Top-1 and mIoU on the evaluation split. The commonest class's IoU is its share; the others' is 0."""
    labelled, masked = read_dataset("classes", class_folders).eval, read_dataset("masks", mask_folders).eval
    assert labelled is not None and masked is not None
    images, pixels = Counter(sample["gt_label"] for sample in labelled.samples), count_values(masked.samples)
    return 100 * max(images.values()) / images.total(), 100 * max(pixels.values()) / pixels.total() / len(pixels)
