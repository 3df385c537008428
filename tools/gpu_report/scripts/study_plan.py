"""Write the suite of the report's study, and the small copies of the user's images that it pre-trains on.

The study repeats `mae` and `ge2ae` of the suite `study-losses` for ten times as many steps.
"""

import argparse
import io
import json
import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ge2ae.data import synthetic
from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset
from ge2ae.data.reduction import working_image
from ge2ae.data.types import Sample
from ge2ae.utils.errors import DataError, UnreadableImage
from ge2ae.utils.exits import exit_status
from ge2ae.utils.storage import fingerprint, write_bytes, write_json, write_text
from ge2ae.utils.threads import ThreadPool


class Size(NamedTuple):
    max_images: int
    steps: int
    seeds: int


#: `study-losses` takes 1,410 steps, which are 15 epochs of 12,000 images.
FULL = Size(max_images=12_000, steps=14_100, seeds=3)
SMALL = Size(max_images=256, steps=4, seeds=2)
BATCH_SIZE = 128
#: The smallest random crop of a square of this side still has more than the encoder's 32 pixels.
SHORT_SIDE = 48
#: The only setting in which the two differ.
MODELS = {"mae": '{ terms = ["pix-re"], norm_pix = false }', "ge2ae": "{ norm_pix = false }"}
SUITE = """\
baseline = "mae"
data = {{ images = {images}, labelled = {labelled} }}
tasks = [{{ kind = "knn", data = "labelled" }}, {{ kind = "linear", config = "pinned/linear.py", data = "labelled" }}]
"""
PRETRAINING = """
[[pretrain]]
name = "{name}"
data = "images"
config = "pretrain/ge2ae_vit-micro_15e_cifar10.py"
options.model = {model}
options.train_cfg.max_epochs = {epochs}
options.watch.every = 0
seeds = {seeds}
"""


def write_small_copies(dataset: Dataset, folder: Path, max_images: int) -> int:
    """Copy a seeded sample of the training images at a small size, and return how many could be read.

    Each is seen 150 times or more, and decoding a photograph that often would take days.
    """
    samples = dataset.train.samples
    chosen = sorted(np.random.default_rng(0).permutation(len(samples))[:max_images].tolist())
    paths = [folder / f"{index}.png" for index in chosen]

    def write(path: Path, sample: Sample) -> None:
        if path.is_file():
            return
        with suppress(UnreadableImage):
            image = working_image(sample, least_side=2 * SHORT_SIDE)
            scale = min(SHORT_SIDE / min(image.size), 1)
            sides = (round(image.width * scale), round(image.height * scale))
            content = io.BytesIO()
            image.resize(sides, Image.Resampling.BICUBIC).save(content, "PNG")
            write_bytes(path, content.getvalue())

    with ThreadPool() as pool:
        list(pool.map(write, paths, dataset.decodable(samples[index] for index in chosen)))
    for partial in folder.glob(".*.partial"):
        partial.unlink()
    return sum(path.is_file() for path in paths)


def plan_study(data: Path, studies: Path, size: Size) -> dict[str, object]:
    """Prepare a study, and return its paths and its length. Other images get another folder, and so another board."""
    dataset = read_dataset("classes", data)
    key = fingerprint([dataset.fingerprint, dataset.image_stats["digest"].tolist(), size])
    home = studies / key[:8]
    images = home / "images"
    count = write_small_copies(dataset, images, size.max_images)
    if count < BATCH_SIZE:
        raise DataError(f"{data} has {count} readable training images. The study needs {BATCH_SIZE} or more.")

    steps_per_epoch = math.ceil(count / BATCH_SIZE)
    epochs = math.ceil(size.steps / steps_per_epoch)
    suite = SUITE.format(images=_quoted(images), labelled=_quoted(data))
    for name, model in MODELS.items():
        suite += PRETRAINING.format(name=name, model=model, epochs=epochs, seeds=size.seeds)
    write_text(home / "suite.toml", suite)
    return {
        "suite": str(home / "suite.toml"),
        "board": str(home / "board"),
        "images": count,
        "synthetic": synthetic.is_synthetic(data),
        "seeds": size.seeds,
        "runs": len(MODELS) * size.seeds,
        "steps": epochs * steps_per_epoch,
        "steps_per_epoch": steps_per_epoch,
    }


def _quoted(path: Path) -> str:
    """Return a path as a string of TOML, which has JSON's escapes."""
    return json.dumps(str(path), ensure_ascii=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the labelled images")
    parser.add_argument("studies", type=Path, help="the folder in which the study gets its own")
    parser.add_argument("out", type=Path, help="the JSON file to write")
    parser.add_argument("--small", action="store_true", help="take a few steps on a few images")
    args = parser.parse_args()
    write_json(args.out, plan_study(args.data, args.studies, SMALL if args.small else FULL))


if __name__ == "__main__":
    sys.exit(exit_status(main))
