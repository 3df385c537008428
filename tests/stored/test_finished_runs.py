"""Finished runs of 1f26c41, which wrote no model file. `expected.json` holds what that release predicted."""

import json
from pathlib import Path

import pytest
import torch

import ge2ae
from ge2ae.cli import main
from tests.helpers.support import record

#: A probe is fitted to its training images again, in worker processes.
TASKS = ["finetune", pytest.param("linear", marks=pytest.mark.slow), pytest.param("knn", marks=pytest.mark.slow)]


def check_predictions(predictions, expected):
    for prediction, labels in zip(predictions, expected["labels"], strict=True):
        assert [label["class"] for label in prediction["labels"]] == [label["class"] for label in labels]
        scores = [label["score"] for label in prediction["labels"]]
        assert scores == pytest.approx([label["score"] for label in labels], abs=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_load_model_predicts_as_the_release_did(task, restore):
    """Written by 1f26c41."""
    run = restore("1f26c41", f"finished/{task}")
    expected = json.loads((run / "expected.json").read_text())
    check_predictions(ge2ae.load_model(run)(expected["images"]), expected)


@pytest.mark.parametrize("task", TASKS)
def test_the_command_predicts_as_the_release_did(task, restore):
    """Written by 1f26c41."""
    run = restore("1f26c41", f"finished/{task}")
    expected = json.loads((run / "expected.json").read_text())
    assert main(["predict", str(run), *expected["images"], "--out", "predicted"]) == 0
    check_predictions(json.loads(Path("predicted/predictions.json").read_text())["predictions"], expected)


@pytest.mark.parametrize("task", TASKS)
def test_its_own_split_gives_its_score_again_and_its_training_images_are_refused(task, restore):
    """Written by 1f26c41."""
    run = restore("1f26c41", f"finished/{task}")
    assert main(["test", str(run), "--data-root", "split/val", "--work-dir", "again"]) == 0
    assert record("again")["metrics"]["top1"] == pytest.approx(record(run)["metrics"]["top1"], abs=1e-3)
    assert main(["test", str(run), "--data-root", "split/train"]) == 2


@pytest.mark.parametrize("file", ["encoder.safetensors", "epoch_2.pth"])
@pytest.mark.parametrize(("options", "key"), [({}, "embedding"), ({"pooling": "trained"}, "classifier_input")])
@torch.no_grad()
def test_a_fine_tuned_encoder_gives_its_own_embedding_or_the_trained_one(file, options, key, restore):
    """Written by 1f26c41, which kept the fine-tuned norm in the classifier."""
    run = restore("1f26c41", "finished/finetune")
    expected = json.loads((run / "expected.json").read_text())
    image = torch.linspace(-1, 1, 3 * 16 * 16).view(1, 3, 16, 16)
    assert ge2ae.load_encoder(run / file, **options)(image)[0].tolist() == pytest.approx(expected[key], abs=1e-4)


@pytest.mark.slow
def test_a_few_shot_run_keeps_its_crop_and_its_draw(restore):
    """Written by 774986a, which cropped alike for every encoder and had draws of its own."""
    run = restore("774986a", "few-shot")
    found = ge2ae.load_model(run)(sorted(Path("split/val").glob("*/*.bmp")))
    scores = [label["score"] for each in found for label in each["labels"] if label["class"] == "a"]
    assert scores == pytest.approx(json.loads((run / "expected.json").read_text()), abs=1e-3)
    assert main(["test", str(run / "config.py"), "--work-dir", "again"]) == 0
    stored = record(run)["metrics"]
    again = record("again")["metrics"]
    assert again == stored | {"ece": again["ece"]}  # That release had no calibration error.
    for key in ("protocol_fingerprint", "run_key"):
        assert record("again")[key] == record(run)[key]
