import ge2ae.compat  # noqa: F401

import numpy as np
import pytest
import torch
from mmpretrain.evaluation import Accuracy as StockAccuracy
from mmpretrain.structures import DataSample
from sklearn.metrics import balanced_accuracy_score

from ge2ae.evaluation.metrics import Ge2AEAccuracy
from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.behaviours.classification import Classification
from ge2ae.tasks.rescoring.classification import rescore
from tests.evaluation.support import plain_calibration_error
from tests.helpers.calibration_simulations import calibration_coverage


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_mmpretrain_and_scikit_learn(seed):
    """As from kNN, most scores are zero. The last class has no image."""
    torch.manual_seed(seed)
    labels = torch.randint(11, (200,)) ** 2 // 10
    scores = torch.rand(200, 12) * (torch.rand(200, 12) < 0.3)
    scores[:, 0] += 0.01
    samples = [{"pred_score": row, "gt_label": label[None]} for row, label in zip(scores, labels, strict=True)]
    ours, stock = Ge2AEAccuracy((1, 5)), StockAccuracy((1, 5))
    for metric in (ours, stock):
        metric.process(None, samples)
    by_class = pytest.approx(100 * balanced_accuracy_score(labels, scores.argmax(1)))
    found = ours.evaluate(200)
    assert found.items() >= stock.evaluate(200).items()
    assert found["accuracy/mean_class"] == by_class


def test_with_many_classes_it_keeps_five_numbers_for_an_image_and_has_no_auroc():
    metric = Ge2AEAccuracy()
    metric.process(None, [{"pred_score": torch.rand(51), "gt_label": torch.tensor([label])} for label in range(51)])
    assert {tuple(map(type, result)) for result in metric.results} == {(int, int, int, int, float, type(None))}
    assert "accuracy/auroc" not in metric.evaluate(51)


@pytest.mark.parametrize("classes", [2, 60])
def test_the_calibration_error_is_that_of_its_definition_and_of_the_outcomes(classes):
    scores = (3 * torch.randn(300, classes)).softmax(1)
    scores[:9] = torch.eye(classes)[0]  # On the last bin's edge.
    labels = torch.multinomial(scores**0.7 + 0.01, 1)
    samples = [DataSample().set_pred_score(row).set_gt_label(label) for row, label in zip(scores, labels, strict=True)]
    metric = Ge2AEAccuracy()
    metric.process(None, [sample.to_dict() for sample in samples])
    expected = plain_calibration_error(scores.amax(1).double().numpy(), (scores.argmax(1) == labels[:, 0]).numpy())
    assert metric.evaluate(300)["accuracy/ece"] == pytest.approx(expected)

    outcomes = Outcomes.of([Classification().outcome(sample) for sample in samples])
    is_right = outcomes["predicted"][:, 0] == outcomes["label"]
    assert plain_calibration_error(outcomes["confidence"].astype(np.float64), is_right) == pytest.approx(expected)
    rescored = rescore(outcomes)
    assert "ece" in rescored.no_interval.keys() - rescored.metrics.keys()


def test_an_interval_of_the_calibration_error_would_miss_the_truth():
    mean, share = calibration_coverage(images=50, true_error=1, count=60)
    assert mean > 5
    assert share < 80
