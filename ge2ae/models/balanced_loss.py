"""Fine-tuning's loss on unbalanced data."""

from collections.abc import Sequence
from typing import Any

import ge2ae.compat  # noqa: F401

import torch
from mmpretrain.models import LabelSmoothLoss
from torch import Tensor


class BalancedLoss(LabelSmoothLoss):
    """Weighs each image by its class.

    mmpretrain's `class_weight` weighs the smoothed share of the other classes too, which pulls every image of a
    common class towards a rare one.
    """

    weights: Tensor | None

    def __init__(self, label_smooth_val: float, class_weights: Sequence[float] | None = None, **options: Any) -> None:
        super().__init__(label_smooth_val, **options)
        self.register_buffer("weights", torch.tensor(class_weights) if class_weights else None, persistent=False)

    def forward(self, cls_score: Tensor, label: Tensor, weight: Tensor | None = None, **options: Any) -> Tensor:
        if self.weights is not None:
            weight = label @ self.weights if label.shape == cls_score.shape else self.weights[label.flatten()]
        return super().forward(cls_score, label, weight, **options)
