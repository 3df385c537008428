"""The held-out loss that chooses a logistic regression's penalty."""

import math

import torch.nn.functional as F
from torch import Tensor

#: The range of the factor on the logits, and the number of times that the search halves it.
SCALES = (1e-3, 1e4)
HALVINGS = 20


def calibrated_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> float:
    """Return the summed cross-entropy of the logits (N, K) at the temperature that suits them best.

    Like accuracy, it ignores how confident a fit is. Unlike accuracy, it does not jump when one image changes sides.
    The labels are smoothed by 1 / N, so that a fit with no mistake has a best temperature too.
    """
    smoothing = 1 / len(labels)
    wanted = (1 - smoothing) * logits.gather(1, labels[:, None])[:, 0] + smoothing * logits.mean(1)
    low, high = SCALES
    for _ in range(HALVINGS):  # The loss is convex in the scale.
        scale = math.sqrt(low * high)
        expected = ((scale * logits).softmax(1) * logits).sum(1)
        slope = (expected - wanted) @ weights
        low, high = (low, scale) if slope > 0 else (scale, high)
    losses = F.cross_entropy(low * logits, labels, reduction="none", label_smoothing=smoothing)
    return (losses @ weights).item()
