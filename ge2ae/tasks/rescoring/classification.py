"""Accuracy, from each image's label and its likeliest classes."""

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Confusions, Estimate, Rescored, Tally, ratio

#: Among the likeliest, in place of a class with no score at all.
NO_CLASS = -1


def rescore(outcomes: Outcomes) -> Rescored:
    labels, predicted = outcomes["label"], outcomes["predicted"]
    is_found, each = predicted == labels[:, None], np.ones(len(labels))
    tally = Tally(outcomes.image_of("label"), labels, outcomes.image_count)
    by_class, without = tally.mean_of_ratios(is_found[:, 0], each)
    metrics = {
        "top1": ratio(is_found[:, 0], each, counts_images=True),
        "top5": ratio(is_found.any(1), each, counts_images=True),
        "mean_class_accuracy": Estimate(np.nanmean(by_class), without, counts_images=True),
    }
    named = predicted[:, 0] != NO_CLASS
    return Rescored(
        metrics, {"accuracy": by_class}, Confusions(labels[named], predicted[named, 0], each[named], "images")
    )
