import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from scipy.stats import zscore

from ge2ae.models import probes


def test_knn_votes_as_defined():
    bank, labels, queries = torch.randn(100, 6), torch.randint(4, (100,)), torch.randn(10, 6)
    head = probes.KNNHead(4)
    head.fit(bank, labels)
    for found, similarity in zip(head((queries,)).exp(), 1 - cdist(queries, bank, "cosine"), strict=True):
        nearest = similarity.argsort()[-20:]
        votes = np.bincount(labels.numpy()[nearest], np.exp(similarity[nearest] / 0.07), minlength=4)
        np.testing.assert_allclose(found, votes / votes.sum(), atol=1e-5)


def test_logistic_regression_finds_scipys_optimum(monkeypatch):
    monkeypatch.setattr(probes, "ROWS_AT_ONCE", 25)
    labels = torch.randint(3, (60,))
    features = 5 * torch.randn(60, 4) + 3 * labels[:, None]
    standardised = zscore(features.double().numpy())

    def logits(flat):
        return standardised @ flat[:12].reshape(4, 3) + flat[12:]

    def objective(flat):
        return -log_softmax(logits(flat), 1)[np.arange(60), labels].sum() + (flat[:12] ** 2).sum() / 2

    head = probes.LogisticHead(3)
    head.fit(features, labels)
    expected = softmax(logits(minimize(objective, np.zeros(15)).x), 1)
    np.testing.assert_allclose(head((features,)).softmax(1).detach(), expected, atol=2e-3)
