"""Measure loading from Parquet and tar shards against loading from folders, and training on sorted shards."""

import json
import time
from pathlib import Path
from statistics import median

import ge2ae.plugin  # noqa: F401

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from mmengine.dataset import default_collate
from torch.utils.data import DataLoader

from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.engine.sampler import Ge2AEWholeBatchSampler
from tests.helpers.sharding import each_split, write_tar
from tests.helpers.support import noise, record, save_image
from tools.benchmarks.baselines.input_pipeline import SIZE, write_images
from tools.benchmarks.experiment import Experiment, run_experiments, run_ge2ae, run_python

FORMATS = {"Parquet": "parquet", "Tars": "tar"}
#: On a shared machine, single turns differ by a fifth.
TURNS = 11
SHORT_RUN = ["train_cfg.max_epochs=3", "image_size=32", "train_dataloader.num_workers=0"]
#: The memory of a rank's main process: once the shards are listed, and at its highest over an epoch.
EPOCH = """
import json, re, sys
from contextlib import suppress
from pathlib import Path
import ge2ae.plugin, pyarrow.parquet
from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.data.factory import read_dataset
from ge2ae.engine.sampler import Ge2AEWholeBatchSampler

def private_mb():
    shared = 0
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            shared += path.stat().st_blocks * 512 * ("memfd:" in str(path.readlink()))
    return int(re.search(r"RssAnon:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1e3 + shared / 1e6

before, listed = private_mb(), read_dataset("none", sys.argv[1])
dataset = Ge2AEDataset("none", sys.argv[1], "train", [], read=lambda *_: listed)
indexed = private_mb()
sampler = Ge2AEWholeBatchSampler(dataset, 256, 0, full_shuffle=False)
peak = max(private_mb() for place, _ in enumerate(sampler) if place % 100 == 0)
print(json.dumps({"images": len(dataset), "index_mb": indexed - before, "epoch_mb": peak - indexed}))
"""


def write_shards(root: Path, suffix: str, images: list[bytes], count: int) -> Path:
    """Write one shard of `images`, and link it under `count` names."""
    first = root / f"train-0.{suffix}"
    if suffix == "tar":
        write_tar(first, {f"{number}.jpg": image for number, image in enumerate(images)})
    else:
        pq.write_table(pa.table({"image": images}), first, 100, use_dictionary=False)
    for number in range(1, count):
        (root / f"train-{number}.{suffix}").hardlink_to(first)
    return root


def epoch_rate(root: Path) -> float:
    """Return the images a second over one epoch, with its start."""
    dataset = Ge2AEDataset("none", str(root), "train", [{"type": "Ge2AELoadRandomCrop", "scale": 224}])
    sampler = Ge2AEWholeBatchSampler(dataset, 256, 0, full_shuffle=False)
    started = time.monotonic()
    loader: DataLoader[dict] = DataLoader(dataset, 64, sampler=sampler, num_workers=2, collate_fn=default_collate)
    count = sum(len(batch["inputs"]) for batch in loader)
    return count / (time.monotonic() - started)


def loading(experiment: Experiment) -> None:
    """The loader's rate on 6,144 JPEGs in each format."""
    photos = experiment.folder()
    write_images(photos, 128, SIZE)
    images = [path.read_bytes() for path in sorted(photos.iterdir())]
    roots = {"Folders": experiment.folder()}
    for number in range(48):
        (roots["Folders"] / str(number)).symlink_to(photos)
    for name, suffix in FORMATS.items():
        roots[name] = write_shards(experiment.folder(), suffix, images * 4, 12)
    turns = [{name: epoch_rate(root) for name, root in roots.items()} for _ in range(TURNS)]
    rates = {name: median(turn[name] for turn in turns) for name in roots}
    row = "Images a second, of 500×375 pixels, by two workers"
    experiment.keep("shards", row, {name: f"{rate:.0f}" for name, rate in rates.items()})
    experiment.keep("shards", "Ratio to folders", {name: f"{rates[name] / rates['Folders']:.2f}" for name in FORMATS})


def memory(experiment: Experiment) -> None:
    """A rank's memory for 20,000 and 200,000 images in shards."""
    images = [save_image(experiment.scratch / "image.jpg", noise(seed, 128)).read_bytes() for seed in range(2000)]
    rows = {
        "index_mb": "Memory of the index, for 20,000 and 200,000 images of 10 KB",
        "epoch_mb": "Further memory at its highest over an epoch, for the same",
    }
    for name, suffix in FORMATS.items():
        figures = []
        for count in (10, 100):
            root = write_shards(experiment.folder(), suffix, images, count)
            run_python("-c", EPOCH, root)  # The first start reads the shards through.
            figures.append(json.loads(run_python("-c", EPOCH, root)))
        small, large = figures
        for key, row in rows.items():
            experiment.keep("shards", row, {name: f"{small[key]:.0f} and {large[key]:.0f} MB"})
        bytes_per_image = {key: 1e6 * (large[key] - small[key]) / (large["images"] - small["images"]) for key in rows}
        experiment.expect(bytes_per_image["index_mb"] < 1000, f"the index of {name} takes under 1 kB an image")
        experiment.expect(bytes_per_image["epoch_mb"] < 0.02 * len(images[0]), f"an epoch of {name} keeps no images")


def sorted_by_class(experiment: Experiment) -> None:
    """Fine-tune on CIFAR-10 from one shuffled Parquet file, and from six that are sorted by class."""
    tables = {
        split: pa.table({"image": [path.read_bytes() for path, _ in images], "label": [label for _, label in images]})
        for split, _, images in each_split(experiment.pack("cifar10"))
    }
    shuffled, in_order = experiment.folder(), experiment.folder()
    count = len(tables["train"])
    pq.write_table(tables["train"].take(np.random.default_rng(0).permutation(count)), shuffled / "train.parquet")
    for number, rows in enumerate(np.array_split(np.arange(count), 6)):
        pq.write_table(tables["train"].take(rows), in_order / f"train-{number}.parquet")
    for root in (shuffled, in_order):
        pq.write_table(tables["test"], root / "test.parquet")

    runs = {
        "One shuffled file": (shuffled, []),
        "Six sorted files": (in_order, []),
        "Six sorted files, with `full_shuffle=False`": (in_order, ["train_dataloader.sampler.full_shuffle=False"]),
    }
    top1 = []
    for row, (root, options) in runs.items():
        out = experiment.folder()
        inputs = ["--encoder=random:micro", f"--data-root={root}", f"--work-dir={out}"]
        run_ge2ae("train", "classification/finetune_quick.py", *inputs, "--cfg-options", *SHORT_RUN, *options)
        top1.append(record(out)["metrics"]["top1"])
        experiment.keep("shards-sorted", row, {"Top-1": f"{top1[-1]:.1f}"})
    experiment.expect(abs(top1[0] - top1[1]) < 3, "sorted shards train as well as a shuffled file")


if __name__ == "__main__":
    run_experiments(__doc__, loading, memory, sorted_by_class)
