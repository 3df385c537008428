"""The base classes of every probe's head, and the heads on embeddings, which are fitted with no randomness."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
import torch.nn.functional as F
from mmpretrain.models import ClsHead
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ge2ae.data.splitting import tuning_mask
from ge2ae.evaluation.cross_validation import OutOfFold, OutOfFoldOutputs, OutOfFoldScores
from ge2ae.evaluation.features import class_labels
from ge2ae.utils.errors import ConfigError, DataError
from ge2ae.utils.grid_search import best_candidate, extend_grid

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

#: Bounds the memory for logits on a set of ImageNet's size.
ROWS_AT_ONCE = 65_536
#: Bounds the memory of a head that compares each image with all training images.
PREDICTED_AT_ONCE = 256
#: For a fit that only compares penalties, and starts from that of the next stronger one.
TRIAL_ITERATIONS = 100
#: The logit of a class without a training image. It is finite, so that logits can be interpolated and exported.
NEVER_PREDICTED = -1e30
#: The share of its training images that a few-shot probe must lose to the features' scale before it is marked.
MIN_LOST_ACCURACY = 0.1
LEARNT_NOTHING = (
    "the few-shot probe learnt next to nothing at the scale of these features, which its protocol keeps. "
    "The tasks knn and linear do not depend on the scale."
)


class FittedHead(nn.Module):
    """A head that a loop fits to a frozen encoder, with no optimiser or checkpoint of the runner's.

    To add a classifier on embeddings, subclass `ProbeHead`. Subclass this class itself for a head that
    comes with a loop of its own, as those on tokens and on maps do.

    Keep what the fit learns in plain tensor attributes, not in parameters or layers: their shapes depend on the data,
    so they cannot be part of the state dict. A finished run stores them in its model file, and `load_model` restores
    them. The constructor should be cheap, since it also runs when a config is checked.

    Attributes:
        setting: The name of the hyperparameter that is chosen on held-out training images, if there is one.
        candidates: The values that are tried for it.
        candidate_scores: Their scores, with `None` for a fit that diverged. The run's record keeps them.
        cautions: Reasons to doubt the last fit, which the leaderboard shows beside its score.
    """

    setting: ClassVar[str] = ""
    candidates: Sequence[float] = ()
    candidate_scores: Sequence[float | None] = ()
    cautions: Sequence[str] = ()

    @property
    def fitted(self) -> tuple[str, ...]:
        """The names of the tensors to store: by default, all that the state dict lacks. A subclass may list fewer."""
        attributes = [name for name, value in vars(self).items() if isinstance(value, Tensor)]
        return (*attributes, *sorted(self._non_persistent_buffers_set))

    @property
    def chosen(self) -> float:
        """The candidate with the best score."""
        return best_candidate(self.candidates, self.candidate_scores)

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Take over the tensors that a fit has found, or that a finished run has stored, by their names."""
        for name, tensor in tensors.items():
            vars(self).pop(name, None)  # A buffer cannot take the name of a plain attribute.
            self.register_buffer(name, tensor, persistent=False)


class EmbeddingHead(FittedHead, ABC):
    """What `Ge2AEProbeLoop` asks of a head on one embedding of each image, whatever the head predicts.

    A subclass also has `forward` and `predict`, as mmpretrain's heads do.
    """

    @abstractmethod
    def read_targets(self, loader: DataLoader[object], rows: Sequence[int] | None = None) -> Tensor:
        """Return the truth about the loader's images in `rows`, or all: class indices (N,), or else rows (N, K)."""

    @abstractmethod
    def tune(self, features: Tensor, targets: Tensor, groups: np.ndarray) -> None:
        """Choose among `candidates` on whole held-out groups of the training images, and set `candidate_scores`."""

    @abstractmethod
    def fit(self, features: Tensor, targets: Tensor, /) -> None:
        """Learn from the embeddings (N, C) and targets of the training images, starting afresh."""

    def held_out_score(self, features: Tensor, targets: Tensor, groups: np.ndarray) -> float | None:
        """Score these features on whole held-out groups of the training images, or give `None` if there are none.

        `layer=best` takes the layer with the highest. By default, it is that of the best of `candidates`.
        """
        self.tune(features, targets, groups)
        return max((score for score in self.candidate_scores if score is not None), default=None)

    def out_of_fold(self, targets: Tensor, folds: np.ndarray | None) -> OutOfFold:
        """Return an empty store for the outputs of a cross-validation."""
        return OutOfFoldOutputs(targets, folds)


class ProbeHead(EmbeddingHead, ClsHead, ABC):
    """A classifier on one embedding of each image. A subclass needs only `fit` and `forward`.

    `Ge2AEProbeLoop` computes and caches the embeddings, cross-validates where the data calls for it, and scores the
    predictions. The tensors that `fit` assigns to `self` are stored with the run. `docs/extending.md` has an example.

    Args:
        num_classes: The number of classes.
        balanced: Whether each class should weigh the same, however few its images. See `image_weights`.
    """

    def __init__(self, num_classes: int, balanced: bool = False) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.balanced = balanced

    @abstractmethod
    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Learn from the embeddings (N, C) and labels (N,) of the training images.

        Every rank calls this with all of them, under `torch.no_grad`. Cross-validation calls it again for each fold,
        so it must start afresh, and a class may have no image.
        """

    @abstractmethod
    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        """Return the logits (B, classes) of the embeddings (B, C) in `feats[-1]`, as mmpretrain's heads do."""

    def choose(self, features: Tensor, labels: Tensor, held_out: Tensor) -> None:
        """Choose among `candidates` before `fit`, and set `candidate_scores`. Only a head with candidates needs it.

        Args:
            features: (N, C) The embeddings of the training images.
            labels: (N,) Their labels.
            held_out: (N,) True for the rows on which to score a fit to the others. There may be none.
        """
        raise NotImplementedError(f"{type(self).__name__} has candidates, so it needs a method `choose`.")

    def read_targets(self, loader: DataLoader[object], rows: Sequence[int] | None = None) -> Tensor:
        return class_labels(loader, rows)

    def tune(self, features: Tensor, targets: Tensor, groups: np.ndarray) -> None:
        held_out = torch.from_numpy(tuning_mask(groups, targets.tolist()))
        self.choose(features, targets, held_out.to(targets.device))

    def held_out_score(self, features: Tensor, targets: Tensor, groups: np.ndarray) -> float | None:
        if self.candidates:
            return super().held_out_score(features, targets, groups)
        held_out = torch.from_numpy(tuning_mask(groups, targets.tolist())).to(targets.device)
        if not held_out.any():
            return None
        self.fit(features[~held_out], targets[~held_out])
        return self.accuracy(features[held_out], targets[held_out], PREDICTED_AT_ONCE)

    def accuracy(self, features: Tensor, labels: Tensor, at_once: int = ROWS_AT_ONCE) -> float:
        """Return the fitted head's accuracy in percent, which for a balanced head is the mean over the classes."""
        predicted = torch.cat([self((rows,)).argmax(1) for rows in features.split(at_once)])
        correct = image_weights(labels, self.balanced)[predicted == labels].sum().item()
        return round(100 * correct / len(labels), 4)

    def out_of_fold(self, targets: Tensor, folds: np.ndarray | None) -> OutOfFold:
        return OutOfFoldScores(targets, folds, self.num_classes)


class Ge2AEKNNHead(ProbeHead):
    """The weighted k-nearest-neighbour classifier of Wu et al. (2018), with which DINO is evaluated.

    Args:
        num_classes: The number of classes.
        k: This many training images vote: the nearest by cosine similarity.
        temperature: Each vote has the weight exp(similarity / temperature).
        balanced: Whether a vote is also divided by the size of its class.
    """

    fitted = ("bank", "labels")
    bank: Tensor  # (N, C)
    labels: Tensor  # (N,)
    weights: Tensor  # (N,)
    #: If set, only the training images of these classes can be neighbours.
    only_classes: Sequence[int] | None = None

    def __init__(self, num_classes: int, k: int = 20, temperature: float = 0.07, balanced: bool = False) -> None:
        super().__init__(num_classes, balanced)
        check_positive("k", k, int)
        check_positive("temperature", temperature)
        self.k = k
        self.temperature = temperature

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.restore({"bank": F.normalize(features), "labels": labels})

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        super().restore(tensors)
        self.register_buffer("weights", image_weights(self.labels, self.balanced), persistent=False)

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        """Return the logarithm of each class's votes, (B, classes)."""
        similarities = F.normalize(feats[-1]) @ self.bank.T  # (B, N)
        if self.only_classes:
            similarities[:, ~torch.isin(self.labels, self.labels.new_tensor(self.only_classes))] = -math.inf
        similarities, nearest = similarities.topk(min(self.k, len(self.bank)))  # (B, k)
        votes = similarities.new_zeros(similarities.shape[0], self.num_classes)
        weights = (similarities / self.temperature).softmax(1) * self.weights[nearest]
        return votes.scatter_add_(1, self.labels[nearest], weights).log()


class Ge2AELogisticHead(ProbeHead):
    """Logistic regression on standardised features: the summed cross-entropy + l2/2 · |W|², minimised by L-BFGS.

    Args:
        num_classes: The number of classes.
        l2: The penalty, or a grid of them from which held-out training images choose.
        max_iterations: The most iterations of L-BFGS.
        widen_by: While the best penalty is at an edge of the grid, the grid grows there by this factor.
        balanced: Whether each class weighs the same, in the loss and in the choice of the penalty.
    """

    fitted = ("mean", "std", "weight", "bias")
    setting = "L2 penalty"

    def __init__(
        self,
        num_classes: int,
        l2: float | Sequence[float] = 1.0,
        max_iterations: int = 500,
        widen_by: float | None = None,
        balanced: bool = False,
    ) -> None:
        super().__init__(num_classes, balanced)
        check_positive("max_iterations", max_iterations, int)
        penalties = _as_list(l2)
        for penalty in penalties:
            if penalty != 0:
                check_positive("l2", penalty)
        self.max_iterations = max_iterations
        self.widen_by = widen_by
        self.grid = sorted(penalties)
        self.l2 = middle_of(self.grid)
        self.candidates = self.grid if len(self.grid) > 1 else ()

    def choose(self, features: Tensor, labels: Tensor, held_out: Tensor) -> None:
        """Take the penalty with the best accuracy on the held-out rows, or without any, the middle of the grid."""
        self.candidates = self.grid
        self.candidate_scores = ()
        self.l2 = middle_of(self.grid)
        if not held_out.any():
            return
        train_features = features[~held_out]
        train_labels = labels[~held_out]
        iterations = min(self.max_iterations, TRIAL_ITERATIONS)
        fits: dict[float, tuple[Tensor, Tensor]] = {}

        def score(penalty: float) -> float | None:
            next_stronger = min((other for other in fits if other > penalty), default=math.inf)
            fits[penalty] = self._minimise(train_features, train_labels, penalty, iterations, fits.get(next_stronger))
            return self.accuracy(features[held_out], labels[held_out])

        strongest_first = [score(penalty) for penalty in reversed(self.grid)]
        self.candidate_scores = strongest_first[::-1]
        if self.widen_by:
            self.candidates, self.candidate_scores = extend_grid(self.grid, self.candidate_scores, self.widen_by, score)
        self.l2 = self.chosen

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self._minimise(features, labels, self.l2, self.max_iterations)

    @torch.enable_grad()
    def _minimise(
        self, features: Tensor, labels: Tensor, l2: float, iterations: int, start: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Fit the weight (classes, C) and the bias (classes,), from `start` or from zeros, and return them."""
        variance, self.mean = torch.var_mean(features, dim=0, correction=0)
        self.std = (variance + 1e-12).sqrt()
        if start is None:
            start = (features.new_zeros(self.num_classes, features.shape[1]), features.new_zeros(self.num_classes))
        self.weight, self.bias = (tensor.detach().clone().requires_grad_() for tensor in start)
        solver = torch.optim.LBFGS(
            [self.weight, self.bias], max_iter=iterations, history_size=20, line_search_fn="strong_wolfe"
        )
        # Standardising takes as long as the products, so it is done only once where a copy of the features is small.
        is_small = len(features) <= ROWS_AT_ONCE
        features = self._standardised(features) if is_small else features
        chunks = [tensor.split(ROWS_AT_ONCE) for tensor in (features, labels, image_weights(labels, self.balanced))]

        def objective() -> Tensor:
            solver.zero_grad()
            penalty = l2 / 2 * self.weight.square().sum() / len(labels)
            penalty.backward()
            total = penalty.detach()
            for rows, truth, weights in zip(*chunks, strict=True):
                logits = F.linear(rows if is_small else self._standardised(rows), self.weight, self.bias)
                loss = (F.cross_entropy(logits, truth, reduction="none") * weights).sum() / len(labels)
                loss.backward()
                total = total + loss.detach()
            return total

        solver.step(objective)
        return self.weight, self.bias

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        return F.linear(self._standardised(feats[-1]), self.weight, self.bias)

    def _standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std


class Ge2AEFewShotHead(ProbeHead):
    """The classifier of MIEB (Xiao et al., 2025): scikit-learn's logistic regression on the features as they are.

    Args:
        num_classes: The number of classes.
        inverse_penalty: scikit-learn's `C`.
        max_iterations: The solver stops after this many, whether it has converged or not.
    """

    fitted = ("weight", "bias")

    def __init__(self, num_classes: int, inverse_penalty: float = 1.0, max_iterations: int = 100) -> None:
        super().__init__(num_classes)
        check_positive("inverse_penalty", inverse_penalty)
        check_positive("max_iterations", max_iterations, int)
        self.inverse_penalty = inverse_penalty
        self.max_iterations = max_iterations

    def fit(self, features: Tensor, labels: Tensor) -> None:
        if len(labels.unique()) < 2:
            raise DataError("The training images are all of one class. Few-shot needs two.")
        vectors = features.cpu().numpy()
        truth = labels.cpu().numpy()
        solver = self._solve(vectors, truth)
        self.cautions = [LEARNT_NOTHING] if self._fails_at_this_scale(solver, vectors, truth) else []
        self.weight = features.new_zeros(self.num_classes, features.shape[1])
        self.bias = features.new_full([self.num_classes], NEVER_PREDICTED)
        seen = solver.classes_.tolist()
        self.bias[seen] = 0
        learned = seen[-len(solver.coef_) :]  # Of two classes, the first has no row and the logit 0.
        self.weight[learned] = features.new_tensor(solver.coef_)
        self.bias[learned] = features.new_tensor(solver.intercept_)

    def _solve(self, vectors: np.ndarray, labels: np.ndarray) -> "LogisticRegression":
        from sklearn.exceptions import ConvergenceWarning  # Its import takes a second, which no other task pays.
        from sklearn.linear_model import LogisticRegression

        solver = LogisticRegression(C=self.inverse_penalty, max_iter=self.max_iterations)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return solver.fit(vectors, labels)

    def _fails_at_this_scale(self, solver: "LogisticRegression", vectors: np.ndarray, labels: np.ndarray) -> bool:
        """Tell whether the fit gains under half as much on its own images as one to the features at unit scale."""
        floor = np.bincount(labels).max() / len(labels)
        gain = solver.score(vectors, labels) - floor
        centred = vectors - vectors.mean(0, dtype=np.float64)
        if gain >= (1 - floor) / 2 or not centred.any():
            return False
        rescaled = centred / centred.std()
        possible = self._solve(rescaled, labels).score(rescaled, labels) - floor
        return gain < possible / 2 and possible - gain >= MIN_LOST_ACCURACY

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        return F.linear(feats[-1], self.weight, self.bias)


def image_weights(labels: Tensor, balanced: bool) -> Tensor:
    """Return each image's weight, (N,). With `balanced` it is scikit-learn's of that name, and else 1."""
    if not balanced:
        return torch.ones_like(labels, dtype=torch.float32)
    counts = labels.bincount()
    return len(labels) / (counts.count_nonzero() * counts[labels])


def middle_of(grid: Sequence[float]) -> float:
    """Return the middle of a sorted grid, which is taken where no image can be held out."""
    return grid[len(grid) // 2]


def sorted_grid(name: str, values: object) -> list[float]:
    """Check that the option `name` is one positive value or several, and return them in rising order."""
    listed = _as_list(values)
    for value in listed:
        check_positive(name, value)
    return sorted(set(listed))


def _as_list(values: object) -> list[Any]:
    """List one value or several. An empty list counts as one value, so that its check refuses it."""
    return list(values) if isinstance(values, list | tuple) and values else [values]


def check_positive(name: str, value: object, kind: type = float) -> None:
    """Refuse an option that is not a positive, finite `kind`. A `name` without a dot is one of `model.head`."""
    if not isinstance(value, int | float) or type(value) not in (int, kind) or not 0 < value < math.inf:
        key = name if "." in name else f"model.head.{name}"
        number = "whole number" if kind is int else "number"
        raise ConfigError(f"{key} is {value!r}. Give a positive {number}.")
