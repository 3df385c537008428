"""Heads that are fitted to a frozen encoder's features in one go, with no randomness."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import ge2ae.compat  # noqa: F401

import torch
import torch.nn.functional as F
from mmpretrain.models import ClsHead
from torch import Tensor

from ge2ae.utils.errors import UserError
from ge2ae.utils.grid_search import best_candidate, widened

ROWS_AT_ONCE = 65_536  # Bounds the memory for logits on a set of ImageNet's size.


class ProbeHead(ClsHead, ABC):
    #: The tensors that `fit` sets. Their shapes depend on the data, so they are no part of the state dict.
    fitted: ClassVar[tuple[str, ...]] = ()

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        #: The values of a setting among which `choose` picks before the fit. Most heads have none.
        self.candidates: Sequence[float] = ()

    @abstractmethod
    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Learn from the features (N, C) and labels (N,) of the whole training split."""

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """In place of `fit`, from what a finished run has stored."""
        for name in self.fitted:
            self.register_buffer(name, tensors[name], persistent=False)


class KNNHead(ProbeHead):
    """The `k` nearest by cosine similarity vote, each with weight exp(similarity / temperature)."""

    fitted = ("bank", "labels")

    def __init__(self, num_classes: int, k: int = 20, temperature: float = 0.07) -> None:
        super().__init__(num_classes)
        _check_positive("k", k, int)
        _check_positive("temperature", temperature)
        self.k, self.temperature = k, temperature

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.bank, self.labels = F.normalize(features), labels

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        similarity, nearest = (F.normalize(feats[-1]) @ self.bank.T).topk(min(self.k, len(self.bank)))
        votes = similarity.new_zeros(similarity.shape[0], self.num_classes)
        return votes.scatter_add_(1, self.labels[nearest], (similarity / self.temperature).softmax(1)).log()


class LogisticHead(ProbeHead):
    """Logistic regression on standardised features: summed cross-entropy + l2/2 · |W|², by L-BFGS."""

    fitted = ("mean", "std", "weight", "bias")

    def __init__(
        self,
        num_classes: int,
        l2: float | Sequence[float] = 1.0,
        max_iterations: int = 500,
        widen_by: float | None = None,
    ) -> None:
        """With `widen_by`, a grid of penalties grows by that factor while its best is at an edge."""
        super().__init__(num_classes)
        _check_positive("max_iterations", max_iterations, int)
        for penalty in (l2 or [None]) if isinstance(l2, list | tuple) else [l2]:
            if penalty != 0:
                _check_positive("l2", penalty)
        self.max_iterations, self.widen_by = max_iterations, widen_by
        if isinstance(l2, Sequence):
            self.candidates = l2
        else:
            self.l2 = l2

    def choose(self, features: Tensor, labels: Tensor, held: Tensor) -> None:
        """Take the penalty with the best top-1 on the rows that `held` marks, fitted on the others."""

        def score(penalty: float) -> float | None:
            self.l2 = penalty
            self.fit(features[~held], labels[~held])
            return 100 * (self((features[held],)).argmax(1) == labels[held]).float().mean().item()

        if not held.any():
            raise UserError("A sweep needs a class with two training images, so that one can be held out.")
        self.candidate_scores = [score(candidate) for candidate in self.candidates]
        if self.widen_by:
            self.candidates, self.candidate_scores = widened(
                self.candidates, self.candidate_scores, self.widen_by, score
            )
        self.l2 = best_candidate(self.candidates, self.candidate_scores)

    @torch.enable_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        variance, self.mean = torch.var_mean(features, dim=0, correction=0)
        self.std = (variance + 1e-12).sqrt()
        self.weight = features.new_zeros(self.num_classes, features.shape[1], requires_grad=True)
        self.bias = features.new_zeros(self.num_classes, requires_grad=True)
        solver = torch.optim.LBFGS(
            [self.weight, self.bias],
            max_iter=self.max_iterations,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

        def objective() -> Tensor:
            solver.zero_grad()
            penalty = self.l2 / 2 * self.weight.square().sum() / len(labels)
            penalty.backward()
            total = penalty.detach()
            for rows, truth in zip(features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True):
                loss = F.cross_entropy(self((rows,)), truth, reduction="sum") / len(labels)
                loss.backward()
                total = total + loss.detach()
            return total

        solver.step(objective)

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        return F.linear((feats[-1] - self.mean) / self.std, self.weight, self.bias)


def _check_positive(name: str, value: object, kind: type = float) -> None:
    if not isinstance(value, int | float) or type(value) not in (int, kind) or not 0 < value < math.inf:
        raise UserError(f"model.head.{name} is {value!r}. Give a positive {'whole ' if kind is int else ''}number.")
