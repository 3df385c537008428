import ge2ae.compat  # noqa: F401

import pytest
import torch
from mmpretrain.evaluation import Accuracy as StockAccuracy
from sklearn.metrics import balanced_accuracy_score

from ge2ae.engine.accuracy import Accuracy


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_mmpretrain_and_scikit_learn_and_keeps_two_numbers_for_an_image(seed):
    """As from kNN, most scores are zero. The last class has no image."""
    torch.manual_seed(seed)
    labels = torch.randint(11, (200,)) ** 2 // 10
    scores = torch.rand(200, 12) * (torch.rand(200, 12) < 0.3)
    scores[:, 0] += 0.01
    samples = [{"pred_score": row, "gt_label": label[None]} for row, label in zip(scores, labels, strict=True)]
    ours, stock = Accuracy((1, 5)), StockAccuracy((1, 5))
    for metric in (ours, stock):
        metric.process(None, samples)
    assert all(type(label) is type(place) is int for label, place in ours.results)
    by_class = {"accuracy/mean_class": pytest.approx(100 * balanced_accuracy_score(labels, scores.argmax(1)))}
    assert ours.evaluate(200) == stock.evaluate(200) | by_class
