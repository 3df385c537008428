"""mmseg's mIoU and pixel accuracy, from each image's confusion matrix."""

from dataclasses import replace

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Confusions, Estimate, Rescored, Tally, ratio


def rescore(outcomes: Outcomes) -> Rescored:
    labels, predicted, pixels = outcomes["label"], outcomes["predicted"], outcomes["pixels"]
    group, right = outcomes.group_of("label"), pixels * (labels == predicted)
    # A wrong pixel lies in the union of its true class, and in that of the predicted one.
    tally = Tally(np.tile(group, 2), np.concatenate([labels, predicted]), outcomes.group_count)
    by_class, without = tally.mean_of_ratios(
        np.concatenate([right, 0 * right]), np.concatenate([pixels, pixels - right])
    )
    accuracy = ratio(np.bincount(group, right, outcomes.group_count), np.bincount(group, pixels, outcomes.group_count))
    # The commonest class's IoU is then its share, and that of the others 0.
    shares = 100 * np.bincount(labels, pixels) / pixels.sum()
    metrics = {
        "miou": Estimate(np.nanmean(by_class), without, floor=shares.max() / np.count_nonzero(shares)),
        "pixel_accuracy": replace(accuracy, floor=shares.max()),
    }
    return Rescored(metrics, {"IoU": by_class}, Confusions(labels, predicted, pixels, "pixels"))
