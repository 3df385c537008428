"""What was asked for is what runs, and what it leaves is what was trained."""

import json
import shutil

import pytest
import torch

from ge2ae import load_encoder
from ge2ae.inference.model import load_run
from ge2ae.runs import run
from tests.helpers.support import ge2ae, record

FINETUNE = "classification/finetune_smoke.py"


@pytest.mark.slow
def test_damaged_features_are_computed_again_and_a_swept_penalty_leaves_the_edge(plan, tmp_path, capsys):
    swept = plan("classification/linear_quick.py", {"precision": "fp32"}, sweep=2)
    first = run.train(swept, tmp_path / "first", features=tmp_path)
    assert len(first.tuning.candidates) > 2
    damaged = min(tmp_path.glob("*/[0-9]*.safetensors"))
    damaged.write_bytes(damaged.read_bytes()[:-400] + bytes(400))
    assert run.train(swept, tmp_path / "second", features=tmp_path).metrics == first.metrics
    printed = capsys.readouterr().err
    assert printed.count("are damaged") == 1
    assert printed.count("Using the features") == 1


@pytest.mark.slow
@pytest.mark.parametrize("output", ["mean_norm", "cls"])
def test_a_fine_tuned_file_gives_the_embedding_that_was_trained(output, plan, tmp_path):
    run.train(plan(FINETUNE, {"model.backbone.output": output, "optim_wrapper.optimizer.lr": 0.5}), tmp_path / "run")
    images = torch.randn(2, 3, 32, 32)
    trained = load_run(tmp_path / "run").model.extract_feat(images)[0]
    assert ge2ae("export", tmp_path / "run", "--format", "hf", "--out", tmp_path / "hf") == 0
    for source in (tmp_path / "run", tmp_path / "run/epoch_1.pth", f"hf:{tmp_path / 'hf'}"):
        torch.testing.assert_close(load_encoder(source)(images), trained)
    unmoved = {"keep_classifier": True, "optim_wrapper.optimizer.lr": 0.0, "model.head.init_cfg": None}
    run.train(plan(FINETUNE, {"model.backbone.output": output, **unmoved}, encoder=tmp_path / "run"), tmp_path / "on")
    torch.testing.assert_close(load_encoder(tmp_path / "on")(images), trained)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "labels", "more", "renewed"),
    [
        (FINETUNE, "classes", [], "head.fc.weight, head.fc.bias."),
        ("segmentation/upernet_smoke.py", "masks", ["--data-option", "classes=7"], "decode_head.conv_seg.weight"),
        ("detection/mask-rcnn_smoke.py", "instances", [], "fc_reg.bias, roi_head.mask_head.conv_logits.weight"),
    ],
)
def test_load_from_takes_a_model_of_other_classes(
    config, labels, more, renewed, shapes, encoder_file, tmp_path, capsys
):
    data = shutil.copytree(shapes[labels], tmp_path / "data")
    for folder in data.glob("*/star"):
        shutil.rmtree(folder)
    for path in data.glob("*/instances.json"):
        content = json.loads(path.read_text())
        path.write_text(json.dumps(content | {"categories": [*content["categories"], {"id": 9, "name": "ring"}]}))
    flags = ["train", config, "--encoder", encoder_file, "--no-validate", "--cfg-options", "image_size=32"]
    assert ge2ae(*flags, "--data-root", shapes[labels], "--work-dir", tmp_path / "first") == 0
    (start,) = (tmp_path / "first").glob("*.pth")
    flags += [f"load_from={start}", "optim_wrapper.optimizer.lr=0.0", "--data-root", data, *more]
    assert ge2ae(*flags, "--work-dir", tmp_path / "second") == 0
    assert renewed in capsys.readouterr().err
    assert torch.equal(load_encoder(tmp_path / "second").pos_embed, load_encoder(tmp_path / "first").pos_embed)
    assert f"load_from={start}" in record(tmp_path / "second")["protocol_changes"]
    start.unlink()
    assert ge2ae(*flags, "--work-dir", tmp_path / "second", "--resume") == 0
