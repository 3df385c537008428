"""What the heads of `multi-label` and `regression` share: a linear map whose penalty held-out groups choose."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
import torch.nn.functional as F
from mmpretrain.structures import DataSample
from torch import Tensor

from ge2ae.data.grouping.partitions import factorize
from ge2ae.data.splitting import NEVER_SCORED, assign_folds, seeded_random_keys
from ge2ae.data.strata import stratify
from ge2ae.evaluation.cross_validation import with_outputs
from ge2ae.evaluation.heads import EmbeddingHead, check_positive, middle_of, sorted_grid
from ge2ae.utils.grid_search import extend_grid

TUNING_FOLDS = 5
#: A feature is divided by at least this share of the typical standard deviation. A channel behind a ReLU may be all
#: but dead in training, and its own would then blow up the prediction for a new image that wakes it.
MIN_SPREAD = 0.25

#: Gives the summed loss on some held-out images of a fit to the others with a penalty, which may be infinite.
Trial = Callable[[float], float]


class PenalisedHead(EmbeddingHead):
    """A linear map of standardised features, with an L2 penalty on its weights and none on its bias.

    Args:
        l2: The penalty, or a grid of them from which held-out training groups choose.
        widen_by: While the best penalty is at an edge of the grid, the grid grows there by this factor.

    Attributes:
        enough_groups: Folds are held out in turn until they have had this many groups, so a small set tries all.
    """

    fitted = ("mean", "weight", "bias")
    setting = "L2 penalty"
    enough_groups: ClassVar[int]
    mean: Tensor  # (C,)
    weight: Tensor  # (K, C), with the standardisation folded in.
    bias: Tensor  # (K,)

    def __init__(self, l2: float | Sequence[float] = 1.0, widen_by: float | None = None) -> None:
        super().__init__()
        if widen_by is not None:
            check_positive("widen_by", widen_by)
        self.widen_by = widen_by
        self.grid = sorted_grid("l2", l2)
        self.l2 = middle_of(self.grid)
        self.candidates = self.grid if len(self.grid) > 1 else ()

    @abstractmethod
    def trial(self, features: Tensor, targets: Tensor, held_out: Tensor) -> Trial:
        """Prepare the fits to all rows but those that `held_out` (N,) marks."""

    def tune(self, features: Tensor, targets: Tensor, groups: np.ndarray) -> None:
        """Take the penalty with the least held-out loss. Where there is nothing to go by, take the middle one."""
        self.candidates = self.grid
        self.candidate_scores = ()
        self.l2 = middle_of(self.grid)
        score = self._scorer(features, targets, groups)
        if score is None:
            return
        strongest_first = [score(penalty) for penalty in reversed(self.grid)]
        self.candidate_scores = strongest_first[::-1]
        if self.widen_by:
            self.candidates, self.candidate_scores = extend_grid(self.grid, self.candidate_scores, self.widen_by, score)
        self.l2 = self.chosen

    def held_out_score(self, features: Tensor, targets: Tensor, groups: np.ndarray) -> float | None:
        if self.candidates:
            return super().held_out_score(features, targets, groups)
        score = self._scorer(features, targets, groups)
        return score(self.l2) if score else None

    def _scorer(self, features: Tensor, targets: Tensor, groups: np.ndarray) -> Callable[[float], float] | None:
        """Return a function from a penalty to the share of a constant's held-out loss that it saves, if it has any."""
        masks = tuning_masks(groups, targets.cpu().numpy(), self.enough_groups)
        trials = [self.trial(features, targets, torch.from_numpy(mask).to(features.device)) for mask in masks]
        constant_loss = sum(trial(math.inf) for trial in trials)
        if not constant_loss:
            return None
        return lambda penalty: round(1 - sum(trial(penalty) for trial in trials) / constant_loss, 6)

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        """Return the outputs (B, K) of the embeddings in `feats[-1]`, in the precision of the fit."""
        return F.linear(feats[-1].to(self.mean.dtype) - self.mean, self.weight, self.bias)

    def predict(self, feats: tuple[Tensor, ...], data_samples: list[DataSample] | None = None) -> list[DataSample]:
        """Return a data sample for each image, whose `pred_score` is its output (K,)."""
        return with_outputs(data_samples or [DataSample() for _ in feats[-1]], self(feats))


def tuning_masks(groups: np.ndarray, targets: np.ndarray, enough_groups: int) -> Iterator[np.ndarray]:
    """Yield the masks (N,) of folds of whole groups, until they have held out enough. One group gives none.

    Where `targets` (N, K) are flags, the folds spread each label, so that one fold alone has the rare ones too.
    """
    labels = [np.flatnonzero(row).tolist() if targets.dtype == bool else 0 for row in targets]
    strata = stratify(labels, factorize(groups.tolist()))
    keys = seeded_random_keys(strata.groups, strata.classes)
    folds = assign_folds(strata.groups, strata.classes, keys, TUNING_FOLDS)[strata.images]
    held = 0
    for fold in np.unique(folds[folds != NEVER_SCORED]):
        yield folds == fold
        held += len(np.unique(groups[folds == fold]))
        if held >= enough_groups:
            return


def standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return what to subtract from the features (N, C), and what to divide them by."""
    std, mean = torch.std_mean(features, dim=0, correction=0)
    varying = std[std > 0]
    return mean, std.clamp(min=MIN_SPREAD * varying.median().item() if len(varying) else 1)
