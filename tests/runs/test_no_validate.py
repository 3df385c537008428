"""A run with `--no-validate` scores nothing, and leaves the model that it would have scored."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from ge2ae import export, load_model
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow


def train(config, encoder, data, folder, *flags):
    inputs = ["--encoder", encoder, "--data-root", data, "--work-dir", folder]
    assert ge2ae("train", config, *inputs, *flags, "--cfg-options", "image_size=32") == 0
    return folder


@pytest.mark.parametrize(
    ("config", "labels", "part"),
    [
        ("classification/linear_quick.py", "classes", ""),
        ("classification/linear_quick.py", "classes", "train"),
        ("classification/attentive_smoke.py", "classes", "train"),
        ("retrieval/retrieval_quick.py", "classes", ""),
        ("segmentation/linear-seg_smoke.py", "masks", ""),
        ("detection/frozen-det_smoke.py", "boxes", ""),
    ],
)
def test_a_probe_is_fitted_as_if_it_were_scored(config, labels, part, shapes, encoder_file, tmp_path):
    data = shutil.copytree(shapes[labels] / part, tmp_path / "data")
    unscored = train(config, encoder_file, data, tmp_path / "unscored", "--no-validate")
    scored = train(config, encoder_file, data, tmp_path / "scored")
    assert record(unscored)["metrics"] == {}
    assert record(unscored)["dataset"]["train_size"] == record(scored)["dataset"]["train_size"]
    assert not (unscored / "outcomes.npz").exists()
    found, expected = (load_file(folder / "model.safetensors") for folder in (unscored, scored))
    assert any(name.startswith("fitted.") for name in found)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("config", ["classification/knn_quick.py", "classification/finetune_smoke.py"])
def test_the_model_predicts_and_exports_and_is_scored_later(config, shapes, encoder_file, tmp_path):
    run = train(config, encoder_file, shapes["classes"], tmp_path / "run", "--no-validate")
    image = next(shapes["classes"].glob("val/*/*"))
    assert load_model(run)(image)[0]["labels"]
    assert export(run, tmp_path / "m.onnx", keep_head=True, with_preprocessing=True, check=image).is_file()
    assert "top1" in record(train(config, encoder_file, shapes["classes"], run, "--resume"))["metrics"]
