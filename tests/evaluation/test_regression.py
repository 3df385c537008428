import json
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ge2ae import embed, load_model
from ge2ae.config.loading import load_config
from ge2ae.evaluation.penalised import tuning_masks
from ge2ae.evaluation.regression import Ge2AERidgeHead
from ge2ae.records.outcomes import read_joined_outcomes
from ge2ae.tasks.rescoring.regression import rescore
from ge2ae.utils.errors import DataError
from tests.evaluation.support import exported, write_tinted
from tests.helpers.head_simulations import Numbers, outcomes_of
from tests.helpers.support import ge2ae, probed, record


def ridge(penalty):
    return make_pipeline(StandardScaler(), Ridge(penalty))


def tuned(features, targets, groups=None):
    """The head of the quick recipe, fitted."""
    options = load_config("regression/regression_quick.py").model.head
    head = Ge2AERidgeHead(options.l2, options.widen_by)
    features, targets = torch.tensor(features).float(), torch.tensor(targets)[:, None]
    head.tune(features, targets, np.arange(len(targets)) if groups is None else groups)
    head.fit(features, targets)
    return head


def predicted(head, features):
    return head((torch.tensor(features).float(),))[:, 0].numpy()


@pytest.mark.parametrize("width", [8, 200])
def test_the_penalty_and_the_fit_are_scikit_learns_on_the_same_folds(width):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(80, width)).astype(np.float32) * generator.uniform(1, 2, width) + 5
    targets = features[:, :3].sum(1) + generator.normal(size=80)
    groups = np.arange(60) // 3
    head, (known, new) = tuned(features[:60], targets[:60], groups), np.split(features, [60])
    masks = list(tuning_masks(groups, targets[:60, None], head.enough_groups))
    assert (np.sum(masks, axis=0) == 1).all()
    assert not any(set(groups[mask]) & set(groups[~mask]) for mask in masks)

    def loss(penalty):
        errors = [ridge(penalty).fit(known[~m], targets[:60][~m]).predict(known[m]) - targets[:60][m] for m in masks]
        return np.square(np.concatenate(errors)).sum()

    assert head.candidate_scores == pytest.approx([1 - loss(each) / loss(1e12) for each in head.candidates], abs=1e-5)
    assert loss(head.l2) == pytest.approx(min(map(loss, head.candidates)), rel=1e-5)
    assert predicted(head, new) == pytest.approx(ridge(head.l2).fit(known, targets[:60]).predict(new), abs=1e-4)


@pytest.mark.parametrize("signal", [0, 1])
def test_the_choice_is_near_the_best_with_50_images_and_768_dimensions(signal):
    losses = []
    for seed in range(8):
        generator = np.random.default_rng(seed)
        causes = generator.normal(size=(550, 20))
        features = causes @ (generator.normal(size=(20, 768)) / np.arange(1, 21)[:, None] ** 0.5)
        features += generator.normal(size=features.shape)
        targets = signal * causes[:, :3].sum(1) + generator.normal(size=550)
        fits = [ridge(penalty).fit(features[:50], targets[:50]) for penalty in (1e2, 1e3, 1e4, 1e6)]
        best = max(fit.score(features[50:], targets[50:]) for fit in fits)
        losses.append(best - r2_score(targets[50:], predicted(tuned(features[:50], targets[:50]), features[50:])))
    assert np.mean(losses) < 0.03
    assert max(losses) < 0.15


def test_frames_of_one_item_do_not_vouch_for_each_other():
    generator = np.random.default_rng(0)
    groups = np.arange(120) // 4
    features = generator.normal(size=(30, 40))[groups] + 0.05 * generator.normal(size=(120, 40))
    targets = generator.normal(size=30)[groups]
    assert max(tuned(features, targets).candidate_scores) > 0.9
    assert max(tuned(features, targets, groups).candidate_scores) < 0.15


def test_a_channel_that_only_a_new_image_wakes_does_not_blow_up_its_prediction():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(41, 5))
    features[:, 4] = [1e-5, *[0] * 39, 1]
    targets = features[:, 0] + 0.5 * generator.normal(size=41)
    assert abs(ridge(1).fit(features[:40], targets[:40]).predict(features[40:])[0]) > 1000
    head = tuned(features[:40], targets[:40])
    without_it = ridge(head.l2).fit(features[:40, :4], targets[:40]).predict(features[40:, :4])
    assert predicted(head, features[40:]) == pytest.approx(without_it, abs=1e-3)


@pytest.mark.parametrize("case", ["one group", "one image", "constant target", "constant features"])
def test_with_nothing_to_learn_or_to_choose_on_it_still_predicts(case):
    features = np.full((6, 4), 3.0) if case == "constant features" else np.random.default_rng(0).normal(size=(6, 4))
    targets = np.full(6, 0.1) if case == "constant target" else np.arange(6.0)
    rows = 1 if case == "one image" else 6
    head = tuned(features[:rows], targets[:rows], np.zeros(6, int) if case == "one group" else None)
    assert predicted(head, features[:rows]).mean() == pytest.approx(targets[:rows].mean())


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 10), (0, 1e-6)])
def test_cross_validation_is_scikit_learns_at_any_offset_and_scale(offset, scale, module, tmp_path):
    paths = write_tinted(tmp_path / "data", "target", lambda tint, _: offset + scale * tint[0], {"labels": 60})
    rows = probed("regression", module("colours"), tmp_path / "data", tmp_path, **{"model.head.l2": 3.0})
    outcomes, features = read_joined_outcomes(rows["r2"]["folder"] / "outcomes.npz"), embed(module("colours"), paths)
    targets = np.loadtxt(tmp_path / "data/labels.csv", delimiter=",", skiprows=1, usecols=1)
    assert outcomes["target"].tolist() == targets.tolist()
    expected, features = np.zeros(60), features.astype(float)
    for is_held in (outcomes.folds == fold for fold in range(5)):
        expected[is_held] = ridge(3).fit(features[~is_held], targets[~is_held]).predict(features[is_held])
    np.testing.assert_allclose(outcomes["predicted"], expected, rtol=0, atol=1e-4 * scale)
    assert rows["r2"]["mean"] == pytest.approx(r2_score(targets, expected), abs=1e-4)
    assert rows["mae"]["mean"] == pytest.approx(mean_absolute_error(targets, expected), rel=1e-4)
    assert rows["mae"]["floor"] == pytest.approx(abs(targets - np.median(targets)).mean())
    assert rows["r2"]["floor"] == 0 < rows["r2"]["low"] < rows["r2"]["mean"] < rows["r2"]["high"] < 1
    assert 0 < rows["mae"]["low"] < rows["mae"]["mean"] < rows["mae"]["high"]
    shipped = [each["value"] for each in load_model(rows["r2"]["folder"])(paths[:5])]
    np.testing.assert_allclose(
        shipped, ridge(3).fit(features, targets).predict(features[:5]), rtol=0, atol=1e-4 * scale
    )


@pytest.mark.slow
def test_predict_the_page_and_onnx_give_the_timestamps_that_were_scored(module, tmp_path):
    root = tmp_path / "data"
    paths = write_tinted(root, "target", lambda tint, _: 1.7e9 + 100 * tint[0], {"train": 30, "test": 4})[30:]
    folder = probed("regression", module("colours"), root, tmp_path)["r2"]["folder"]
    outcomes = read_joined_outcomes(folder / "outcomes.npz")
    is_as_scored = partial(np.testing.assert_allclose, desired=outcomes["predicted"], rtol=0, atol=0.01)
    assert record(folder)["tuning"]["chosen"] < 100
    assert record(folder)["protocol_name"] == "quick"

    assert ge2ae("predict", folder, *paths, "--out", tmp_path / "out") == 0
    predictions = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    is_as_scored([each["value"] for each in predictions])
    assert (tmp_path / "out" / predictions[0]["drawing"]).is_file()
    is_as_scored(exported(folder, paths)["value"][:, 0])
    (captions,) = folder.glob("samples/*.json")
    assert f"The prediction is {str(outcomes['predicted'][0])[:9]}" in captions.read_text()

    with pytest.raises(DataError, match="Every scored image has the target"):
        probed("regression", module("colours"), root, tmp_path, **{"val_dataloader.dataset.limit": 1})


@pytest.mark.slow
def test_the_best_layer_is_chosen_in_each_fold_and_a_fixed_penalty_stays(tmp_path):
    paths = write_tinted(tmp_path / "data", "target", lambda tint, _: tint[0], {"labels": 30})
    options = {"model.head.l2": 3.0, "image_size": 32}
    folder = probed("regression", "random:micro?layer=best", tmp_path / "data", tmp_path, **options)["r2"]["folder"]
    choice = record(folder)["layer_choice"]
    assert choice["scores"][choice["chosen"] - 1] == max(choice["scores"]) > 0.2
    assert (len(choice["folds"]), record(folder)["tuning"]) == (5, None)
    features = embed(f"random:micro?layer={choice['chosen']}&size=32", paths).astype(float)
    expected = ridge(3).fit(features, read_joined_outcomes(folder / "outcomes.npz")["target"]).predict(features[:3])
    assert [each["value"] for each in load_model(folder)(paths[:3])] == pytest.approx(expected, abs=0.02)


def test_the_jackknife_is_exact():
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(12), generator.integers(1, 5, 12))
    targets = 1e9 + generator.lognormal(size=len(groups))
    outputs = targets + 3 * generator.normal(size=len(groups))
    metrics = rescore(outcomes_of(groups, target=targets, predicted=outputs)).metrics
    assert metrics["r2"].value < 0
    for name, score in {"r2": r2_score, "mae": mean_absolute_error}.items():
        assert metrics[name].value == pytest.approx(score(targets, outputs))
        assert metrics[name].without == pytest.approx(
            [score(targets[groups != g], outputs[groups != g]) for g in range(12)]
        )


def test_r2_has_no_interval_where_one_image_holds_the_variance():
    targets = np.append(np.linspace(0, 1, 60), 999)
    rescored = rescore(outcomes_of(target=targets, predicted=targets.clip(0, 1)))
    assert (list(rescored.metrics), list(rescored.no_interval)) == (["mae"], ["r2"])


@pytest.mark.parametrize("world", [Numbers(20, 6), Numbers(200, spread=1.0, skill=0.9)], ids=["groups", "skewed"])
def test_the_intervals_cover(world):
    for score, gain, _ in world.coverage(250).values():
        assert 92 <= score <= 99
        assert 92 <= gain <= 99
