"""How many of the first rows of `ge2ae errors` are labels that were changed on purpose."""

import csv
import random
import shutil
from pathlib import Path
from statistics import fmean

from tools.benchmarks.experiment import Experiment, run_experiments, run_ge2ae

DINOV2 = "hf:facebook/dinov2-small"
RESNET = "timm:resnet18.a1_in1k"
BOARDS = {
    "DINOv2-S, ResNet-18 and an untrained ViT": (DINOV2, RESNET, "random:micro"),
    "DINOv2-S": (DINOV2,),
    "ResNet-18": (RESNET,),
}
IMAGES_OF_A_CLASS = 100
CHANGED = 50
DRAWS = 5


def with_changed_labels(source: Path, folder: Path, seed: int) -> set[str]:
    """Copy the first images of each class, some into another class's folder, and return the paths of those."""
    generator = random.Random(seed)
    classes = sorted(path.name for path in source.iterdir())
    images = [path for name in classes for path in sorted((source / name).iterdir())[:IMAGES_OF_A_CLASS]]
    generator.shuffle(images)
    numbers = generator.sample(range(len(images)), len(images))  # No name tells the true class.
    changed = set()
    for place, (image, number) in enumerate(zip(images, numbers, strict=True)):
        others = [name for name in classes if name != image.parent.name]
        path = f"{generator.choice(others) if place < CHANGED else image.parent.name}/{number}.jpg"
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder / path)
        if place < CHANGED:
            changed.add(path)
    return changed


def changed_labels(experiment: Experiment) -> None:
    """With 5% of the labels of 1,000 CIFAR-10 images changed at random."""
    source = experiment.pack("cifar10") / "train"
    features = experiment.folder()
    for row, encoders in BOARDS.items():
        shares = []
        listed = []
        for seed in range(DRAWS):
            data = experiment.folder()
            changed = with_changed_labels(source, data, seed)
            board = experiment.folder()
            (board / "features").symlink_to(features)
            run_ge2ae("benchmark", "--out", board, "--task", f"knn:{data}", *(f"--encoder={each}" for each in encoders))
            run_ge2ae("errors", board, "--out", board / "errors.csv")
            with (board / "errors.csv").open(newline="") as file:
                is_changed = [each["path"] in changed for each in csv.DictReader(file)]
            shares.append(sum(is_changed[:CHANGED]) / CHANGED)
            listed.append((len(is_changed), sum(is_changed)))
        cells = {
            "Changed, of the first 50 rows": f"{fmean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})",
            "All rows": f"{fmean(count for count, _ in listed):.0f}",
            "Changed, of all rows": f"{fmean(found for _, found in listed):.1f}",
        }
        experiment.keep("label-errors", row, cells)
        experiment.expect(DINOV2 not in encoders or min(shares) >= 0.7, f"most of the first rows are changed: {row}")


if __name__ == "__main__":
    run_experiments(__doc__, changed_labels)
