"""`ge2ae errors` finds the labels that were changed."""

import csv
import io
import shutil

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ge2ae.evaluation.label_noise import L2, judge, out_of_fold_logits, pooling_weights
from tests.helpers.advice import Advice
from tests.helpers.support import ROOT, ge2ae, save_image

COLOURS = {"=red": (200, 40, 40), "007": (40, 200, 40), "blue": (40, 40, 200)}
NOT_OURS = Advice("is no list of wrong labels")


def paint(root, path, name, generator):
    save_image(root / path, (COLOURS[name] + generator.normal(0, 15, (32, 32, 3))).clip(0, 255))


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def board(encoder_file, tmp_path_factory):
    """Two encoders on colours, with two wrong labels among the training images and one among the scored."""
    home = tmp_path_factory.mktemp("errors")
    generator = np.random.default_rng(0)
    for split, count in (("train", 20), ("val", 6)):
        for name in COLOURS:
            for _ in range(count):
                paint(home / "data", f"{split}/{name}/{generator.bytes(6).hex()}.png", name, generator)
    for path, name in (("train/=red/one.png", "blue"), ("train/007/two.png", "=red"), ("val/blue/three.png", "007")):
        paint(home / "data", path, name, generator)
    encoders = ["--encoder", shutil.copy(encoder_file, home), "--encoder", "random:micro"]
    tasks = ["--task", f"knn:{home / 'data'}", "--task", f"linear:{home / 'data'}"]
    assert ge2ae("benchmark", "--out", home / "board", *encoders, *tasks, "--cfg-options", "image_size=32") == 0
    return home / "board"


@pytest.mark.slow
def test_wrong_labels_of_both_splits_are_listed_from_the_cached_features(board, capsys):
    cached = sorted(board.glob("features/*/*.safetensors"))
    assert ge2ae("errors", board) == 0
    rows = rows_of(capsys.readouterr().out)
    assert {(row["path"], row["label"], row["predicted"], row["split"], row["encoders_against"]) for row in rows} == {
        ("train/=red/one.png", "'=red", "blue", "train", "2"),
        ("train/007/two.png", "007", "'=red", "train", "2"),
        ("val/blue/three.png", "blue", "007", "val", "2"),
    }
    probabilities = [float(row["label_probability"]) for row in rows]
    assert probabilities == sorted(probabilities)
    assert sorted(board.glob("features/*/*.safetensors")) == cached


@pytest.mark.slow
def test_no_file_of_the_users_is_lost(board, tmp_path, capsys):
    (labels := tmp_path / "labels.csv").write_text("path,label\n")
    assert ge2ae("errors", board, "--out", labels) == 2
    NOT_OURS.in_text(capsys.readouterr().err)
    assert labels.read_text() == "path,label\n"

    out = tmp_path / "errors.csv"
    assert ge2ae("errors", board, "--out", out) == 0
    fresh = out.read_text()
    out.write_text(noted := fresh + "checked by me\n")
    assert ge2ae("errors", board, "--out", out) == 0
    assert out.read_text() == fresh
    assert [path.read_text() for path in tmp_path.glob("*.bak")] == [noted]


@pytest.mark.slow
def test_the_labels_are_judged_as_they_are_now_by_the_encoders_that_are_left(board, capsys):
    home = board.parent
    moves = {"data/train/=red/one.png": "data/train/blue/one.png", "small.safetensors": "gone"}
    for old, new in moves.items():
        (home / old).rename(home / new)
    try:
        assert ge2ae("errors", board) == 0
        printed = capsys.readouterr()
        assert {row["path"] for row in rows_of(printed.out)} == {"train/007/two.png", "val/blue/three.png"}
        assert "small on data is left out" in printed.err

        (home / "data").rename(home / "away")
        assert ge2ae("errors", board) == 2
        assert "must be at hand" in capsys.readouterr().err
        (home / "away").rename(home / "data")
    finally:
        for old, new in moves.items():
            (home / new).rename(home / old)


@pytest.mark.slow
def test_a_whole_group_with_a_wrong_label_is_found_and_a_lone_class_is_not_blamed(encoder_file, tmp_path, capsys):
    """The run trains, so no features are cached, and it scores only a fifth of the images."""
    generator = np.random.default_rng(0)
    videos = [(name, name) for name in COLOURS for _ in range(10)] + [("blue", "007"), ("lone", "blue")]
    for video, (label, name) in enumerate(videos):
        for frame in "abc":
            paint(tmp_path / "data", f"{label}/video{video}_{frame}.png", name, generator)
    inputs = ["--encoder", encoder_file, "--data-root", tmp_path / "data", "--data-option", r"group_by=regex:video\d+"]
    assert ge2ae("train", "classification/finetune_smoke.py", *inputs, "--work-dir", tmp_path / "run") == 0
    capsys.readouterr()

    assert ge2ae("errors", tmp_path / "run", "--precision", "fp32") == 0
    printed = capsys.readouterr()
    paths = [row["path"] for row in rows_of(printed.out)]
    assert sorted(paths[:3]) == [f"blue/video30_{frame}.png" for frame in "abc"]
    assert not any(path.startswith("lone") for path in paths)
    assert "3 images are not judged" in printed.err
    assert "Features are computed in" not in printed.err


def test_a_board_without_classification_is_refused(capsys):
    assert ge2ae("errors", ROOT / "results/boxes") == 2
    assert "Run the task knn or linear first" in capsys.readouterr().err


def test_out_of_fold_logits_are_scikit_learns():
    generator = np.random.default_rng(0)
    labels = generator.choice(3, 120, p=[0.6, 0.3, 0.1])
    features = generator.normal(size=(120, 8)) + 2 * np.eye(8)[labels]
    folds = np.arange(120) % 4
    model = make_pipeline(StandardScaler(), LogisticRegression(C=1 / L2, class_weight="balanced", tol=1e-8))
    expected = cross_val_predict(model, features, labels, cv=PredefinedSplit(folds), method="predict_log_proba")
    found = out_of_fold_logits(torch.tensor(features, dtype=torch.float32), labels, folds, 3)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_the_pool_finds_the_true_temperature_and_ignores_a_confident_useless_encoder():
    generator = np.random.default_rng(0)
    true = log_softmax(generator.normal(0, 4, (5000, 10)), axis=1)
    labels = (true + generator.gumbel(size=true.shape)).argmax(1)
    labels[:250] = generator.integers(10, size=250)
    logits = [true / 2, generator.normal(0, 10, true.shape)]
    assert pooling_weights(logits, labels) == pytest.approx([2, 0], abs=0.1)

    found = judge(logits, labels)
    assert np.mean(found.predicted == true.argmax(1)) > 0.98
    assert np.mean(found.log_of_label.argsort()[:100] < 250) > 0.95
