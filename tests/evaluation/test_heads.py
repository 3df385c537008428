import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression

from ge2ae.evaluation import heads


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


@pytest.mark.parametrize("seen", [(0, 1, 2, 3), (1, 3), (0, 2, 3)])
def test_few_shot_gives_scikit_learns_probabilities_and_none_to_a_class_without_images(seen):
    labels = torch.tensor(seen).repeat(10)
    features, head = torch.randn(len(labels), 4) + labels[:, None], heads.Ge2AEFewShotHead(4)
    head.fit(features, labels)
    expected = np.zeros((len(labels), 4))
    expected[:, seen] = LogisticRegression().fit(features.numpy(), labels.numpy()).predict_proba(features.numpy())
    np.testing.assert_allclose(head((features,)).softmax(1), expected, atol=1e-5)
