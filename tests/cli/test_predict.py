import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as rle

from ge2ae import load_encoder
from ge2ae.encoders.factory import open_encoder
from tests.helpers.advice import Advice
from tests.helpers.layouts import yolo
from tests.helpers.support import TINY_MULTI_SCALE, ge2ae, record, save_distinct, save_image

pytestmark = pytest.mark.slow


def trained_and_predicted(config, data, images, encoder_file, tmp_path, *options):
    encoder = shutil.copy(encoder_file, tmp_path)
    inputs = ["--encoder", encoder, "--data-root", data, "--work-dir", tmp_path / "run"]
    assert ge2ae("train", config, *inputs, "--cfg-options", "image_size=32", *options) == 0
    if "knn" not in config:
        # The checkpoint is an encoder too, and the run no longer needs the one that it started from.
        last = (tmp_path / "run/last_checkpoint").read_text()
        assert open_encoder(last).content_hash == open_encoder(tmp_path / "run").content_hash
        (tmp_path / encoder_file.name).unlink()
    assert ge2ae("predict", tmp_path / "run", images, "--out", tmp_path / "out", "--threshold", 0) == 0
    content = json.loads((tmp_path / "out/predictions.json").read_text())
    assert [Image.open(tmp_path / "out" / entry["drawing"]).size for entry in content["predictions"]] == [
        (320, 320)
    ] * 9
    return content["predictions"], record(tmp_path / "run")["metrics"]


@pytest.mark.parametrize("config", ["classification/knn_quick.py", "classification/finetune_smoke.py"])
def test_labels_give_the_runs_own_score(config, shapes, encoder_file, tmp_path):
    found, scores = trained_and_predicted(config, shapes["classes"], shapes["classes"] / "val", encoder_file, tmp_path)
    correct = [entry["image"].split("/")[-2] == entry["labels"][0]["class"] for entry in found]
    assert 100 * np.mean(correct) == pytest.approx(scores["top1"], abs=0.01)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("smoke", ["val_dataloader.dataset.limit=9"]),
        ("multi-scale_160k_ade20k", [*TINY_MULTI_SCALE, "train_cfg.max_iters=1", "effective_batch_size=2"]),
    ],
)
def test_segments_give_the_runs_own_score(config, options, shapes, encoder_file, tmp_path):
    data, config = shapes["masks"], f"segmentation/upernet_{config}.py"
    found, scores = trained_and_predicted(config, data, data / "images/val", encoder_file, tmp_path, *options)
    predicted = [np.asarray(Image.open(tmp_path / "out" / entry["segments"])) for entry in found]
    truth = [np.asarray(Image.open(path)) for path in sorted(data.glob("masks/val/*.png"))]
    assert 100 * np.equal(predicted, truth).mean() == pytest.approx(scores["pixel_accuracy"], abs=0.01)


def test_objects_come_with_boxes_and_masks_at_the_images_size(shapes, encoder_file, tmp_path):
    config, data = "detection/mask-rcnn_vit-base_simple-pyramid_lsj-100e_coco.py", shapes["instances"]
    short = ["effective_batch_size=2", "train_dataloader.dataset.limit=2", "train_cfg.max_epochs=1"]
    few = [
        "model.train_cfg.rcnn.sampler.num=4",
        "model.test_cfg.rpn.max_per_img=2",
        "model.test_cfg.rcnn.max_per_img=2",
    ]
    found, _ = trained_and_predicted(config, data, data / "val", encoder_file, tmp_path, *short, *few)
    objects = [item for entry in found for item in entry["objects"]]
    assert {rle.decode(item["mask"]).shape for item in objects} == {(64, 64)}
    assert all(0 <= corner <= 64 for item in objects for corner in item["box"])


def test_boxes_alone_train_predict_and_score_each_class(encoder_file, tmp_path):
    data, few = yolo(tmp_path / "data"), ["model.train_cfg.rcnn.sampler.num=8", "model.test_cfg.rpn.max_per_img=8"]
    images = save_distinct(tmp_path / "new", *(f"{number}.png" for number in range(9)))
    found, scores = trained_and_predicted("detection/faster-rcnn_smoke.py", data, images, encoder_file, tmp_path, *few)
    assert {tuple(item) for entry in found for item in entry["objects"]} == {("class", "score", "box")}
    by_class = record(tmp_path / "run")["class_scores"]
    assert (list(scores), by_class["names"]) == (["box_ap", "box_ap50", "box_ap75"], ["oak", "elm"])
    assert np.mean(by_class["measures"]["box AP"]) == pytest.approx(scores["box_ap"], abs=1e-3)


def test_an_encoder_gives_embeddings_and_no_folder_is_overwritten(encoder_file, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert ge2ae("predict", encoder_file, tmp_path / "a.png", "--out", tmp_path) == 2
    assert ge2ae("predict", encoder_file, tmp_path / "a.png", "--out", tmp_path / "out") == 0
    encoder = load_encoder(encoder_file)
    normalised = (pixels / 255 - encoder.normalization.mean) / encoder.normalization.std
    expected = encoder(torch.tensor(normalised).float().permute(2, 0, 1)[None])
    torch.testing.assert_close(torch.tensor(np.load(tmp_path / "out/embeddings.npy")), expected)


def test_predictions_that_their_user_has_corrected_are_kept(encoder_file, tmp_path, capsys):
    command = ("predict", encoder_file, save_image(tmp_path / "a.png"), "--out")
    assert ge2ae(*command, tmp_path / "out") == 0
    (tmp_path / "out/notes.txt").write_text("mine")
    assert ge2ae(*command, tmp_path / "out") == 0
    (tmp_path / "out/embeddings.json").write_text("corrected")
    assert ge2ae(*command, tmp_path / "out") == 2
    Advice("Give a new --out.").in_text(capsys.readouterr().err)
    assert ge2ae(*command, tmp_path / "new") == 0
    assert (tmp_path / "out/embeddings.json").read_text() == "corrected"
    assert np.array_equal(np.load(tmp_path / "new/embeddings.npy"), np.load(tmp_path / "out/embeddings.npy"))
