"""mmseg's mIoU and pixel accuracy, from each image's confusion matrix."""

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.estimates import Confusions, Estimate, Rescored, Tally, ratio


def rescore(outcomes: Outcomes) -> Rescored:
    labels, predicted, pixels = outcomes["label"], outcomes["predicted"], outcomes["pixels"]
    image, right = outcomes.image_of("label"), pixels * (labels == predicted)
    # A wrong pixel lies in the union of its true class, and in that of the predicted one.
    tally = Tally(np.tile(image, 2), np.concatenate([labels, predicted]), outcomes.image_count)
    by_class, without = tally.mean_of_ratios(
        np.concatenate([right, 0 * right]), np.concatenate([pixels, pixels - right])
    )
    right_in_image, all_in_image = (np.bincount(image, each, outcomes.image_count) for each in (right, pixels))
    metrics = {"miou": Estimate(np.nanmean(by_class), without), "pixel_accuracy": ratio(right_in_image, all_in_image)}
    return Rescored(metrics, {"IoU": by_class}, Confusions(labels, predicted, pixels, "pixels"))
