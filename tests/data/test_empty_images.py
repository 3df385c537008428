"""Background images train the quick detectors, and the published recipes leave them out."""

import json
import math
from pathlib import Path

import pytest

from ge2ae.config.loading import load_config
from ge2ae.data.factory import read_dataset
from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.load import collect_runs
from ge2ae.runs import run
from ge2ae.runs.folder import RunFolder
from ge2ae.runs.planning import plan_run
from ge2ae.runs.resume import plan_of_folder
from ge2ae.runs.seen_images import training_images
from tests.helpers.advice import Advice
from tests.helpers.layouts import coco, voc, voc_xml, write, write_coco, yolo
from tests.helpers.scenes import write_clips
from tests.helpers.support import save_distinct

NEGATIVES = [f"bg{number}" for number in range(4)]
LEFT_OUT = Advice("training images without objects are left out")
KEPT = Advice("images without objects train as background")


def coco_with_negatives(root, names=NEGATIVES):
    content = json.loads((coco(root) / "train/coco.json").read_text())
    for number, name in enumerate(names, 100):
        save_distinct(root, f"train/{name}.png")
        content["images"].append({"id": number, "file_name": f"{name}.png", "width": 16, "height": 16})
    return write(root / "train/coco.json", json.dumps(content)).parents[1]


def yolo_with_negatives(root):
    write(yolo(root) / "labels/train/bg0.txt", "")
    return save_distinct(root, *(f"images/train/{name}.png" for name in NEGATIVES))


def voc_with_negatives(root):
    listed = voc(root) / "ImageSets/Main/train.txt"
    for name in NEGATIVES:
        write(save_distinct(root, f"JPEGImages/{name}.jpg") / f"Annotations/{name}.xml", voc_xml([]))
    write(listed, listed.read_text() + "\n".join(NEGATIVES))
    return root


def planned(recipe, root, **changes):
    inputs = {"encoder": "random:micro", "data_root": str(root), "precision": "fp32"}
    return plan_run(load_config(f"detection/{recipe}.py", inputs | changes))


def stems(split):
    return {Path(sample["img_path"]).stem for sample in split.samples}


@pytest.mark.parametrize("layout", [coco_with_negatives, yolo_with_negatives, voc_with_negatives])
def test_quick_trains_on_background_images_and_paper_does_not(layout, tmp_path, check):
    quick, paper = (planned(f"faster-rcnn_{name}", layout(tmp_path / name)) for name in ("quick", "paper"))
    assert stems(quick.dataset.train) - stems(paper.dataset.train) == set(NEGATIVES)
    assert (quick.protocol_name, paper.protocol_name) == ("quick", "paper")
    assert KEPT.in_text(quick.notes) == LEFT_OUT.in_text(paper.notes) == {"keep_empty": "true|false"}
    assert read_dataset("boxes", paper.dataset.root, {"keep_empty": "true"}).fingerprint == quick.dataset.fingerprint
    without = planned("faster-rcnn_quick", quick.dataset.root, data_options={"keep_empty": False})
    assert without.dataset.fingerprint == paper.dataset.fingerprint
    assert "12 images (train)" in check(quick.dataset.root, "faster-rcnn")[1]


@pytest.mark.parametrize("has_val", [True, False])
@pytest.mark.parametrize("times", [True, 2])
def test_no_background_image_trains_whose_clip_is_held_out(has_val, times, tmp_path):
    clip_of = write_clips(tmp_path / "train", "clip{clip}/{frame}.png", range(15), 4)
    names = sorted(str(Path(path).relative_to(tmp_path / "train")) for path in clip_of)
    shape = {"bbox": [1, 1, 9, 9], "segmentation": [[1, 1, 10, 1, 10, 10]]}
    content = {
        "images": [{"id": n, "file_name": name, "width": 48, "height": 48} for n, name in enumerate(names)],
        "annotations": [{"image_id": n, "category_id": 1, **shape} for n in range(12, 60) if n % 4],
        "categories": [{"id": 1, "name": "oak"}, {"id": 2, "name": "elm"}],
    }
    write(tmp_path / "train/coco.json", json.dumps(content))
    if has_val:
        write_coco(save_distinct(tmp_path, "val/0.png") / "val/coco.json", ["0.png"])

    def clips(split):
        return {clip_of[sample["img_path"]] for sample in split.samples}

    options = {"hold_out": times, "group_by": "folder"}
    kept = read_dataset("boxes", tmp_path, options, keep_empty=True)
    filtered, unlabelled = (read_dataset(labels, tmp_path, options) for labels in ("boxes", "none"))
    first = read_dataset("boxes", tmp_path, options | {"hold_out": True})
    assert kept.eval.samples == filtered.eval.samples
    assert clips(kept.train) == set(range(15)) - clips(kept.eval) - clips(first.eval)
    assert len(kept.train.samples) == 4 * len(clips(kept.train)) == len(kept.train.groups.numbers)
    assert training_images(kept) == training_images(unlabelled)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["faster-rcnn", "mask-rcnn"])
def test_a_batch_of_background_images_trains_and_earlier_runs_stay_apart(task, tmp_path):
    root = coco_with_negatives(tmp_path / "data")
    changes = {
        "image_size": 32,
        "effective_batch_size": 1,  # So four of the batches hold no object.
        "model.train_cfg.rcnn.sampler.num": 4,
        "model.test_cfg.rpn.max_per_img": 4,
        "train_dataloader.num_workers": 0,
        "val_dataloader.num_workers": 0,
        "default_hooks.logger.interval": 1,
        "log_processor.window_size": 1,
    }
    # A recipe from before background images trained.
    earlier = run.train(planned(f"{task}_smoke", root, keep_empty=False, **changes), tmp_path / "earlier")
    plan = planned(f"{task}_smoke", root, **changes)
    later = run.train(plan, tmp_path / "later")
    assert (earlier.dataset.train_size, later.dataset.train_size) == (8, 12)
    (log,) = (tmp_path / "later").rglob("scalars.json")
    steps = [step for step in map(json.loads, log.read_text().splitlines()) if "loss" in step]
    on_background = [step for step in steps if step["loss_rpn_bbox"] == step["loss_bbox"] == 0]
    assert len(on_background) == 4
    assert all(0 < step["loss_rpn_cls"] < step["loss"] < math.inf for step in on_background)

    tables = build_board(*collect_runs([tmp_path / "earlier", tmp_path / "later"])).tables
    assert [(table.first.dataset.train_size, table.superseded) for table in tables] == [(12, False), (8, True)]
    assert plan_of_folder(plan, RunFolder(tmp_path / "earlier")).run_key == earlier.run_key != later.run_key
