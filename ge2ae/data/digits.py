"""The demo's images: the handwritten digits that scikit-learn ships, which Alpaydin and Kaynak (1998) collected.

A digit's mask is where its ink is strong enough, and its box is the one around that.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle
from sklearn.datasets import load_digits

from ge2ae.data.labels.mask_names import CLASS_LIST

SPLITS = {"train": range(1200), "val": range(1200, 1797)}
#: How many digits of each split get boxes and masks too, since the dense tasks are slower.
DENSE_COUNTS = {"train": 1200, "val": 200}
CLASSES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
#: A digit has 8 pixels a side, with values up to 16, and is enlarged to this.
IMAGE_SIZE = 32
#: The least value, out of 255, that counts as ink.
MIN_INK = 64


def write(root: Path) -> dict[str, Path]:
    """Write the same images in three layouts, and return the folder for each kind of label."""
    folders = {labels: root / f"digit-{labels}" for labels in ("classes", "instances", "masks")}
    digits = load_digits()
    for split, rows in SPLITS.items():
        coco: dict[str, list[dict[str, Any]]] = {"images": [], "annotations": []}
        coco["categories"] = [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)]
        for number, row in enumerate(rows):
            pixels = _enlarged(digits.images[row])
            label = int(digits.target[row])
            name = f"{number:04}.png"
            _save(pixels, folders["classes"] / split / CLASSES[label] / name)
            if number < DENSE_COUNTS[split]:
                ink = (pixels >= MIN_INK).astype(np.uint8)
                _save(pixels, folders["instances"] / split / name)
                _save(pixels, folders["masks"] / "images" / split / name)
                _save(ink * (label + 1), folders["masks"] / "masks" / split / name)
                coco["images"].append({"id": number, "file_name": name, "width": IMAGE_SIZE, "height": IMAGE_SIZE})
                ids = {"id": number + 1, "image_id": number, "category_id": label + 1}
                coco["annotations"].append(ids | _geometry(ink))
        (folders["instances"] / split / "instances.json").write_text(json.dumps(coco))
    # Without names, the digit 3 would be called by its value in the masks, which is 4.
    lines = (f"{value},{name}\n" for value, name in enumerate(("background", *CLASSES)))
    (folders["masks"] / CLASS_LIST).write_text("".join(lines))
    return folders


def _enlarged(digit: np.ndarray) -> np.ndarray:
    grey = Image.fromarray((digit * 255 / 16).round().astype(np.uint8))
    return np.asarray(grey.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC))


def _geometry(ink: np.ndarray) -> dict[str, Any]:
    encoded = rle.encode(np.asfortranarray(ink))
    segmentation = {"size": encoded["size"], "counts": encoded["counts"].decode()}
    return {"bbox": rle.toBbox(encoded).tolist(), "area": int(ink.sum()), "segmentation": segmentation, "iscrowd": 0}


def _save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
