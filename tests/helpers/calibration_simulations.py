"""Draws test sets for a classifier whose calibration error is known, to see how often an interval would hold it."""

import numpy as np

from ge2ae.evaluation.metrics import calibration_error
from ge2ae.leaderboard.stats.intervals import EncoderScore, ImageNoise, MetricComparison, SeedSummary
from ge2ae.tasks.rescoring.estimates import Estimate

#: The confidences follow this beta distribution, whose mean is 0.8.
BETA = (4, 1)


def calibration_coverage(images, true_error, count):
    """Return the mean calibration error of `count` test sets, and the percentage of intervals that hold the truth."""
    generator = np.random.default_rng(0)
    values = []
    holds = []
    for _ in range(count):
        confidences = generator.beta(*BETA, images)
        is_right = generator.random(images) < confidences * (1 - true_error / 80)
        value = calibration_error(confidences, is_right)
        without = [calibration_error(np.delete(confidences, row), np.delete(is_right, row)) for row in range(images)]
        noise = ImageNoise.of([[Estimate(value, np.array(without))]], np.arange(images), is_cross_validated=False)
        score = EncoderScore(SeedSummary.of([value]), noise, is_deterministic=True)
        low, high = MetricComparison([score], higher_is_better=False, is_percent=True).intervals[0][:2]
        values.append(value)
        holds.append(low <= true_error <= high)
    return np.mean(values), 100 * np.mean(holds)
