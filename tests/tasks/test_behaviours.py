"""What a task keeps of each image gives its score again, and what it fails to draw costs no record."""

import ge2ae.plugin
from ge2ae.compat.coco_metric import Ge2AECocoMetric

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from ge2ae.data.drawing import BOX_LEGEND, WRONG
from ge2ae.data.factory import read_dataset
from ge2ae.records.outcomes import read_outcomes, write_outcomes
from ge2ae.tasks.behaviours.classification import Classification
from ge2ae.tasks.behaviours.detection import Detection
from tests.compat.test_coco_metric import noisy_predictions, scores
from tests.helpers.processes import run
from tests.helpers.support import ge2ae, record


def joined(outcomes):
    return {name: np.concatenate([each[name] for each in outcomes]) for name in outcomes[0]}


def flags(config, data, encoder_file, folder):
    return ["train", config, "--encoder", encoder_file, "--data-root", data, "--work-dir", folder]


@pytest.mark.slow
@pytest.mark.parametrize(("config", "ranks"), [("knn_quick", 1), ("knn_quick", 2), ("finetune_smoke", 2)])
def test_classes(config, ranks, shapes, encoder_file, tmp_path):
    run(ranks, *flags(f"classification/{config}.py", shapes["classes"], encoder_file, tmp_path))
    kept = joined(read_outcomes(tmp_path / "outcomes.npz"))
    assert kept["label"].tolist() == [s["gt_label"] for s in read_dataset("classes", shapes["classes"]).eval.samples]
    top1 = 100 * np.mean(kept["label"] == kept["predicted"][:, 0])
    assert top1 == pytest.approx(record(tmp_path)["metrics"]["top1"], abs=1e-3)


@pytest.mark.slow
def test_pixels(shapes, encoder_file, tmp_path):
    arguments = flags("segmentation/upernet_smoke.py", shapes["masks"], encoder_file, tmp_path)
    assert ge2ae(*arguments, "--cfg-options", "image_size=32") == 0
    kept, confusion = joined(read_outcomes(tmp_path / "outcomes.npz")), np.zeros((5, 5))
    np.add.at(confusion, (kept["label"], kept["predicted"]), kept["pixels"])
    overlaps = confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
    assert 100 * np.nanmean(overlaps) == pytest.approx(record(tmp_path)["metrics"]["miou"], abs=0.01)


def average_precision(kept, matches):
    """As COCO defines it: the best precision at or beyond each of 101 recalls, over classes and thresholds."""
    found = []
    for label, objects in zip(*np.unique(kept["object_label"], return_counts=True), strict=True):
        rows = np.flatnonzero(kept["label"] == label)
        for column in kept[matches][rows[np.argsort(-kept["score"][rows], kind="stable")]].T:
            hits = column[column >= 0].cumsum()
            precision, recall = hits / np.arange(1, len(hits) + 1), hits / objects
            found += [precision[recall >= level].max(initial=0) for level in np.linspace(0, 1, 101)]
    return np.mean(found)


def test_objects(shapes, tmp_path):
    dataset = read_dataset("instances", shapes["instances"])
    predict, predictions, outcomes = noisy_predictions(str(shapes["instances"] / "val/instances.json")), {}, []
    for index, sample in enumerate(dataset.eval.samples):
        twice = [predict(sample), predict(sample)]  # So that some find an object which is taken.
        found = {key: torch.cat([each[key] for each in twice])[: 99 if index else 0] for key in twice[0]}
        predictions[sample["img_id"]] = found = found | {"scores": found["scores"].float()}
        element = DetDataSample(metainfo={"ori_shape": (64, 64), "instances": sample["instances"]})
        element.pred_instances = InstanceData(**found)
        outcomes.append(Detection().outcome(element))
    write_outcomes(outcomes, tmp_path / "outcomes.npz")
    kept = joined(read_outcomes(tmp_path / "outcomes.npz"))
    expected = scores(Ge2AECocoMetric(metric=["bbox", "segm"]), dataset, lambda s: predictions[s["img_id"]])
    assert 0.1 < expected["coco/segm_mAP"] < 0.9
    assert average_precision(kept, "box_match") == pytest.approx(expected["coco/bbox_mAP"])
    assert average_precision(kept, "mask_match") == pytest.approx(expected["coco/segm_mAP"])


def test_a_detection_is_compared_with_the_truth():
    square = {
        "bbox": [8, 8, 24, 24],
        "bbox_label": 1,
        "ignore_flag": 0,
        "area": 256,
        "mask": [[8, 8, 24, 8, 24, 24, 8, 24]],
    }
    element = DetDataSample(metainfo={"ori_shape": (64, 64), "instances": [square, square | {"bbox": [0, 50, 9, 60]}]})
    element.pred_instances = InstanceData(
        bboxes=torch.tensor([[8.0, 8, 24, 24], [40, 40, 60, 60], [30, 0, 40, 10]]),
        labels=torch.tensor([1, 0, 2]),
        scores=torch.tensor([0.9, 0.8, 0.1]),
    )
    found = Detection().compare(np.zeros((64, 64, 3), np.uint8), element, "abc", 0.3)
    assert found.text.startswith("Objects found: 1 of 2. False detections: 1.")
    assert found.is_wrong
    assert found.labels == [0, 1]
    assert [found.errors.getpixel((5 * x, 5 * y)) for x, y in ((50, 60), (16, 24))] == [WRONG, (0, 0, 0)]
    assert {found.errors.getpixel((x, 5 * 60)) for x in range(5 * 9)} == {BOX_LEGEND["missed"][1], (0, 0, 0)}
    assert [name for name, _ in found.error_legend] == ["missed object (dashed)", "false detection"]
    assert found.truth.getpixel((5 * 16, 5 * 20)) != (0, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "lost"), [("draw", "samples/0.jpg"), ("outcome", "outcomes.npz")])
def test_a_failure_beside_the_score_costs_no_record(method, lost, shapes, encoder_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Classification, method, lambda *arguments: 1 / 0)
    assert ge2ae(*flags("classification/knn_quick.py", shapes["classes"], encoder_file, tmp_path)) == 0
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1
    assert "top1" in record(tmp_path)["metrics"]
    assert not (tmp_path / lost).exists()
