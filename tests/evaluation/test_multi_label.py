import json

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ge2ae import embed, load_model
from ge2ae.evaluation.multi_label import Ge2AEMeanAP, Ge2AEMultiLabelHead
from ge2ae.evaluation.penalised import tuning_masks
from ge2ae.records.outcomes import read_joined_outcomes
from ge2ae.tasks.rescoring.multi_label import rescore
from ge2ae.utils.errors import DataError
from tests.evaluation.support import exported, write_tinted
from tests.helpers import processes
from tests.helpers.head_simulations import Labels, outcomes_of
from tests.helpers.support import ge2ae, probed, record

COLOURS = ["blue", "green", "red"]


def logistic(penalty):
    return make_pipeline(StandardScaler(), LogisticRegression(C=1 / penalty, tol=1e-8))


def colour_names(tint, split=None):
    return "|".join(name for name, value in zip(COLOURS, tint[::-1], strict=True) if value > 0.2)


def test_the_penalty_and_the_fit_are_scikit_learns_on_the_same_folds():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(90, 30)) + 5
    targets = features[:, :2] + generator.normal(size=(90, 2)) > [5, 6]
    groups, head = np.arange(90) // 2, Ge2AEMultiLabelHead(2, (1.0, 10.0, 100.0))
    head.tune(torch.tensor(features).float(), torch.tensor(targets), groups)
    head.fit(torch.tensor(features).float(), torch.tensor(targets))

    def loss(penalty):
        trials = [(mask, label) for mask in tuning_masks(groups, targets, head.enough_groups) for label in targets.T]
        fits = [(logistic(penalty).fit(features[~m], label[~m]), features[m], label[m]) for m, label in trials]
        return sum(log_loss(y, fit.predict_proba(x), labels=[0, 1], normalize=False) for fit, x, y in fits)

    constant = loss(1e9)
    assert head.candidate_scores == pytest.approx([1 - loss(each) / constant for each in head.grid], abs=1e-3)
    expected = np.transpose([logistic(head.l2).fit(features, label).decision_function(features) for label in targets.T])
    np.testing.assert_allclose(head((torch.tensor(features).float(),)), expected, atol=5e-3)


@pytest.mark.parametrize("learnable", [0, 1])
def test_a_label_that_no_training_image_has_or_that_all_have_scores_its_prevalence(learnable):
    features = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
    targets = (features[:, : 2 + learnable] > 0).clone()
    training = targets[:20].clone()
    training[:, :2] = torch.tensor([False, True])
    head = Ge2AEMultiLabelHead(2 + learnable, (1.0, 10.0))
    head.tune(features[:20], training, np.arange(20))
    head.fit(features[:20], training)
    logits = head((features[20:],))
    assert logits[:, :2].sigmoid().unique(dim=0).tolist() == [[0, 1]]
    precisions = rescore(outcomes_of(target=targets[20:].numpy(), logits=logits.numpy())).classes["AP"]
    assert precisions[:2] == pytest.approx(100 * targets[20:, :2].numpy().mean(0))
    assert (precisions[2:] > 90).all()


@pytest.mark.slow
def test_cross_validation_ranks_all_folds_together_as_scikit_learn_does_and_on_two_ranks(module, command, tmp_path):
    paths = write_tinted(root := tmp_path / "data", "labels", colour_names, {"labels": 61})
    row = probed("multi-label", module("colours"), root, tmp_path, **{"model.head.l2": 3.0})["map"]
    outcomes, features = read_joined_outcomes(row["folder"] / "outcomes.npz"), embed(module("colours"), paths)
    lines = (root / "labels.csv").read_text().splitlines()[1:]
    targets, expected = np.array([[name in line for name in COLOURS] for line in lines]), np.zeros((61, 3))
    for is_held in (outcomes.folds == fold for fold in range(5)):
        fits = [logistic(3).fit(features[~is_held], label[~is_held]) for label in targets.T]
        expected[is_held] = np.transpose([fit.decision_function(features[is_held]) for fit in fits])
    np.testing.assert_allclose(outcomes["logits"], expected, atol=5e-3)
    assert row["mean"] == pytest.approx(100 * average_precision_score(targets, outcomes["logits"]), abs=1e-4)
    assert row["floor"] == pytest.approx(100 * targets.mean())
    assert row["floor"] < row["low"] < row["mean"] <= row["high"]

    processes.run(2, *command("multi-label", "two", "model.head.l2=3.0", encoder=module("colours"), root=root))
    assert record(tmp_path / "two")["metrics"]["map"] == pytest.approx(row["mean"], abs=0.1)
    np.testing.assert_allclose(read_joined_outcomes(tmp_path / "two/outcomes.npz")["logits"], expected, atol=5e-3)


@pytest.mark.slow
def test_predict_the_page_and_onnx_give_what_was_scored_and_an_unscored_label_is_named(module, tmp_path):
    def names(tint, split):
        return colour_names(tint if split == "train" else tint * [1, 1, 0])

    paths = write_tinted(tmp_path / "data", "labels", names, {"train": 30, "test": 12})[30:]
    row = probed("multi-label", module("colours"), tmp_path / "data", tmp_path)["map"]
    folder = row["folder"]
    outcomes = read_joined_outcomes(folder / "outcomes.npz")
    by_label = 100 * average_precision_score(outcomes["target"][:, 1:], outcomes["logits"][:, 1:], average=None)
    assert row["mean"] == pytest.approx(by_label.mean(), abs=1e-4)
    assert record(folder)["class_scores"]["measures"]["AP"] == pytest.approx([None, *by_label], abs=1e-4)
    assert "The mean AP leaves out the labels that no scored image has: blue." in record(folder)["dataset"]["notes"]

    assert ge2ae("predict", folder, *paths, "--out", tmp_path / "out") == 0
    written = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    assert (tmp_path / "out" / written[0]["drawing"]).is_file()
    scored = expit(outcomes["logits"])
    for predictions in (written, load_model(folder)(paths)):
        for prediction, scores in zip(predictions, scored, strict=True):
            assert [each["class"] for each in prediction["labels"]] == [COLOURS[n] for n in (-scores).argsort()]
            assert [each["score"] for each in prediction["labels"]] == pytest.approx(sorted(scores)[::-1], abs=1e-4)
    np.testing.assert_allclose(exported(folder, paths)["scores"], scored, atol=1e-4)
    (captions,) = folder.glob("samples/*.json")
    assert captions.read_text().count("Right: it has") + captions.read_text().count("Wrong: the prediction is") == 4


def test_a_label_that_every_scored_image_has_is_left_out_of_the_mean():
    logits = np.random.default_rng(0).normal(size=(30, 3))
    targets = np.column_stack([np.ones(30, bool), np.arange(30) % 2 == 0, np.arange(30) % 3 == 0])
    expected = 100 * average_precision_score(targets[:, 1:], logits[:, 1:])
    assert Ge2AEMeanAP().compute_metrics(list(zip(targets, logits, strict=True)))["map"] == pytest.approx(expected)
    assert rescore(outcomes_of(target=targets, logits=logits)).metrics["map"].value == pytest.approx(expected)
    with pytest.raises(DataError, match="All scored images have the same labels"):
        Ge2AEMeanAP().compute_metrics([(np.array([True, False]), np.zeros(2))] * 3)


@pytest.mark.parametrize("frames", [1, 4])
def test_ties_are_scikit_learns_and_the_jackknife_is_exact_for_images_and_close_for_groups(frames):
    data = Labels(30, frames, width=3, prevalence=(0.5, 0.2)).draw(np.random.default_rng(0))
    targets = np.column_stack([data.targets, data.groups == 0])  # Without one group, this label has no AP.
    logits = data.views[0][:, [0, 1, 2, 0]].round(1)

    def mean_ap(rows):
        labels = zip(targets[rows].T, logits[rows].T, strict=True)
        return 100 * np.mean([average_precision_score(*label) for label in labels if label[0].any()])

    estimate = rescore(outcomes_of(data.groups, target=targets, logits=logits)).metrics["map"]
    assert estimate.value == pytest.approx(mean_ap(slice(None)))
    exact = np.array([mean_ap(data.groups != group) for group in range(30)])
    assert estimate.without == pytest.approx(exact, abs=1e-9 if frames == 1 else exact.std() / 5)


def test_labels_with_one_or_two_positives_get_no_interval_but_their_scores():
    rescored = rescore(outcomes_of(target=np.eye(50, 20, dtype=bool), logits=np.eye(50, 20)))
    assert (rescored.metrics, list(rescored.no_interval)) == ({}, ["map"])
    assert rescored.classes["AP"].tolist() == [100] * 20


@pytest.mark.parametrize(
    "world", [Labels(30, 6), Labels(100, width=10, prevalence=(0.3, 0.02), skill=0.6)], ids=["groups", "rare"]
)
def test_the_interval_covers(world):
    score, gain, _ = world.coverage(200, 50_000)["map"]
    assert 92 <= score <= 99
    assert 92 <= gain <= 99
