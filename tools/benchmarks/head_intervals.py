"""Measure how often the intervals of `map`, `r2` and `mae` hold the truth, in synthetic benchmarks."""

from dataclasses import replace

from tests.helpers.head_simulations import Labels, Numbers
from tools.benchmarks.experiment import Experiment, run_experiments

COUNT = 1000
#: Each of these benchmarks fits twelve heads and scores two on new images, so there are fewer of both.
COUNT_WITH_FOLDS = 300
NEW_IMAGES = 1_000_000
NEW_IMAGES_WITH_FOLDS = 20_000
SKILLS = {0.6: "Weak encoders", 0.85: "Good encoders", 0.95: "Very good encoders"}
RARE = (0.3, 0.02)
LABELS = {
    "50 images, 5 labels": Labels(50),
    "50 images, 10 labels down to 2%": Labels(50, width=10, prevalence=RARE),
    "300 images, 3 labels down to 1%": Labels(300, width=3, prevalence=(0.3, 0.01)),
    "250 images, 40 labels from 6% to 0.5%": Labels(250, width=40, prevalence=(0.06, 0.005)),
    "2,000 images, 10 labels down to 2%": Labels(2000, width=10, prevalence=RARE),
    "30 items of 6 frames, 5 labels": Labels(30, 6),
    "80 items of uneven length, 10 labels down to 2%": Labels(80, 5, True, width=10, prevalence=RARE),
    "Cross-validated, 100 images, 10 labels down to 2%": Labels(100, folds=5, width=10, prevalence=RARE),
    "Cross-validated, 60 items of 4 frames, 5 labels": Labels(60, 4, folds=5),
}
NUMBERS = {
    "50 images": Numbers(50),
    "1,000 images": Numbers(1000),
    "20 items of 6 frames": Numbers(20, 6),
    "60 items of uneven length": Numbers(60, 5, True),
    "Skewed, 50 images": Numbers(50, spread=0.5),
    "Skewed, 60 items of uneven length": Numbers(60, 5, True, spread=0.5),
    "Very skewed, 50 images": Numbers(50, spread=1.0),
    "Very skewed, 200 images": Numbers(200, spread=1.0),
    "The same, with predictions that follow the skew": Numbers(200, spread=1.0, is_curved=True),
    "Cross-validated, 50 images": Numbers(50, folds=5),
    "Cross-validated and skewed, 60 items of 4 frames": Numbers(60, 4, folds=5, spread=0.5),
}


def measure(experiment: Experiment, worlds: dict[str, Labels] | dict[str, Numbers]) -> None:
    """Keep the coverage of a score and of a gain for each world and skill, among the tables that get intervals."""
    for row, world in worlds.items():
        sizes = (COUNT_WITH_FOLDS, NEW_IMAGES_WITH_FOLDS) if world.folds else (COUNT, NEW_IMAGES // world.width)
        for skill, column in SKILLS.items():
            for metric, (score, gain, refused) in replace(world, skill=skill).coverage(*sizes).items():
                refusals = f" ({refused:.0f}% get none)" if refused >= 0.5 else ""
                experiment.keep(f"{metric}-coverage", row, {column: f"{score:.1f}, {gain:.1f}{refusals}"})
                experiment.expect(
                    93 <= score <= 98 and 93 <= gain <= 98, f"{metric} of {row}, {column} covers 93% to 98%"
                )


def multi_label(experiment: Experiment) -> None:
    """The coverage of the mean AP, with rare labels, groups and cross-validation."""
    measure(experiment, LABELS)


def regression(experiment: Experiment) -> None:
    """The coverage of R² and the mean absolute error, with skewed targets, groups and cross-validation."""
    measure(experiment, NUMBERS)


if __name__ == "__main__":
    run_experiments(__doc__, multi_label, regression)
