"""Check on real images that each task learns, and that two processes score as one does."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from ge2ae.data.factory import read_dataset
from ge2ae.data.labels.mask_survey import survey_masks
from ge2ae.data.labels.masks import IGNORED
from tests.helpers.processes import wait_until
from tests.helpers.support import record, tool
from tools.benchmarks.experiment import Experiment, run_experiments, run_ge2ae

#: Each config's data pack, and the options that shorten it.
TRANSFERS = {
    "classification/finetune_quick.py": ("flowers102", ["train_cfg.max_epochs=3"]),
    "detection/mask-rcnn_quick.py": (
        "coco",
        [
            "image_size=96",
            "train_cfg.max_epochs=1",
            "model.test_cfg.rcnn.score_thr=0.01",
            "model.test_cfg.rcnn.max_per_img=20",
        ],
    ),
    "segmentation/upernet_quick.py": ("ade20k", ["image_size=64", "train_cfg.max_iters=40"]),
}


def leaderboard_rows(folder: Path) -> list[dict]:
    return json.loads((folder / "leaderboard.json").read_text())["rows"]


def expect_the_same_test_scores(experiment: Experiment, run: Path) -> None:
    """Score a finished run again, in one process and in two."""
    trained = record(run)["metrics"]
    print("After training:", trained)
    for processes in (1, 2):
        tool("dist_test.sh", run / "config.py", run, processes)
        tested = record(run / "test")["metrics"]
        print(f"Tested by {processes}:", tested)
        difference = max(abs(tested[metric] - score) for metric, score in trained.items())
        experiment.expect(difference <= 0.05, f"{processes} processes give {record(run)['task']} its score")


def transfer(experiment: Experiment) -> None:
    """Pre-train on CIFAR-10 in two processes, probe the encoder, and train three tasks on it."""
    cifar = experiment.pack("cifar10")
    pretrained = experiment.folder()
    config = "pretrain/ge2ae_vit-micro_15e_cifar10.py"
    tool("dist_train.sh", config, 2, f"--data-root={cifar}", f"--work-dir={pretrained}")
    encoder = pretrained / "encoder.safetensors"

    out = experiment.folder()
    encoders = [f"--encoder=ge2ae={encoder}", f"--encoder=untrained=random:{encoder}"]
    run_ge2ae("benchmark", *encoders, f"--task=linear:{cifar}", f"--task=knn:{cifar}", f"--out={out}")
    top1 = {(row["encoder"], row["task"]): row["mean"] for row in leaderboard_rows(out) if row["metric"] == "top1"}
    experiment.expect(top1["ge2ae", "linear"] >= top1["untrained", "linear"] + 5, "pre-training adds 5 points")

    for config, (pack, options) in TRANSFERS.items():
        run = experiment.folder()
        inputs = [f"--encoder={encoder}", f"--data-root={experiment.pack(pack)}", f"--work-dir={run}"]
        tool("dist_train.sh", config, 2, *inputs, "--cfg-options", *options)
        expect_the_same_test_scores(experiment, run)


def overfitting(experiment: Experiment) -> None:
    """Mask R-CNN learns eight COCO images by heart."""
    coco = json.loads((experiment.pack("coco") / "annotations/instances_train2017.json").read_text())
    first_eight = sorted({annotation["image_id"] for annotation in coco["annotations"]})[:8]
    coco["images"] = [image for image in coco["images"] if image["id"] in first_eight]
    coco["annotations"] = [annotation for annotation in coco["annotations"] if annotation["image_id"] in first_eight]
    data = experiment.folder()
    (data / "instances_train.json").write_text(json.dumps(coco))
    (data / "train").symlink_to(experiment.pack("coco") / "train2017")

    run = experiment.folder()
    inputs = ["--encoder=random:micro", f"--data-root={data}", "--data-option=eval_split=train", f"--work-dir={run}"]
    options = [
        "train_dataloader.dataset.pipeline.2.ratio_range=(1,1)",
        "train_dataloader.dataset.pipeline.5.prob=0.0",
        "effective_batch_size=1",
        "optim_wrapper.optimizer.lr=2e-3",
        "optim_wrapper.paramwise_cfg.layer_decay=1.0",
        "train_cfg.max_epochs=100",
        "train_cfg.val_interval=100",
        "default_hooks.checkpoint.interval=100",
    ]
    run_ge2ae("train", "detection/mask-rcnn_quick.py", *inputs, "--cfg-options", *options)
    scores = record(run)["metrics"]
    experiment.expect(min(scores["box_ap50"], scores["mask_ap50"]) >= 50, "box and mask AP50 reach 50")
    expect_the_same_test_scores(experiment, run)


def segmentation(experiment: Experiment) -> None:
    """UperNet and Semantic FPN on CamVid, against always giving the commonest class."""
    root = experiment.pack("camvid")
    camvid = read_dataset("masks", root, {"ignore_index": 11})
    assert camvid.eval is not None and camvid.mask_classes is not None
    counts = survey_masks(camvid.eval.samples).pixels
    pixels = [count for value, count in counts.items() if camvid.mask_classes[value] != IGNORED]
    floor = 100 * max(pixels) / sum(pixels) / len(pixels)
    print(f"The commonest class alone scores an mIoU of {floor:.2f}.")
    for task, arch in (("upernet", "micro"), ("semantic-fpn", "gfnet-h-ti")):
        run = experiment.folder()
        inputs = [f"--encoder=random:{arch}", f"--data-root={root}", "--data-option=ignore_index=11"]
        options = ["image_size=128", "train_cfg.max_iters=200", "optim_wrapper.optimizer.lr=2e-3"]
        run_ge2ae("train", f"segmentation/{task}_quick.py", *inputs, f"--work-dir={run}", "--cfg-options", *options)
        experiment.expect(record(run)["metrics"]["miou"] > 5 * floor, f"{task} scores five times the floor")


def gfnet(experiment: Experiment) -> None:
    """A small GFNet learns CIFAR-10 from scratch."""
    run = experiment.folder()
    inputs = ["--encoder=random:gfnet-micro", f"--data-root={experiment.pack('cifar10')}", f"--work-dir={run}"]
    options = [
        "train_cfg.max_epochs=3",
        "optim_wrapper.optimizer.lr=8e-3",
        "optim_wrapper.paramwise_cfg.layer_decay=1.0",
    ]
    run_ge2ae("train", "classification/finetune_quick.py", *inputs, "--cfg-options", *options)
    experiment.expect(record(run)["metrics"]["top1"] > 30, "top-1 is above 30")


def killed_benchmark(experiment: Experiment) -> None:
    """A benchmark that is killed ends with the whole table, and repeats no run."""
    out = experiment.folder()
    packs = {"finetune": "flowers102", "mask-rcnn": "coco", "upernet": "camvid"}
    command = [sys.executable, "-m", "ge2ae", "benchmark", "--seeds=2", "--preset=smoke", "--jobs=2", f"--out={out}"]
    command += [f"--encoder=random:{arch}" for arch in ("micro", "tiny", "gfnet-micro")]
    command += [f"--task={kind}:{experiment.pack(name)}" for kind, name in packs.items()]
    command += ["--data-option=CamVid.ignore_index=11", "--cfg-options=image_size=64"]

    def finished() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/result.json")}

    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as killed:
        for count in range(1, 8):
            wait_until(lambda count=count: len(finished()) >= count, 0.5)
        os.killpg(killed.pid, signal.SIGKILL)
    before = finished()
    subprocess.run(command, check=True, capture_output=True)
    after = finished()
    subprocess.run(command, check=True, capture_output=True)
    print(f"Killed after {len(before)} of {len(after)} runs.")
    rows = leaderboard_rows(out)
    experiment.expect(before.items() < after.items() == finished().items(), "no finished run is repeated")
    experiment.expect(len({(row["encoder"], row["task"]) for row in rows}) == 9, "each encoder has each task")
    experiment.expect({row["seeds"] for row in rows} == {2}, "each score has both seeds")


if __name__ == "__main__":
    run_experiments(__doc__, transfer, overfitting, segmentation, gfnet, killed_benchmark)
