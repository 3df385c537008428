"""Synthetic folders that cost a recipe about what its real dataset does: in decoding, in classes and in objects."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ge2ae.data.synthetic import MARKER, Shape
from tools.benchmarks.baselines.input_pipeline import write_grainy_jpeg

#: Further training images are copies of these, which take as long to decode and no time to draw.
DISTINCT_IMAGES = 64
VALIDATION_IMAGES = 4
IMAGENET_SIZE = (500, 375)
IMAGENET_FOLDERS = 4
COCO_SIZE = (640, 480)
COCO_CLASSES = 80
COCO_OBJECTS = 7
ADE20K_SIZE = (683, 512)
ADE20K_CLASSES = 150


def like_imagenet(root: Path, count: int) -> None:
    """Write class folders with `count` training images. A classifier's last layer costs next to nothing."""
    paths = [root / split / f"class{index % IMAGENET_FOLDERS}" / f"{index}.jpg" for split, index in _places(count)]
    _write_images(root, paths, IMAGENET_SIZE)


def like_coco(root: Path, count: int) -> None:
    """Write `count` training images, with polygons in COCO's format."""
    places = _places(count)
    _write_images(root, [root / split / f"{index}.jpg" for split, index in places], COCO_SIZE)
    generator = np.random.default_rng(0)
    categories = [{"id": label + 1, "name": f"class{label}"} for label in range(COCO_CLASSES)]
    width, height = COCO_SIZE
    for split in ("train", "val"):
        indices = [index for own, index in places if own == split]
        images = [{"id": index, "file_name": f"{index}.jpg", "width": width, "height": height} for index in indices]
        annotations = []
        for number, index in enumerate(np.repeat(indices, COCO_OBJECTS).tolist()):
            shape = _diamond(number % COCO_CLASSES, generator)
            ids = {"id": number + 1, "image_id": index, "category_id": shape.label + 1, "iscrowd": 0}
            annotations.append({**ids, "bbox": shape.box, "area": shape.area, "segmentation": [shape.outline]})
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / split / "instances.json").write_text(json.dumps(content))


def like_ade20k(root: Path, count: int) -> None:
    """Write `count` training images, each with a mask that has a tile of every class."""
    places = _places(count)
    _write_images(root, [root / "images" / split / f"{index}.jpg" for split, index in places], ADE20K_SIZE)
    for split, index in places:
        tiles = np.random.default_rng(index).permutation(ADE20K_CLASSES).astype(np.uint8).reshape(10, -1)
        path = root / "masks" / split / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(tiles).resize(ADE20K_SIZE, Image.Resampling.NEAREST).save(path)


def _places(count: int) -> list[tuple[str, int]]:
    """Return each image's split and number. The validation images come first."""
    return [("val" if index < VALIDATION_IMAGES else "train", index) for index in range(VALIDATION_IMAGES + count)]


def _write_images(root: Path, paths: Sequence[Path], size: tuple[int, int]) -> None:
    generator = np.random.default_rng(0)
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < VALIDATION_IMAGES + DISTINCT_IMAGES:
            write_grainy_jpeg(path, size, generator)
        else:
            shutil.copyfile(paths[VALIDATION_IMAGES + index % DISTINCT_IMAGES], path)
    (root / MARKER).write_text("Generated for timing. Scores on it mean nothing.\n")


def _diamond(label: int, generator: np.random.Generator) -> Shape:
    radius = int(generator.integers(10, 120))
    x, y = (int(generator.integers(radius, side - radius)) for side in COCO_SIZE)
    return Shape(label, [x - radius, y, x, y - radius, x + radius, y, x, y + radius])
