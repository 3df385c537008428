"""Compare exported ONNX graphs, in an environment without ge2ae, with `load_model` on real images of mixed sizes."""

import io
import subprocess
import venv
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from itertools import chain, cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ge2ae
from ge2ae.data.factory import read_dataset
from ge2ae.data.splits import evenly_spaced
from tools.benchmarks.experiment import ROOT, Experiment, run_experiments, run_ge2ae

DINOV2 = "hf:facebook/dinov2-small"
RESNET = "timm:resnet18.a1_in1k"
FITTED = "val_cfg.fit_dataloader.dataset.limit"
SCORED = "val_dataloader.dataset.limit"
#: The width and height of the first images. Each later one is scaled by the next pair of `FACTORS`.
EXTREMES = [(4000, 3000), (3000, 4000), (27, 20), (20, 33), (900, 150), (120, 700)]
FACTORS = [(1, 1), (0.6, 0.6), (2.3, 2.3), (1.4, 0.9), (0.8, 1.3), (3.7, 3.1)]

Sample = dict[str, Any]


class Case(NamedTuple):
    """A short run, and how many of its scored images are compared."""

    config: str
    encoder: str
    pack: str
    options: Sequence[str]
    images: int


CLASSIFIERS = {
    "`linear`, DINOv2-S, PACS": Case(
        "classification/linear_quick.py", DINOV2, "pacs", [f"{FITTED}=140", f"{SCORED}=70"], 200
    ),
}
SEGMENTERS = {
    "`linear-seg`, DINOv2-S, CamVid": Case(
        "segmentation/linear-seg_quick.py", DINOV2, "camvid", [f"{FITTED}=40", f"{SCORED}=20"], 50
    ),
    "`upernet`, ResNet-18, CamVid": Case(
        "segmentation/upernet_quick.py",
        RESNET,
        "camvid",
        ["image_size=96", "train_cfg.max_iters=120", f"{SCORED}=20"],
        50,
    ),
}
DETECTORS = {
    "`frozen-det`, ResNet-18, BCCD": Case(
        "detection/frozen-det_quick.py", RESNET, "bccd", ["image_size=256", f"{FITTED}=100"], 87
    ),
    "`faster-rcnn`, ResNet-18, BCCD": Case(
        "detection/faster-rcnn_quick.py", RESNET, "bccd", ["image_size=192", "train_cfg.max_epochs=2"], 87
    ),
    "`mask-rcnn`, ResNet-18, Penn-Fudan": Case(
        "detection/mask-rcnn_quick.py", RESNET, "pennfudan", ["image_size=160", "train_cfg.max_epochs=5"], 35
    ),
}


def train(experiment: Experiment, case: Case) -> Path:
    run = experiment.folder()
    void = ["--data-option=ignore_index=11"] if case.pack == "camvid" else []
    inputs = ["--encoder", case.encoder, "--data-root", experiment.pack(case.pack), *void]
    run_ge2ae("train", case.config, *inputs, "--work-dir", run, "--cfg-options", *case.options)
    return run


def bare_python(experiment: Experiment) -> Path:
    """Return the Python of an environment that has only ONNX Runtime, NumPy and Pillow."""
    python = experiment.scratch / "bare/bin/python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "onnxruntime", "numpy", "pillow"], check=True)
    return python


def answers(experiment: Experiment, case: Case, samples: list[Sample]) -> Iterator[tuple[Sample, Any, Any]]:
    """Train and export a model. Yield each sample with its new `size`, the graph's outputs and the model's answer."""
    run = train(experiment, case)
    folder = experiment.folder()
    graph = ge2ae.export(run, folder / "model.onnx", keep_head=True, with_preprocessing=True)
    resized: list[Sample] = []
    for number, (sample, factors) in enumerate(zip(evenly_spaced(samples, case.images), cycle(FACTORS))):
        image = Image.open(sample["img_path"]).convert("RGB")
        size = (round(image.width * factors[0]), round(image.height * factors[1]))
        size = EXTREMES[number] if number < len(EXTREMES) else size
        image.resize(size).save(folder / f"{number}.jpg", quality=90)
        resized.append(sample | {"img_path": folder / f"{number}.jpg", "size": size})
    script = ROOT / "tools/benchmarks/baselines/onnx_alone.py"
    paths = [sample["img_path"] for sample in resized]
    subprocess.run([bare_python(experiment), "-I", script, graph, *paths], check=True)
    model = ge2ae.load_model(run)
    for sample, path in zip(resized, paths, strict=True):
        yield sample | {"classes": list(model.classes)}, np.load(f"{path}.npz"), model(path, threshold=0)[0]


def classifiers(experiment: Experiment) -> None:
    """The share of images with the same class, among photographs, paintings, cartoons and sketches."""
    for row, case in CLASSIFIERS.items():
        paths = sorted(path for path in experiment.pack(case.pack).glob("*/*/*.jpg") if path.parts[-3] != "train")
        is_same = [
            sample["classes"][outputs["scores"].argmax()] == own["labels"][0]["class"]
            for sample, outputs, own in answers(experiment, case, [{"img_path": path} for path in paths])
        ]
        result = f"{sum(is_same)} of {len(is_same)} labels agree"
        experiment.keep("exports", row, {"Images": str(len(is_same)), "The graph against `load_model`": result})
        experiment.expect(np.mean(is_same) >= 0.99, f"99% of the labels of {row} agree")


def segmenters(experiment: Experiment) -> None:
    """The share of pixels with the same class, in the image that has the lowest."""
    for row, case in SEGMENTERS.items():
        scored = read_dataset("masks", experiment.pack(case.pack), {"ignore_index": 11}).eval
        assert scored is not None
        found = answers(experiment, case, scored.samples)
        shares = [np.mean(outputs["segments"] == own["segments"]) for _, outputs, own in found]
        result = f"{min(shares):.3%} of the pixels agree in the worst image"
        experiment.keep("exports", row, {"Images": str(len(shares)), "The graph against `load_model`": result})
        experiment.expect(min(shares) >= 0.99, f"99% of the pixels of {row} agree")


def detectors(experiment: Experiment) -> None:
    """The AP of the graph and of the model, by pycocotools."""
    for row, case in DETECTORS.items():
        has_masks = "mask-rcnn" in case.config
        scored = read_dataset("instances" if has_masks else "boxes", experiment.pack(case.pack)).eval
        assert scored is not None
        samples, of_graph, of_model = [], [], []
        for sample, outputs, own in answers(experiment, case, scored.samples):
            samples.append(sample)
            masks = map(_encoded, outputs["masks"]) if has_masks else cycle([None])
            of_graph.append(list(zip(outputs["labels"], outputs["scores"], outputs["boxes"], masks, strict=False)))
            classes = sample["classes"]
            of_model.append([(classes.index(o["class"]), o["score"], o["box"], o.get("mask")) for o in own["objects"]])
        results = []
        for kind, name in [("bbox", "box"), ("segm", "mask")][: 1 + has_masks]:
            graph, model = (average_precision(samples, found, kind) for found in (of_graph, of_model))
            results.append(f"{name} AP {graph:.2f} against {model:.2f}")
            experiment.expect(abs(graph - model) <= 0.5, f"the {name} AP of {row} is within 0.5")
        cells = {"Images": str(len(samples)), "The graph against `load_model`": ", ".join(results)}
        experiment.keep("exports", row, cells)


def average_precision(samples: Sequence[Sample], found: Sequence[Sequence[tuple[Any, ...]]], kind: str) -> float:
    """Score each image's detections, which are a label, a score, a box and a mask each."""
    objects = chain.from_iterable(_true_objects(sample, number) for number, sample in enumerate(samples))
    images = [
        {"id": number, "width": each["size"][0], "height": each["size"][1]} for number, each in enumerate(samples)
    ]
    truth = COCO()
    truth.dataset = {
        "images": images,
        "annotations": [each | {"id": number} for number, each in enumerate(objects, 1)],
        "categories": [{"id": label} for label in range(len(samples[0]["classes"]))],
    }
    detections = [
        {"image_id": number, "category_id": int(label), "score": float(score)}
        | ({"bbox": _with_sides(box)} if kind == "bbox" else {"segmentation": mask})
        for number, own in enumerate(found)
        for label, score, box, mask in own
    ]
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(detections), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[0]


def _true_objects(sample: Sample, number: int) -> Iterator[dict[str, Any]]:
    factors = np.tile(np.divide(sample["size"], (sample["width"], sample["height"])), 2)
    for each in sample["instances"]:
        box = _with_sides(each["bbox"] * factors)
        entry = {"image_id": number, "category_id": each["bbox_label"], "bbox": box, "area": box[2] * box[3]}
        if "mask" in each:
            mask = Image.fromarray(rle.decode(each["mask"])).resize(sample["size"], Image.Resampling.NEAREST)
            entry["segmentation"] = _encoded(np.asarray(mask))
        yield entry | {"iscrowd": each["ignore_flag"]}


def _with_sides(corners: Sequence[float]) -> list[float]:
    left, top, right, bottom = map(float, corners)
    return [left, top, right - left, bottom - top]


def _encoded(mask: np.ndarray) -> dict[str, Any]:
    return rle.encode(np.asfortranarray(mask, np.uint8))


if __name__ == "__main__":
    run_experiments(__doc__, classifiers, segmenters, detectors)
