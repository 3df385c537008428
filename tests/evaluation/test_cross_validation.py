import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ge2ae import embed, evaluate, load_model
from ge2ae.records.outcomes import read_joined_outcomes
from ge2ae.utils.errors import UserError
from tests.evaluation.support import SHORT, cached_images, plain_calibration_error, write_tinted, write_unbalanced
from tests.helpers import processes
from tests.helpers.scenes import write_clips, write_scenes
from tests.helpers.support import ge2ae, probed

pytestmark = pytest.mark.slow


def reference(kind, balanced):
    def fitted(features, labels):
        if kind == "linear":
            solver = LogisticRegression(C=0.1, class_weight="balanced" if balanced else None, tol=1e-8, max_iter=999)
            # For two classes scikit-learn has one row of weights where we have two, which halves the penalty.
            return (
                make_pipeline(StandardScaler(), solver.set_params(C=0.2 if labels.max() == 1 else 0.1))
                .fit(features, labels)
                .predict_proba
            )
        neighbours = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))
        neighbours.fit(features, labels)

        def scores(queries):
            votes = neighbours.predict_proba(queries) / (np.bincount(labels) if balanced else 1)
            return votes / votes.sum(1, keepdims=True)

        return scores

    return fitted


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("kind", ["knn", "linear"])
def test_cross_validation_is_scikit_learns_on_the_same_folds_and_all_images_fit_what_ships(
    kind, balanced, module, tmp_path
):
    root = write_unbalanced(tmp_path / "data") if balanced else write_scenes(tmp_path / "data", 150, "abc", tint=20)
    rows = probed(kind, module("colours"), root, tmp_path, **({"model.head.l2": 10.0} if kind == "linear" else {}))
    folder, paths = rows["top1"]["folder"], sorted(root.glob("*/*"))
    outcomes, features = read_joined_outcomes(folder / "outcomes.npz"), embed(module("colours"), paths).astype(float)
    labels, scores = outcomes["label"], np.zeros(outcomes["scores"].shape)
    for is_held in (folds := [outcomes.folds == fold for fold in range(5)]):
        scores[is_held] = reference(kind, balanced)(features[~is_held], labels[~is_held])(features[is_held])
    np.testing.assert_allclose(outcomes["scores"], scores, atol=1e-3)
    # Two solvers may order a near tie differently, which moves AUROC by a whole step. So it is taken of our scores.
    aurocs = [metrics.roc_auc_score(np.eye(scores.shape[1])[labels[f]], outcomes["scores"][f]) for f in folds]
    expected = {
        "top1": metrics.accuracy_score(labels, scores.argmax(1)),
        "mean_class_accuracy": metrics.balanced_accuracy_score(labels, scores.argmax(1)),
        "macro_f1": metrics.f1_score(labels, scores.argmax(1), average="macro"),
        "auroc": np.mean(aurocs),
        "ece": plain_calibration_error(scores.max(1), scores.argmax(1) == labels) / 100,
    }
    assert {name: row["mean"] / 100 for name, row in rows.items()} == pytest.approx(expected, abs=3e-4)
    assert rows["auroc"]["mean"] / 100 == pytest.approx(expected["auroc"], abs=1e-6)
    assert rows.pop("ece")["low"] is None
    assert all(row["low"] < row["mean"] < row["high"] and row["scored_images"] == len(paths) for row in rows.values())
    assert next(iter(rows)) == ("mean_class_accuracy" if balanced else "top1")
    assert (rows["top1"]["floor"], rows["auroc"]["floor"]) == pytest.approx((80 if balanced else 100 / 3, 50))
    shipped = [each["labels"][0]["score"] for each in load_model(folder)(paths[:20])]
    assert shipped == pytest.approx(reference(kind, balanced)(features, labels)(features[:20]).max(1), abs=2e-3)


@pytest.mark.parametrize("kind", ["knn", "linear", "few-shot", "attentive"])
def test_frames_of_clips_whose_labels_mean_nothing_score_by_chance_from_one_pass(kind, encoder_file, tmp_path):
    write_clips(tmp_path / "data", clips=range(30))
    options = SHORT if kind == "attentive" else {}
    row = probed(kind, encoder_file, tmp_path / "data", tmp_path, **options)["top1"]
    assert row["scored_images"] == 180
    assert row["groups"] == 30
    assert row["low"] < 50 < row["high"]
    assert cached_images(tmp_path / "features") == [180]
    if kind == "linear":
        assert probed(kind, encoder_file, tmp_path / "data", tmp_path, {"group_by": "none"})["top1"]["low"] > 80


@pytest.mark.parametrize("kind", ["knn", "attentive"])
def test_two_ranks_cross_validate_as_one_does(kind, encoder_file, tmp_path):
    root = write_scenes(tmp_path / "data", 45, "abc", tint=40)
    options = [f"{key}={value}".replace(" ", "") for key, value in SHORT.items()] if kind == "attentive" else []
    flags = ["--encoder", encoder_file, "--data-root", root, "--data-option", "folds=3", "--precision", "fp32"]
    command = ["train", f"classification/{kind}_quick.py", *flags, "--cfg-options", "image_size=32", *options]
    assert ge2ae(*command, "--work-dir", tmp_path / "one") == 0
    processes.run(2, *command, "--work-dir", tmp_path / "two")
    one, two = (read_joined_outcomes(tmp_path / name / "outcomes.npz") for name in ("one", "two"))
    assert set(one.folds) == {0, 1, 2}
    np.testing.assert_allclose(one["scores"], two["scores"], atol=0.02)


def test_a_benchmark_cross_validates_its_probes_holds_out_for_the_rest_and_ranks_by_any_metric(encoder_file, tmp_path):
    write_clips(root := tmp_path / "data")
    tasks, options = [f"knn:{root}", f"finetune:{root}"], {"folds": 4, "resize": "pad"}
    board = evaluate(
        encoder_file, tasks, out=tmp_path / "out", preset="smoke", sweep=2, metric="auroc", data_options=options
    )
    firsts = {row["task"]: row for row in reversed(board.rows)}
    assert [(row["metric"], row["superseded"]) for row in firsts.values()] == [("auroc", False)] * 2
    records = [json.loads(path.read_text()) for path in tmp_path.glob("out/runs/*/result.json")]
    splits = {(each["task"], each["mode"], each["dataset"]["eval_split"]) for each in records}
    held_out = {("finetune", mode, "20% held out of all") for mode in ("train", "trial")}
    (trained,) = tmp_path.glob("out/runs/finetune_*")
    other_split = ["--data-root", root, "--data-option", "group_by=none"]
    assert ge2ae("test", trained / "config.py", trained, *other_split) == 2
    assert splits == {("knn", "train", "4-fold cross-validation of all"), *held_out}
    with pytest.raises(UserError, match="No task here has the metric 'miou'"):
        evaluate(encoder_file, tasks, out=tmp_path / "out", metric="miou")


def test_no_other_image_is_scored_in_place_of_an_unreadable_one(module, tmp_path):
    paths = write_tinted(tmp_path / "data", "weight", lambda tint, split: tint[0], {"labels": 20})
    paths[7].write_bytes(paths[7].read_bytes()[:200])
    with pytest.raises(UserError, match=r"007\.png cannot be read"):
        probed("regression", module("colours"), tmp_path / "data", tmp_path)
