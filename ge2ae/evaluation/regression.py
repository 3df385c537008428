"""The task `regression`: ridge regression from an embedding to one number, scored by R² and the mean absolute error.

Targets and predictions stay in fp64 throughout, since fp32 cannot tell two timestamps a minute apart.
"""

from collections.abc import Sequence
from typing import Any

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.evaluator import BaseMetric
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.evaluation.features import embedded_samples
from ge2ae.evaluation.penalised import PenalisedHead, Trial, standardisation
from ge2ae.utils.errors import DataError

#: Bounds the memory for features in fp64.
ROWS_AT_ONCE = 16_384


class Ge2AERidgeHead(PenalisedHead):
    """Ridge regression on standardised features: the summed squared error + l2 · |w|², solved exactly."""

    enough_groups = 2000

    def read_targets(self, loader: DataLoader[object], rows: Sequence[int] | None = None) -> Tensor:
        targets = [[sample["target"]] for sample in embedded_samples(loader, rows)]
        return torch.tensor(targets, dtype=torch.float64, device=get_device())

    def trial(self, features: Tensor, targets: Tensor, held_out: Tensor) -> Trial:
        path = RidgePath(features[~held_out], targets[~held_out])
        projected = (features[held_out] - path.mean) @ path.directions
        deviations = targets[held_out] - path.bias
        return lambda penalty: (projected @ path.coefficients(penalty) - deviations).square().sum().item()

    def fit(self, features: Tensor, targets: Tensor) -> None:
        path = RidgePath(features, targets)
        self.restore({"mean": path.mean, "weight": (path.directions @ path.coefficients(self.l2)).T, "bias": path.bias})


class RidgePath:
    """The ridge regressions of targets (N, 1) on features (N, C) for all penalties, from one eigendecomposition.

    Attributes:
        mean: (C,) The features' mean.
        bias: (1,) The targets' mean.
        directions: (C, R) The principal axes of the standardised features, as weights on the centred ones.
    """

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        _, std = standardisation(features)
        self.mean = features.mean(0, dtype=torch.float64)
        self.bias = targets[0] + (targets - targets[0]).mean(0)  # Exact for a constant.
        deviations = targets - self.bias
        if len(features) < features.shape[1]:  # The images' Gram matrix is the smaller one.
            rows = (features - self.mean) / std
            variances, vectors = torch.linalg.eigh(rows @ rows.T)
            axes = rows.T @ vectors
            self.products = vectors.T @ deviations
        else:
            gram = self.mean.new_zeros(len(std), len(std))
            moments = self.mean.new_zeros(len(std), 1)
            for chunk, own in zip(features.split(ROWS_AT_ONCE), deviations.split(ROWS_AT_ONCE), strict=True):
                rows = (chunk - self.mean) / std
                gram += rows.T @ rows
                moments += rows.T @ own
            variances, axes = torch.linalg.eigh(gram)
            self.products = axes.T @ moments
        self.variances = variances.clamp(min=0)[:, None]
        self.directions = axes / std[:, None]

    def coefficients(self, penalty: float) -> Tensor:
        """Return the weight (R, 1) of each direction."""
        return self.products / (self.variances + penalty)


class Ge2AERegressionMetric(BaseMetric):
    """Gives scikit-learn's `r2` and `mae` of all scored images together, whichever fold they are in."""

    default_prefix = "regression"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results += [(sample["target"].item(), sample["pred_score"].item()) for sample in data_samples]

    def compute_metrics(self, results: list[tuple[float, float]]) -> dict[str, float]:
        from sklearn.metrics import mean_absolute_error, r2_score  # Slow to import.

        targets, predicted = np.array(results).T
        if (targets == targets[0]).all():
            raise DataError(
                f"Every scored image has the target {targets[0]:g}, so there is no variation for R² to explain. "
                "Score more images, whose targets differ."
            )
        return {"r2": r2_score(targets, predicted), "mae": mean_absolute_error(targets, predicted)}
