"""The task `multi-label`: a logistic regression for each label, scored by the mean average precision."""

import math
from collections.abc import Sequence
from typing import Any

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.device import get_device
from mmengine.evaluator import BaseMetric
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.evaluation.features import embedded_samples, image_count
from ge2ae.evaluation.heads import NEVER_PREDICTED, ROWS_AT_ONCE, TRIAL_ITERATIONS, check_positive
from ge2ae.evaluation.penalised import PenalisedHead, Trial, standardisation
from ge2ae.utils.errors import DataError


class Ge2AEMultiLabelHead(PenalisedHead):
    """For each label, a logistic regression on standardised features: the summed log loss + l2/2 · |w|².

    Its outputs are logits. A label that no training image has, or that all have, gets the same one for every image.

    Args:
        num_classes: The number of labels.
        l2: The penalty of all labels, or a grid of them from which held-out training groups choose.
        widen_by: While the best penalty is at an edge of the grid, the grid grows there by this factor.
        max_iterations: The most iterations of L-BFGS.
    """

    enough_groups = 200

    def __init__(
        self,
        num_classes: int,
        l2: float | Sequence[float] = 1.0,
        widen_by: float | None = None,
        max_iterations: int = 500,
    ) -> None:
        super().__init__(l2, widen_by)
        check_positive("max_iterations", max_iterations, int)
        self.num_classes = num_classes
        self.max_iterations = max_iterations

    def read_targets(self, loader: DataLoader[object], rows: Sequence[int] | None = None) -> Tensor:
        rows = range(image_count(loader)) if rows is None else rows
        targets = np.zeros((len(rows), self.num_classes), bool)
        for target, sample in zip(targets, embedded_samples(loader, rows), strict=True):
            target[sample["gt_label"]] = True
        return torch.from_numpy(targets).to(get_device())

    def trial(self, features: Tensor, targets: Tensor, held_out: Tensor) -> Trial:
        """Compare penalties by log loss. It keeps the logits of all folds' heads on one scale, as AP would not."""
        path = LogisticPath(features, targets, ~held_out)

        def loss(penalty: float) -> float:
            weight, bias = path.solve(penalty, min(self.max_iterations, TRIAL_ITERATIONS))
            logits = F.linear(features[held_out] - path.mean, weight, bias)
            return _log_loss(logits, targets[held_out][:, path.is_learnt]).item()

        return loss

    def fit(self, features: Tensor, targets: Tensor) -> None:
        path = LogisticPath(features, targets, targets.new_ones(len(targets)))
        weight = features.new_zeros(self.num_classes, features.shape[1])
        bias = torch.where(targets[0], -NEVER_PREDICTED, NEVER_PREDICTED)
        weight[path.is_learnt], bias[path.is_learnt] = path.solve(self.l2, self.max_iterations)
        self.restore({"mean": path.mean, "weight": weight, "bias": bias})


class LogisticPath:
    """The logistic regressions of one training set. Each penalty starts from the fit of the next stronger one.

    Args:
        features: (N, C) The embeddings.
        targets: (N, labels) Whether each image has each label.
        is_used: (N,) Marks the training set.

    Attributes:
        mean: (C,) The features' mean.
        is_learnt: (labels,) Marks the labels that some training images have and others lack. Only they are fitted.
    """

    def __init__(self, features: Tensor, targets: Tensor, is_used: Tensor) -> None:
        self.rows = features[is_used]
        self.mean, self.std = standardisation(self.rows)
        self.rows.sub_(self.mean).div_(self.std)
        targets = targets[is_used]
        self.is_learnt = targets.any(0) & ~targets.all(0)
        self.targets = targets[:, self.is_learnt]
        bias = self.targets.float().mean(0).logit()
        self.fits = {math.inf: (bias.new_zeros(len(bias), len(self.mean)), bias)}

    def solve(self, penalty: float, iterations: int) -> tuple[Tensor, Tensor]:
        """Return the weight on the centred features and the bias of each label that is learnt."""
        start = self.fits[min(other for other in self.fits if other >= penalty)]
        if penalty not in self.fits:
            self.fits[penalty] = self._minimise(start, penalty, iterations) if self.is_learnt.any() else start
        weight, bias = self.fits[penalty]
        return weight / self.std, bias

    @torch.enable_grad()
    def _minimise(self, start: tuple[Tensor, Tensor], penalty: float, iterations: int) -> tuple[Tensor, Tensor]:
        weight, bias = (tensor.clone().requires_grad_() for tensor in start)
        solver = torch.optim.LBFGS([weight, bias], max_iter=iterations, history_size=20, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            solver.zero_grad()
            total = penalty / 2 * weight.square().sum(dtype=torch.float64) / len(self.rows)
            total.backward()
            for rows, truth in zip(self.rows.split(ROWS_AT_ONCE), self.targets.split(ROWS_AT_ONCE), strict=True):
                loss = _log_loss(F.linear(rows, weight, bias), truth) / len(self.rows)
                loss.backward()
                total = total.detach() + loss.detach()
            return total

        solver.step(objective)
        return weight.detach(), bias.detach()


def _log_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Sum the log loss in fp64, where the common labels do not drown out the progress of the rare ones."""
    return F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="none").sum(dtype=torch.float64)


class Ge2AEMeanAP(BaseMetric):
    """Gives `map`: scikit-learn's average precision in percent, as a mean over the labels that vary.

    A label that every scored image has would get 100 from any encoder, and one that none has would get 0.
    The folds of a cross-validation are ranked together, since AP is biased upward where a label has few positives.
    """

    default_prefix = "multi-label"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results += [(sample["target"].numpy(), sample["pred_score"].numpy()) for sample in data_samples]

    def compute_metrics(self, results: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
        from sklearn.metrics import average_precision_score  # Slow to import.

        targets, logits = map(np.stack, zip(*results, strict=True))  # (N, labels)
        scored = np.flatnonzero(targets.any(0) & ~targets.all(0))
        if not scored.size:
            raise DataError("All scored images have the same labels, so there is no average precision. Score others.")
        precisions = [average_precision_score(targets[:, label], logits[:, label]) for label in scored]
        return {"map": 100 * float(np.mean(precisions))}
