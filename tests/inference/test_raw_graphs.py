"""A graph with its preprocessing gives a run's own answers for raw images of any shape."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from matplotlib import cbook
from PIL import Image
from pycocotools import mask as rle

from ge2ae import ConfigError, export, load_model
from ge2ae.graphs import pipeline
from ge2ae.tasks.behaviours.base import Behaviour, Graph
from ge2ae.tasks.behaviours.classification import Classification
from tests.evaluation.support import write_tinted
from tests.helpers.advice import Advice
from tests.helpers.support import ROOT, ge2ae

pytestmark = pytest.mark.slow

RAW = ("--format", "onnx", "--keep-head", "--with-preprocessing")
#: One block of the ViT traces in a quarter of the time.
SHALLOW = ("--encoder-option", "layer=1")
#: The paper's UperNet, with its relative position bias and its sliding windows, on two scales and their flips.
SMALL_MULTI_SCALE = """
_base_ = "{configs}/segmentation/upernet_multi-scale_160k_ade20k.py"
image_size = 48
head = dict(channels=8, norm_cfg=dict(type="GN", num_groups=2))
model = dict(decode_head=dict(pool_scales=(3,), **head), auxiliary_head=head)
train_cfg = dict(max_iters=1)
effective_batch_size = 2
_base_.val_dataloader.dataset.pipeline[1].transforms[0] = [
    dict(type="Resize", scale=(4 * side, side), keep_ratio=True) for side in (40, 64)
]
"""


@pytest.fixture(scope="module")
def images():
    whole = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    return [whole.resize(size) for size in ((64, 64), (20, 27), (333, 190), (150, 401), (400, 45))]


@pytest.fixture
def probe(shipped, encoder_file):
    return shipped("linear", encoder_file, *SHALLOW)


def answers(run, images, folder):
    """Export a run, and return its class names, and for each image the graph's outputs and `load_model`'s answer."""
    assert ge2ae("export", run, *RAW, "--out", folder / "m.onnx") == 0
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    assert [each.domain for each in onnx.load(folder / "m.onnx").opset_import] == [""]
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    assert [(each.name, each.type) for each in session.get_inputs()] == [("image", "tensor(uint8)")]
    model = load_model(run)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == list(model.classes)
    outputs = [session.run(None, {"image": np.asarray(image)}) for image in images]
    return classes, list(zip(outputs, model(images, threshold=0), strict=True))


def assert_same_scores(classes, pairs):
    for (scores,), own in pairs:
        expected = {label["class"]: label["score"] for label in own["labels"]}
        assert dict(zip(classes, scores, strict=True)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("knn", (*SHALLOW, "--data-option", "resize=pad")),
        ("few-shot", SHALLOW),
        ("attentive", SHALLOW),
        ("finetune", ()),
    ],
)
def test_a_classifier_gives_the_runs_scores(task, flags, shipped, encoder_file, images, tmp_path):
    assert_same_scores(*answers(shipped(task, encoder_file, *flags), images, tmp_path))


@pytest.mark.parametrize(
    ("task", "header", "cells"),
    [
        ("regression", "target", lambda tint, _: f"{1.7e9 + 100 * tint[0]:.3f}"),
        ("multi-label", "red,green", lambda tint, _: f"{int(tint[0] > 0)},{int(tint[1] > 0)}"),
    ],
)
def test_numbers_and_several_labels_are_the_runs(task, header, cells, encoder_file, images, tmp_path):
    write_tinted(tmp_path / "data", header, cells, {"train": 30, "val": 10})
    inputs = ["--encoder", encoder_file, *SHALLOW, "--data-root", tmp_path / "data"]
    assert ge2ae("train", f"{task}/{task}_quick.py", *inputs, "--work-dir", tmp_path / "run") == 0
    classes, pairs = answers(tmp_path / "run", images, tmp_path)
    if task == "multi-label":
        assert_same_scores(classes, pairs)
    else:
        assert [value[0] for (value,), _ in pairs] == pytest.approx([own["value"] for _, own in pairs], abs=0.01)


def assert_same_pixels(pairs):
    for (segments,), own in pairs:
        assert segments.shape == own["segments"].shape
        assert np.mean(segments == own["segments"]) > 0.999
    assert max(len(np.unique(own["segments"])) for _, own in pairs) > 1


@pytest.mark.parametrize(("task", "flags"), [("linear-seg", SHALLOW), ("semantic-fpn", ())])
def test_a_segmenter_gives_the_runs_pixels(task, flags, shipped, encoder_file, images, tmp_path):
    assert_same_pixels(answers(shipped(task, encoder_file, *flags), images, tmp_path)[1])


def test_so_do_sliding_windows_on_several_scales(shapes, encoder_file, images, tmp_path):
    one_block = export(encoder_file, tmp_path / "block.safetensors", format="ge2ae", layer=1)
    (tmp_path / "recipe.py").write_text(SMALL_MULTI_SCALE.format(configs=ROOT / "mm_configs"))
    inputs = ["--encoder", one_block, "--data-root", shapes["masks"], "--work-dir", tmp_path / "run"]
    assert ge2ae("train", tmp_path / "recipe.py", *inputs, "--no-validate") == 0
    assert_same_pixels(answers(tmp_path / "run", images, tmp_path)[1])


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("frozen-det", SHALLOW),
        ("mask-rcnn", ("model.test_cfg.rcnn.max_per_img=10", "model.backbone.relative_bias=shared")),
    ],
)
def test_a_detector_gives_the_runs_objects(task, flags, shipped, encoder_file, images, tmp_path):
    classes, pairs = answers(shipped(task, encoder_file, *flags), images, tmp_path)
    for (boxes, scores, labels, *masks), own in pairs:
        assert len(boxes) == len(own["objects"]) > 0
        assert scores == pytest.approx([each["score"] for each in own["objects"]], abs=1e-4)
        for each in own["objects"]:  # Equal scores may be in either order.
            errors = np.abs(boxes - each["box"]).max(1) + (labels != classes.index(each["class"]))
            assert errors.min() < 0.05
            if task == "mask-rcnn":
                assert np.mean(masks[0][errors.argmin()] == rle.decode(each["mask"])) > 0.999


def test_a_detector_may_find_nothing(shipped, encoder_file, images, tmp_path, capsys):
    run = shipped("mask-rcnn", encoder_file, "model.test_cfg.rpn.min_bbox_size=1000")
    _, pairs = answers(run, images, tmp_path)
    assert "it finds no objects" in capsys.readouterr().err
    for image, (outputs, own) in zip(images, pairs, strict=True):
        assert own["objects"] == []
        assert [each.shape for each in outputs] == [(0, 4), (0,), (0,), (0, image.height, image.width)]


def test_the_check_passes_a_right_graph_and_leaves_nothing_of_a_wrong_one(probe, shapes, tmp_path, monkeypatch, capsys):
    command = ("export", probe, *RAW, "--out", tmp_path / "out/m.onnx")
    check = ("--check", shapes["classes"] / "val")
    with monkeypatch.context() as patch:
        resize = pipeline.pillow_resize
        patch.setattr(pipeline, "pillow_resize", lambda *arguments: resize(*arguments).take([2, 1, 0], axis=2))
        assert ge2ae(*command) == 2
        Advice("to let real images decide").in_text(capsys.readouterr().err)
        assert ge2ae(*command, *check) == 2
        assert "On 9 images, only" in capsys.readouterr().err
    assert list((tmp_path / "out").iterdir()) == []
    assert ge2ae(*command, *check) == 0
    assert "9 of 9 labels agree" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("advice", "flags"),
    [
        (Advice("Only an ONNX graph holds its preprocessing"), ["--format", "timm", "--with-preprocessing"]),
        (Advice("can be checked on yours"), ["--format", "onnx", "--check", "."]),
    ],
)
def test_the_flags_are_for_a_graph_on_raw_images(advice, flags, probe, tmp_path, capsys):
    assert ge2ae("export", probe, "--out", tmp_path / "m.onnx", *flags) == 2
    advice.in_text(capsys.readouterr().err)


def test_a_check_needs_images(probe, tmp_path, capsys):
    assert ge2ae("export", probe, *RAW, "--out", tmp_path / "m.onnx", "--check", tmp_path) == 2
    assert "holds no image files" in capsys.readouterr().err


def test_a_transform_without_a_counterpart_is_left_to_the_user(probe, tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(pipeline.TRANSFORMS, "CenterCrop")
    arguments = {"source": probe, "out": tmp_path / "m.onnx", "keep_head": True}
    Advice("into a graph on raw images").refusing(export, **arguments, with_preprocessing=True)
    assert export(**arguments).is_file()
    Advice("For raw ones of any size").in_text(capsys.readouterr().err)
    with pytest.raises(ConfigError, match="no format 'tflite'"):
        export(**arguments, format="tflite")


@pytest.mark.parametrize("agreement", [Behaviour.agreement, Classification.agreement])
def test_a_plugins_own_graph_gets_the_preprocessing(agreement, probe, images, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Classification, "graph", lambda self, model, config: Graph(model, ["logits"]))
    monkeypatch.setattr(Classification, "agreement", agreement)
    arguments = {"source": probe, "out": tmp_path / "m.onnx", "keep_head": True, "with_preprocessing": True}
    Advice("has no `agreement` for its graph").refusing(export, **arguments, check=images)
    session = onnxruntime.InferenceSession(export(**arguments))
    assert "not checked" in capsys.readouterr().err
    odds = np.exp(session.run(["logits"], {"image": np.asarray(images[2])})[0])
    assert max(odds / odds.sum()) == pytest.approx(load_model(probe)(images[2])[0]["labels"][0]["score"], abs=1e-4)
