"""Judges each image's label by out-of-fold predictions, pooled over several encoders."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from ge2ae.evaluation.heads import Ge2AELogisticHead

#: A strong penalty, so that a classifier does not learn the wrong labels. The pooling restores its confidence.
L2 = 100.0
#: The weights are fitted on a sample of the images, with about so many of their logits at most.
MAX_FITTED_LOGITS = 5_000_000
MAX_WEIGHT = 20.0
ROWS_AT_ONCE = 4096
#: The bounds of the share of labels that are supposed to be drawn at random.
NOISE = (1e-3, 0.5)


class Judgement(NamedTuple):
    """What the encoders together say of N images.

    Attributes:
        predicted: (N,) The likeliest class, which is the label unless another is likelier.
        confidence: (N,) Its probability.
        log_of_label: (N,) The logarithm of the label's probability.
        against: (N,) How many encoders prefer another class to the label.
    """

    predicted: np.ndarray
    confidence: np.ndarray
    log_of_label: np.ndarray
    against: np.ndarray


@torch.no_grad()
def out_of_fold_logits(features: Tensor, labels: np.ndarray, folds: np.ndarray, classes: int) -> np.ndarray:
    """Return each image's log-probabilities (N, classes), by a logistic regression that has not seen its fold."""
    head = Ge2AELogisticHead(classes, l2=L2, balanced=True)
    targets = torch.as_tensor(labels, device=features.device)
    logits = np.zeros((len(labels), classes), np.float16)  # Several of these must fit in memory at ImageNet's size.
    for fold in np.unique(folds[folds >= 0]):
        others = torch.as_tensor(folds != fold)
        head.fit(features[others], targets[others])
        for rows in _in_parts(np.flatnonzero(folds == fold)):
            logits[rows] = head((features[rows],)).log_softmax(1).clamp(min=-1e4).cpu().numpy()
    return logits


def judge(logits: Sequence[np.ndarray], labels: np.ndarray) -> Judgement:
    """Pool the out-of-fold logits (N, classes) of several encoders, and compare them with the labels (N,)."""
    weights = pooling_weights(logits, labels)
    parts = []
    for rows in _in_parts(np.arange(len(labels))):
        stacked = _stacked(logits, rows)  # (encoders, images, classes)
        pooled = log_softmax(np.tensordot(weights, stacked, 1), axis=1)
        own = (np.arange(len(rows)), labels[rows])
        predicted = np.where(pooled.max(1) > pooled[own], pooled.argmax(1), labels[rows])
        against = sum(each.max(1) > each[own] for each in stacked)
        parts.append((predicted, np.exp(pooled.max(1)), pooled[own], against))
    return Judgement(*map(np.concatenate, zip(*parts, strict=True)))


def pooling_weights(logits: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """Return the factor of each encoder's logits under which the labels are likeliest, some of them being random.

    So a poor encoder has next to no say, where a plain mean would let it blur a good one's verdict.
    """
    images, classes = logits[0].shape
    count = min(images, max(MAX_FITTED_LOGITS // (classes * len(logits)), 1))
    rows = np.random.default_rng(0).choice(images, count, replace=False)
    stacked = _stacked(logits, rows)
    own = (np.arange(count), labels[rows])

    def loss(parameters: np.ndarray) -> float:
        *weights, noise = parameters
        of_label = np.exp(log_softmax(np.tensordot(weights, stacked, 1), axis=1)[own])
        return -np.log((1 - noise) * of_label + noise / classes).mean()

    start = [*[1 / len(logits)] * len(logits), 0.05]
    return minimize(loss, start, bounds=[*[(0, MAX_WEIGHT)] * len(logits), NOISE]).x[:-1]


def _stacked(logits: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.stack([each[rows] for each in logits], dtype=float)


def _in_parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
