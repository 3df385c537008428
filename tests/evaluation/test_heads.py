import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression

from ge2ae.evaluation import heads
from ge2ae.evaluation.calibrated_loss import calibrated_loss
from tests.evaluation.support import least_log_loss


def test_knn_votes_as_defined():
    bank, labels, queries = torch.randn(100, 6), torch.randint(4, (100,)), torch.randn(10, 6)
    head = heads.Ge2AEKNNHead(4)
    head.fit(bank, labels)
    for found, similarity in zip(head((queries,)).exp(), 1 - cdist(queries, bank, "cosine"), strict=True):
        nearest = similarity.argsort()[-20:]
        votes = np.bincount(labels.numpy()[nearest], np.exp(similarity[nearest] / 0.07), minlength=4)
        np.testing.assert_allclose(found, votes / votes.sum(), atol=1e-5)


def test_logistic_regression_finds_scipys_optimum(monkeypatch):
    monkeypatch.setattr(heads, "ROWS_AT_ONCE", 25)
    labels = torch.randint(3, (60,))
    features = 5 * torch.randn(60, 4) + 3 * labels[:, None]
    standardised = zscore(features.double().numpy())

    def logits(flat):
        return standardised @ flat[:12].reshape(4, 3) + flat[12:]

    def objective(flat):
        return -log_softmax(logits(flat), 1)[np.arange(60), labels].sum() + (flat[:12] ** 2).sum() / 2

    head = heads.Ge2AELogisticHead(3)
    head.fit(features, labels)
    expected = softmax(logits(minimize(objective, np.zeros(15)).x), 1)
    np.testing.assert_allclose(head((features,)).softmax(1).detach(), expected, atol=2e-3)


@pytest.mark.parametrize("lead", [1, 20])
@pytest.mark.parametrize("scale", [0.01, 30])
def test_the_loss_that_chooses_a_penalty_is_scipys_least_at_any_confidence(lead, scale):
    labels, weights = torch.randint(4, (50,)), torch.rand(50)
    logits = torch.randn(50, 4) + lead * torch.eye(4)[labels]
    expected = least_log_loss(logits.double().numpy(), labels.numpy(), weights.numpy())
    assert calibrated_loss(scale * logits, labels, weights) == pytest.approx(expected, rel=1e-3)


def chosen_penalty(features, labels, grid=(0.1, 1.0, 10.0, 100.0, 1000.0)):
    head = heads.Ge2AELogisticHead(3, grid, widen_by=10)
    head.tune(features, labels, np.arange(len(labels)))
    return head.l2


def test_rounding_the_features_does_not_change_the_penalty():
    labels = torch.arange(300) % 3
    features = torch.randn(300, 40) + 0.25 * torch.randn(3, 40)[labels]
    assert len({chosen_penalty(features + 0.02 * torch.randn(300, 40), labels) for _ in range(6)}) == 1


@pytest.mark.parametrize("grid", [(0.1, 1.0, 10.0, 100.0, 1000.0), (0, 10.0, 100.0)])
def test_classes_that_lie_far_apart_keep_the_middle_penalty(grid):
    labels = torch.arange(150) % 3
    assert chosen_penalty(torch.randn(150, 20) + 10 * torch.randn(3, 20)[labels], labels, grid) == 10


@pytest.mark.parametrize("seen", [(0, 1, 2, 3), (1, 3), (0, 2, 3)])
def test_few_shot_gives_scikit_learns_probabilities_and_none_to_a_class_without_images(seen):
    labels = torch.tensor(seen).repeat(10)
    features, head = torch.randn(len(labels), 4) + labels[:, None], heads.Ge2AEFewShotHead(4)
    head.fit(features, labels)
    expected = np.zeros((len(labels), 4))
    expected[:, seen] = LogisticRegression().fit(features.numpy(), labels.numpy()).predict_proba(features.numpy())
    np.testing.assert_allclose(head((features,)).softmax(1), expected, atol=1e-5)
