"""What the tests of several probes share."""

import json
from collections import Counter

import numpy as np
import onnxruntime
from PIL import Image
from safetensors.torch import load_file

from ge2ae.config.loading import load_config
from ge2ae.runs.planning import plan_run
from tests.helpers.scenes import scene
from tests.helpers.support import ge2ae, noise, save_image

SHORT = {"model.head.min_steps": 10, "model.head.epochs": 1, "model.head.rates": (0.003, 0.03)}


def fitted(folder):
    return {name: tensor for name, tensor in load_file(folder / "model.safetensors").items() if "fitted." in name}


def plain_calibration_error(confidences, is_right):
    total = 0
    for step in range(15):
        inside = (confidences > step / 15) & (confidences <= (step + 1) / 15)
        if inside.any():
            total += inside.mean() * abs(is_right[inside].mean() - confidences[inside].mean())
    return 100 * total


def write_unbalanced(root, good=160, bad=40, start=0):
    for number in range(start, start + good + bad):
        is_bad = number - start >= good
        save_image(root / ("bad" if is_bad else "good") / f"{number}.png", scene(number, is_bad, tint=12))
    return root


def planned(encoder, root, config="classification/knn_quick.py", **options):
    return plan_run(load_config(config, {"encoder": encoder, "data_root": str(root), **options}))


def cached_images(folder):
    """Count the rows of each entry of a feature cache, the fewest first. The verdicts on precision are left out."""
    counts = Counter()
    for part in folder.glob("*/[0-9]*.safetensors"):
        rows, width = load_file(part)["vectors"].shape
        counts[part.parent] += rows * (width > 1)
    return sorted(filter(None, counts.values()))


def write_tinted(root, header, cells_of, counts):
    """Write images of random tints, and for each split a table whose cells `cells_of` makes from a tint (3,).

    Return the paths in the tables' order.
    """
    generator, paths = np.random.default_rng(0), []
    for split, count in counts.items():
        lines = [f"image,{header}"]
        for _ in range(count):
            tint = generator.uniform(-1, 1, 3)
            pixels = noise(len(paths), 8).repeat(4, 0).repeat(4, 1) // 2 + 64 + 40 * tint
            paths.append(root / "images" / f"{len(paths):03}.png")
            save_image(paths[-1], pixels.astype(np.uint8))
            lines.append(f"{paths[-1].name},{cells_of(tint + generator.normal(0, 0.3, 3), split)}")
        (root / f"{split}.csv").write_text("\n".join(lines))
    return paths


def exported(folder, paths):
    """Export a run on images of 32 pixels with its head, and return the graph's outputs by name."""
    assert ge2ae("export", folder, "--format", "onnx", "--keep-head", "--out", folder / "model.onnx") == 0
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    images = (np.stack([Image.open(path) for path in paths]) / 255 - facts["mean"]) / facts["std"]
    outputs = session.run(None, {"images": images.transpose(0, 3, 1, 2).astype(np.float32)})
    return {output.name: values for output, values in zip(session.get_outputs(), outputs, strict=True)}
