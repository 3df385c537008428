"""Measure how many re-encoded training images `ge2ae test` finds, and how many other images it takes for such."""

from dataclasses import replace

import numpy as np
from PIL import Image

from ge2ae.data.factory import read_dataset, read_for_scoring
from ge2ae.data.grouping.seen import SeenImages
from ge2ae.data.label_kinds import CLASSES
from ge2ae.data.splits import evenly_spaced
from tools.benchmarks.experiment import Experiment, run_experiments

PACKS = {
    "CIFAR-10": ("cifar10", "classes"),
    "Flowers-102": ("flowers102", "classes"),
    "GTSRB": ("gtsrb", "classes"),
    "CamVid": ("camvid", "masks"),
    "BCCD": ("bccd", "boxes"),
    "COCO": ("coco", "boxes"),
}
#: The JPEG quality of each kind of copy, and the factor by which it is shrunk.
COPIES = {"Quality 80": (80, 1), "Quality 40": (40, 1), "Half the size": (90, 2)}
COUNT = 200


def near_copies(experiment: Experiment) -> None:
    """The share of re-encoded training images that is found, and the scored images that are marked."""
    for row, (pack, labels) in PACKS.items():
        dataset = read_dataset(labels, experiment.pack(pack))
        seen = SeenImages.of(dataset, list(range(len(dataset.train.samples))))
        seen = replace(seen, scored=seen.scored[:0])
        cells = {}
        for column, (quality, factor) in COPIES.items():
            root = experiment.folder()
            (root / "copies").mkdir()
            for number, sample in enumerate(evenly_spaced(dataset.train.samples, COUNT)):
                image = Image.open(sample["img_path"]).convert("RGB")
                smaller = image.resize((image.width // factor, image.height // factor), Image.Resampling.BILINEAR)
                smaller.save(root / f"copies/{number}.jpg", quality=quality)
            found = seen.find(read_for_scoring(CLASSES, root, {"group_by": "none"}))
            cells[column] = f"{np.any(found, axis=0).mean():.0%}"
        marked = seen.find(dataset).near_copies
        experiment.keep("near-copies", row, cells | {"Scored split": f"{marked.sum()} of {len(marked):,}"})
        experiment.expect(marked.mean() < 0.02, f"under 2% of the scored split of {row} is marked")


if __name__ == "__main__":
    run_experiments(__doc__, near_copies)
