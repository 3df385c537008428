"""Simulate why the calibration error has no interval: the jackknife's would miss the true value too often."""

from tests.helpers.calibration_simulations import calibration_coverage
from tools.benchmarks.experiment import Experiment, run_experiments

COUNT = 400
TRUE_ERRORS = (1, 3, 10)


def coverage(experiment: Experiment) -> None:
    """The mean calibration error of a test set, and how often its interval would hold the true one."""
    shares = []
    for images in (50, 200, 1000):
        found = {error: calibration_coverage(images, error, COUNT) for error in TRUE_ERRORS}
        cells = {f"True error {error}": f"{mean:.1f}, {share:.1f}" for error, (mean, share) in found.items()}
        experiment.keep("calibration-coverage", f"{images:,} images", cells)
        shares += [share for _, share in found.values()]
    experiment.expect(min(shares) < 93, "an interval would cover less than 93%")


if __name__ == "__main__":
    run_experiments(__doc__, coverage)
