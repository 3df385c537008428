import json
import math
import shutil

import ge2ae.compat  # noqa: F401
from ge2ae.compat.mmcv_ops import TorchvisionOps

import numpy as np
import pytest
import torch
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmengine.structures import InstanceData
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ge2ae import load_model
from ge2ae.config.loading import load_config
from ge2ae.evaluation.box_head import Ge2AEBoxHead, Objects, PlainFocalLoss, reach_a_cell
from ge2ae.evaluation.features import FrozenEncoder
from ge2ae.evaluation.probe import SharedFeatures
from ge2ae.runs import run
from ge2ae.runs.planning import plan_run
from ge2ae.utils.errors import UserError
from tests.helpers import processes, support
from tests.helpers.advice import Advice
from tests.helpers.support import record, save_image

pytestmark = pytest.mark.slow

RECIPE = "detection/frozen-det_quick.py"
#: Each cell of these maps holds the mean colours of its quarters, so a box can be read from them.
ENCODERS = """
import torch
import torch.nn.functional as F

class Colours(torch.nn.Module):
    def __init__(self, strides, scale=1.0, shift=0.0):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(scale))
        self.strides, self.shift = strides, shift

    def forward(self, images):
        maps = [F.pixel_unshuffle(F.avg_pool2d(images, stride // 2), 2) for stride in self.strides]
        return [self.gain * F.pad(each, (0, 0, 0, 0, 0, 1)) + self.shift for each in maps]

def patch14(): return Colours([14])
def stride32(): return Colours([32])
def stages(): return Colours([4, 8, 16, 32])
def scaled(): return Colours([4, 8, 16, 32], 2.0**-12, 2.0**-10)
def vector(): return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 4))
"""


def write_rectangles(root, counts, sides=(0.3, 0.55)):
    """Red and green rectangles on images of all shapes. Every eighth image is empty, and one box in all is blue."""
    generator = np.random.default_rng(0)
    for split, count in counts.items():
        images, annotations = [], []
        for number in range(count):
            size = generator.integers(50, 200, 2)
            pixels = generator.integers(30, size=(size[1], size[0], 3), dtype=np.uint8)
            if number % 8 != 7:
                width, height = np.ceil(generator.uniform(*sides, 2) * size).astype(int).tolist()
                x, y = generator.integers(size - (width, height)).tolist()
                label = 2 if (split, number) == ("train", 0) else number % 2
                pixels[y : y + height, x : x + width, label] = 255
                box = {"bbox": [x, y, width, height], "area": width * height, "iscrowd": 0}
                annotations.append({"id": number + 1, "image_id": number, "category_id": label, **box})
            save_image(root / split / f"{number}.png", pixels)
            images.append({"id": number, "file_name": f"{number}.png", "width": int(size[0]), "height": int(size[1])})
        categories = [{"id": label, "name": name} for label, name in enumerate(("red", "green", "blue"))]
        content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (root / split / "coco.json").write_text(json.dumps(content))
    return root


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    root = write_rectangles(tmp_path_factory.mktemp("rectangles"), {"train": 64, "val": 12, "test": 9})
    (root.parent / "colours.py").write_text(ENCODERS)
    return root


@pytest.fixture
def fit(rectangles, tmp_path):
    def fitted(name, encoder="stages", steps=8, features=None, root=rectangles, **options):
        source = encoder if ":" in encoder else f"py:{rectangles.parent / 'colours.py'}:{encoder}?size=224"
        inputs = {"encoder": source, "data_root": str(root), "data_options": {"eval_split": "val"}}
        small = {"image_size": 60, "model.bbox_head.min_steps": steps, "model.bbox_head.epochs": 1}
        loaders = {"val_dataloader.num_workers": 0, "val_cfg.fit_dataloader.num_workers": 0}
        plan = plan_run(load_config(RECIPE, inputs | small | loaders | {"precision": "fp32"} | options))
        run.train(plan, tmp_path / name, features=features)
        return record(tmp_path / name)

    return fitted


@pytest.fixture
def encoded(monkeypatch):
    """The number of images in each batch that passes through an encoder."""
    counts = []
    encode = FrozenEncoder.encode

    def counting(self, batch):
        counts.append(len(batch["inputs"]))
        return encode(self, batch)

    monkeypatch.setattr(FrozenEncoder, "encode", counting)
    return counts


def detections(folder, root):
    model = load_model(folder)
    found = model([root / "val" / f"{number}.png" for number in range(12)], threshold=0)
    return [
        {
            "image_id": number,
            "category_id": model.classes.index(each["class"]),
            "score": each["score"],
            "bbox": [*each["box"][:2], *np.subtract(each["box"][2:], each["box"][:2])],
        }
        for number, image in enumerate(found)
        for each in image["objects"]
    ]


@pytest.mark.parametrize("encoder", ["patch14", "stride32", "stages"])
def test_boxes_are_found_in_images_of_any_shape_and_scored_as_by_pycocotools(
    encoder, fit, rectangles, tmp_path, monkeypatch
):
    monkeypatch.delattr(TorchvisionOps, "nms")  # The stand-in for mmcv's operators now refuses all that boxes need.
    result = fit("run", encoder, steps=150)
    truth = COCO(rectangles / "val/coco.json")
    reference = COCOeval(truth, truth.loadRes(detections(tmp_path / "run", rectangles)), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert list(result["metrics"]) == ["box_ap", "box_ap50", "box_ap75"]
    assert list(result["metrics"].values()) == pytest.approx(100 * reference.stats[:3])
    assert result["metrics"]["box_ap50"] > 90
    assert result["metrics"]["box_ap"] > 50
    assert result["cautions"] == []


def test_the_focal_loss_is_mmdets_without_its_choice_of_an_operator():
    logits, labels = torch.randn(50, 3), torch.arange(50) % 4
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3], avg_factor=7)
    torch.testing.assert_close(Ge2AEBoxHead(3, 64).loss_cls(logits, labels, avg_factor=7), expected)
    assert type(Ge2AEBoxHead(3, 64).loss_cls) is PlainFocalLoss


def test_the_scale_of_the_features_and_the_scored_images_have_no_part_in_the_fit(fit, rectangles, tmp_path):
    changed = shutil.copytree(rectangles, tmp_path / "changed")
    shutil.rmtree(changed / "val")
    (changed / "test").rename(changed / "val")
    fit("plain")
    fit("scaled", "scaled", root=changed)
    plain, scaled = (load_model(tmp_path / name).module.bbox_head for name in ("plain", "scaled"))
    torch.testing.assert_close(scaled.weight, plain.weight, rtol=0, atol=5e-3)
    torch.testing.assert_close(scaled.gain * 2.0**-12, plain.gain)


def test_seeds_share_one_pass_also_through_a_file(fit, encoded, tmp_path):
    shared = SharedFeatures(tmp_path / "features")
    on_disk = {"token_cache.memory_gb": 1e-5}
    results = [fit(str(seed), features=shared, **on_disk, **{"randomness.seed": seed}) for seed in (0, 1)]
    assert sum(encoded) == 64 + 12
    assert sum(kept.store.memory.nbytes for kept in shared.tokens.values()) <= 1e4
    assert results[0]["metrics"] != results[1]["metrics"]
    assert fit("alone", **{"randomness.seed": 1})["metrics"] == results[1]["metrics"]


def test_training_maps_must_have_room_and_scored_ones_need_none(fit, tmp_path):
    room = {"token_cache.memory_gb": 0, "token_cache.disk_gb": 16.5 * 26 * 4 * 4 * 4 / 1e9}
    with pytest.raises(UserError, match=r"Raise token_cache.disk_gb.*val_cfg.fit_dataloader.dataset.limit"):
        fit("refused", **room)
    fewer = {"val_cfg.fit_dataloader.dataset.limit": 16}
    assert fit("tight", **room, **fewer)["metrics"] == fit("roomy", **fewer)["metrics"]


def instances(*rows):
    rows = torch.tensor(rows).view(-1, 5)
    return InstanceData(bboxes=rows[:, :4].float(), labels=rows[:, 4].long())


def test_a_crowd_is_no_background_for_its_class_and_an_object_in_it_is_learnt():
    head = Ge2AEBoxHead(2, 64, dropout=0)
    head.reset(torch.zeros(4), torch.ones(4), (4, 4))
    logits = torch.zeros(2, 2, 8, 8, requires_grad=True)
    head.conv_cls.register_forward_hook(lambda *_: logits)
    crowded = Objects(instances([0, 0, 16, 8, 1]), instances([0, 0, 64, 24, 1]))
    head.batch_loss(torch.randn(2, 4, 4, 4), [crowded, Objects(instances(), instances())]).backward()
    expected = torch.ones(2, 2, 8, 8)
    expected[0, 1, :3] = 0
    expected[0, 1, 0, :2] = -1
    assert torch.equal(logits.grad.sign(), expected)


def test_every_box_gets_a_cell_however_small():
    boxes = torch.tensor([[6.0, 6, 10, 10], [62, 0, 64, 40], [10, 10, 30, 40], [33, 33, 33.5, 33.5]])
    reaching = reach_a_cell(boxes, 8)
    head = Ge2AEBoxHead(4, 64)
    points = head.prior_generator.grid_priors([(8, 8)], device="cpu")
    (labels,), _ = head.get_targets(points, [InstanceData(bboxes=reaching, labels=torch.arange(4))])
    assert set(labels.tolist()) == {0, 1, 2, 3, 4}
    assert torch.equal(reaching[2], boxes[2])


def test_boxes_that_are_too_small_get_a_caution_until_the_size_is_raised(fit, tmp_path):
    root = write_rectangles(tmp_path / "specks", {"train": 8, "val": 2}, sides=(0.07, 0.08))
    Advice("too small for the head. Raise the size with").in_text(fit("small", root=root, steps=1)["cautions"])
    assert fit("large", root=root, steps=1, image_size=128)["cautions"] == []


def test_an_encoder_of_one_size_gets_that_size(fit):
    few = {"val_cfg.fit_dataloader.dataset.limit": 2, "val_dataloader.dataset.limit": 1}
    result = fit("run", "random:timm:botnet26t_256", steps=1, **few)
    assert result["cautions"] == ["it takes only 256×256 px, to which the images of 60 px were resized."]
    assert math.isfinite(result["metrics"]["box_ap"])


def test_an_encoder_without_a_map_is_refused_before_any_run(rectangles, tmp_path, capsys):
    encoder = f"py:{rectangles.parent / 'colours.py'}:vector"
    assert (
        support.ge2ae("benchmark", "--encoder", encoder, "--task", f"frozen-det:{rectangles}", "--out", tmp_path) == 2
    )
    assert "gives no feature map" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("name", "value"), [("dropout", 1), ("width", 0), ("rate", "fast"), ("rate", 1e30)])
def test_a_bad_value_for_the_head_is_named(name, value, fit):
    with pytest.raises(UserError, match=f"model.bbox_head.{name}"):
        fit("run", **{f"model.bbox_head.{name}": value})


def test_each_layer_has_maps_of_its_own_and_none_is_chosen(fit, encoded, tmp_path):
    shared = SharedFeatures(tmp_path / "features")
    few = {"val_cfg.fit_dataloader.dataset.limit": 4, "val_dataloader.dataset.limit": 2}
    for layer in (1, -1):
        fit(str(layer), f"random:micro?layer={layer}", steps=1, features=shared, **few)
    assert sum(encoded) == 2 * (4 + 2)
    first, last = (load_model(tmp_path / name).module.bbox_head.mean for name in ("1", "-1"))
    assert not torch.allclose(first, last)
    with pytest.raises(UserError, match="best"):
        fit("best", "random:micro?layer=best")


def small_command(rectangles, *options):
    inputs = ["--encoder", f"py:{rectangles.parent / 'colours.py'}:stages", "--precision", "fp32"]
    small = ["image_size=60", "model.bbox_head.min_steps=8", "model.bbox_head.epochs=1"]
    return [*inputs, "--cfg-options", *small, *options]


def test_a_further_split_scores_the_stored_model(fit, rectangles, encoded, tmp_path):
    alone = fit("alone", data_options={"eval_split": "test"})
    encoded.clear()
    data = ["--data-root", rectangles, "--data-option", "eval_split=val,test", "--work-dir", tmp_path / "both"]
    assert support.ge2ae("train", RECIPE, *data, *small_command(rectangles)) == 0
    results = [record(path.parent) for path in (tmp_path / "both").rglob("result.json")]
    assert [each["metrics"] for each in results if each["dataset"]["eval_split"] == "test"] == [alone["metrics"]]
    assert sum(encoded) == 64 + 12 + 9


def test_two_ranks_fit_what_one_does(fit, rectangles, tmp_path):
    odd = {"val_cfg.fit_dataloader.dataset.limit": 63, "val_dataloader.dataset.limit": 11}
    one = fit("one", **odd)
    data = ["--data-root", rectangles, "--data-option", "eval_split=val", "--work-dir", tmp_path / "two"]
    processes.run(2, "train", RECIPE, *data, *small_command(rectangles, *(f"{key}={n}" for key, n in odd.items())))
    two = record(tmp_path / "two")
    assert two["hardware"]["devices"] == 2
    assert two["metrics"] == pytest.approx(one["metrics"], abs=0.05)
    weights = [load_model(tmp_path / name).module.bbox_head.weight for name in ("one", "two")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-3)
