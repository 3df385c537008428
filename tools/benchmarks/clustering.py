"""Simulate how often the intervals of NMI hold, with the real k-means on synthetic embeddings."""

from tests.helpers.cluster_simulations import Blobs
from tools.benchmarks.experiment import Experiment, run_experiments

COUNT = 1000
SETS = {
    "3 classes in 60 images": Blobs(3, 60),
    "7 classes in 175 images": Blobs(7, 175),
    "The same, far apart": Blobs(7, 175, separation=2),
    "10 classes in 1,000 images": Blobs(10, 1000),
    "30 classes in 150 images": Blobs(30, 150, separation=1.5),
    "5 classes in 60 items of 6 frames": Blobs(5, 60, frames=6),
}


def coverage(experiment: Experiment) -> None:
    """How often the intervals of a score and of a gain hold the true value."""
    for row, blobs in SETS.items():
        score, gain = blobs.coverage(COUNT)
        experiment.keep("clustering-coverage", row, {"NMI": f"{score:.1f}, {gain:.1f}"})
        experiment.expect(93 <= score <= 98 and 93 <= gain <= 98, f"{row} covers 93% to 98%")


if __name__ == "__main__":
    run_experiments(__doc__, coverage)
