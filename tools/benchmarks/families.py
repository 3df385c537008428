"""Measure the intervals of drops, and the verdicts on several splits or shots, in 1,000 synthetic benchmarks each."""

from dataclasses import replace
from itertools import product

from tests.helpers.family_simulations import Family, numeric_drop_coverage
from tests.helpers.head_simulations import Numbers
from tools.benchmarks.experiment import Experiment, run_experiments

COUNT = 1000
DROPS = {
    "50 images in each split": Family(images=(50,)),
    "500 images in each": Family(),
    "From 97% on 300 images to 57% on 50": Family(((2.2, 0.2),), images=(300, 50)),
    "From 97% on 50 images to 90% on 500": Family(((2.2, 1.5),), images=(50, 500)),
    "40 and 100 items of 5 frames": Family(images=(200, 500), frames=5),
}
#: By the count of seeds, and their spread.
NOISES = {(0, 0): "1 deterministic run", (3, 0.1): "3 seeds, some noise", (3, 0.3): "3 seeds, much noise"}
NUMBERS = {
    "A normal target, on 50 images": Numbers(50),
    "A normal target, on 60 items of 5 frames": Numbers(60, 5),
    "A skewed target, on 200 images": Numbers(200, spread=0.7),
}
EQUAL = ((0.8, 0.6, 0.4, 0.2),) * 2
TIES = {
    "Two equal encoders, on four splits": Family(EQUAL),
    "The same, with another task": Family(EQUAL, other_task=(0.5, 0.5)),
    "With four counts of shots, and another task": Family(EQUAL, is_shots=True, other_task=(0.5, 0.5)),
    "Each is better on one of two splits": Family(((0.6, 0.4), (0.4, 0.6))),
    "One is better on four splits, and one in another task": Family(((0.6,) * 4, (0.4,) * 4), other_task=(0.4, 0.6)),
}


def drop_coverage(experiment: Experiment) -> None:
    """How often the interval of a drop holds the true value."""
    for (row, family), ((seeds, spread), column) in product(DROPS.items(), NOISES.items()):
        share = replace(family, seeds=seeds, seed_spread=spread).drop_coverage(COUNT)
        experiment.keep("drop-coverage", row, {column: f"{share:.1f}"})
        experiment.expect(93 <= share <= 98, f"{row}, {column} covers 93% to 98%")


def numeric_drops(experiment: Experiment) -> None:
    """The same for regression."""
    for row, world in NUMBERS.items():
        for metric, share in numeric_drop_coverage(world, COUNT).items():
            experiment.keep("numeric-drop-coverage", row, {metric: f"{share:.1f}"})
            experiment.expect(93 <= share <= 98, f"{row}, {metric} covers 93% to 98%")


def family_leaders(experiment: Experiment) -> None:
    """How often a board with a family has a leader, though neither encoder is the better."""
    for (row, family), seeds in product(TIES.items(), (0, 3)):
        share = replace(family, seeds=seeds, seed_spread=0.1 if seeds else 0).leaders(COUNT)
        column = "3 seeds" if seeds else "1 deterministic run"
        experiment.keep("family-leaders", row, {column: f"{share:.1f}"})
        experiment.expect(share <= 6, f"{row}, {column} has a leader in at most 6%")


if __name__ == "__main__":
    run_experiments(__doc__, drop_coverage, numeric_drops, family_leaders)
