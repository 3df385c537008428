"""`load_model` gives a run's own score, and what `ge2ae predict` writes."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from ge2ae import load_model
from ge2ae.utils.errors import UserError
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("task", ["knn", "few-shot", "linear", "attentive", "finetune"])
def test_it_gives_its_own_score_and_what_predict_writes(task, shipped, encoder_file, shapes, tmp_path):
    folder = shipped(task, encoder_file, "--precision=fp32")  # As a loaded model does, so near ties agree.
    paths = sorted(shapes["classes"].glob("val/*/*.png"))
    found = load_model(folder)(paths)
    correct = [each["labels"][0]["class"] == path.parent.name for each, path in zip(found, paths, strict=True)]
    assert 100 * np.mean(correct) == pytest.approx(record(folder)["metrics"]["top1"], abs=0.01)
    assert ge2ae("predict", folder, *paths, "--out", tmp_path) == 0
    written = json.loads((tmp_path / "predictions.json").read_text())["predictions"]
    assert [{key: each[key] for key in ("image", "labels")} for each in written] == found
    assert load_model(folder)([Image.open(paths[0])]) == [{**found[0], "image": None}]


def test_a_damaged_model_file_is_refused(shipped, tmp_path):
    folder = shutil.copytree(shipped("knn"), tmp_path / "run")
    content = (folder / "model.safetensors").read_bytes()
    for damaged in (content[:-8], content[:-8] + b"changed!"):
        (folder / "model.safetensors").write_bytes(damaged)
        with pytest.raises(UserError, match="is damaged"):
            load_model(folder)


def test_the_background_of_transparent_pixels_can_be_chosen(shipped):
    model = load_model(shipped("linear"))
    transparent = Image.new("RGBA", (64, 64), (255, 0, 0, 0))
    transparent.paste("blue", (0, 0, 32, 32))
    for grey in (0, 255):
        opaque = Image.new("RGB", (64, 64), (grey,) * 3)
        opaque.paste("blue", (0, 0, 32, 32))
        assert model(transparent, background=grey) == model(opaque)
    assert model(transparent, background=0) != model(transparent, background=255)
