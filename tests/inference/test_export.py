"""A finished run's exports agree with it in their own libraries."""

import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers

from ge2ae import load_model
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow


def probabilities(folder, images):
    model = load_model(folder)
    found = [{label["class"]: label["score"] for label in each["labels"]} for each in model(images)]
    return np.array([[scores[name] for name in model.classes] for scores in found]), list(model.classes)


def run_onnx(path, images):
    session = onnxruntime.InferenceSession(path)
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    batch = ((np.stack(images) / 255 - facts["mean"]) / facts["std"]).transpose(0, 3, 1, 2)
    return session.run(None, {"images": batch.astype(np.float32)}), facts


@pytest.mark.parametrize("task", ["knn", "few-shot", "linear", "attentive", "finetune"])
def test_an_onnx_classifier_agrees(task, shipped, photographs, tmp_path):
    assert ge2ae("export", shipped(task), "--format", "onnx", "--keep-head", "--out", tmp_path / "m.onnx") == 0
    (scores,), facts = run_onnx(tmp_path / "m.onnx", photographs)
    expected, classes = probabilities(shipped(task), photographs)
    assert facts["classes"] == classes
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("task", ["linear-seg", "upernet", "semantic-fpn"])
def test_an_onnx_segmenter_agrees(task, shipped, photographs, tmp_path):
    assert ge2ae("export", shipped(task), "--format", "onnx", "--keep-head", "--out", tmp_path / "m.onnx") == 0
    (_, segments), _ = run_onnx(tmp_path / "m.onnx", photographs)
    expected = np.stack([each["segments"] for each in load_model(shipped(task))(photographs)])
    assert len(np.unique(expected)) > 1
    assert np.mean(segments == expected) > 0.999


@pytest.mark.parametrize(
    ("task", "kind", "encoder"),
    [
        *((task, kind, ()) for task in ("linear", "finetune") for kind in ("timm", "hf")),
        ("few-shot", "timm", ()),
        ("linear", "timm", ("random:timm:test_resnet",)),
    ],
)
@torch.no_grad()
def test_timm_and_transformers_keep_the_classifier(task, kind, encoder, shipped, photographs, tmp_path):
    with torch.enable_grad():
        folder = shipped(task, *encoder)
    assert ge2ae("export", folder, "--format", kind, "--keep-head", "--out", tmp_path) == 0
    if kind == "timm":
        model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        logits, names = model(torch.stack(list(map(transform, photographs)))), model.pretrained_cfg["label_names"]
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
        inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(photographs, return_tensors="pt")
        logits, names = model(**inputs).logits, list(model.config.id2label.values())
    expected, classes = probabilities(folder, photographs)
    assert names == classes
    np.testing.assert_allclose(logits.softmax(1), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("advice", "run", "flags"),
    [
        (Advice("see --keep-head"), ["linear"], ["timm"]),
        (Advice("keep only a linear classifier"), ["knn"], ["timm", "--keep-head"]),
        (Advice("is exported as it was scored"), ["linear"], ["onnx", "--keep-head", "--encoder-option", "size=32"]),
        (
            Advice("This run pads its images, which"),
            ["linear", None, "--data-option", "resize=pad"],
            ["hf", "--keep-head"],
        ),
        (Advice("padded to whole patches"), ["linear", None, "image_size=60"], ["timm", "--keep-head"]),
        (
            Advice("is not one linear layer"),
            ["linear", "random:timm:levit_128s", "image_size=224"],
            ["timm", "--keep-head"],
        ),
    ],
)
def test_onnx_holds_the_classifier_that_another_export_leaves_out(
    advice, run, flags, shipped, encoder_file, photographs, tmp_path, capsys
):
    folder = shipped(*(encoder_file if each is None else each for each in run))
    status = ge2ae("export", folder, "--out", tmp_path / "asked", "--format", *flags)
    advice.in_text(capsys.readouterr().err)
    assert (tmp_path / "asked").exists() == (status == 0)
    assert ge2ae("export", folder, "--format", "onnx", "--keep-head", "--out", tmp_path / "m.onnx") == 0
    images = [image.resize([record(folder)["image_size"]] * 2) for image in photographs]
    (scores,), _ = run_onnx(tmp_path / "m.onnx", images)
    np.testing.assert_allclose(scores, probabilities(folder, images)[0], atol=1e-3)


def test_a_segmenter_is_no_classifier_of_transformers(shipped, tmp_path, capsys):
    assert ge2ae("export", shipped("upernet"), "--format", "hf", "--keep-head", "--out", tmp_path / "hf") == 2
    assert "Try --format onnx" in capsys.readouterr().err


def test_a_detectors_encoder_is_exported_without_its_head(shipped, tmp_path, capsys):
    export = ("export", shipped("faster-rcnn"), "--format", "onnx", "--out", tmp_path / "m.onnx")
    assert ge2ae(*export, "--keep-head") == 2
    Advice("gives boxes in their pixels").in_text(capsys.readouterr().err)
    assert ge2ae(*export) == 0
    assert [each.name for each in onnxruntime.InferenceSession(tmp_path / "m.onnx").get_outputs()] == [
        "features",
        "embedding",
    ]


def test_a_task_without_a_graph_exports_its_encoder(shapes, encoder_file, tmp_path, capsys):
    inputs = ["--encoder", encoder_file, "--data-root", shapes["classes"], "--work-dir", tmp_path / "run"]
    assert ge2ae("train", "clustering/clustering_smoke.py", *inputs) == 0
    export = ("export", tmp_path / "run", "--format", "onnx", "--with-preprocessing", "--out", tmp_path / "m.onnx")
    assert ge2ae(*export, "--keep-head") == 2
    Advice("model cannot be exported").in_text(capsys.readouterr().err)
    assert ge2ae(*export) == 0
    assert [each.name for each in onnxruntime.InferenceSession(tmp_path / "m.onnx").get_outputs()] == ["embedding"]


def test_a_wrapped_model_of_transformers_keeps_its_classifier_in_onnx(shipped, photographs, tmp_path, capsys):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 8, 16], depths=[1] * 4)
    transformers.ResNetModel(config).save_pretrained(tmp_path / "resnet")
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path / "resnet")
    export = ("export", shipped("linear", f"hf:{tmp_path / 'resnet'}"), "--keep-head", "--out", tmp_path / "m.onnx")
    assert ge2ae(*export, "--format", "hf") == 2
    Advice("only without a classifier").in_text(capsys.readouterr().err)
    assert ge2ae(*export, "--format", "onnx") == 0
    (scores,), _ = run_onnx(tmp_path / "m.onnx", photographs)
    np.testing.assert_allclose(scores, probabilities(export[1], photographs)[0], atol=1e-3)
