"""Take a few optimiser steps of one of the paper's recipes, with its loader and its accumulation, on synthetic images.

The rate and the GPU's memory come from mmengine's own log.
"""

import argparse
import json
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ge2ae.cli import main as ge2ae
from ge2ae.config.loading import load_config
from ge2ae.encoders.factory import open_encoder
from ge2ae.utils.storage import write_json
from tools.gpu_report.scripts import stand_ins


class Recipe(NamedTuple):
    config: str
    write_data: Callable[[Path, int], None]
    #: The optimiser steps. The first is not timed, and from the second on the optimiser's state is in memory.
    steps: int


RECIPES = {
    "pretrain": Recipe("pretrain/ge2ae_vit-base_800e_in1k.py", stand_ins.like_imagenet, 3),
    "finetune": Recipe("classification/finetune_vit-base_100e_in1k.py", stand_ins.like_imagenet, 4),
    "mask-rcnn": Recipe("detection/mask-rcnn_vit-base_lsj-100e_coco.py", stand_ins.like_coco, 3),
    "upernet": Recipe("segmentation/upernet_vit-base_160k_ade20k.py", stand_ins.like_ade20k, 6),
}
SMALL = {"image_size": 64, "effective_batch_size": 4, "train_dataloader.batch_size": 2}
SMALL_HEADS = {
    "pretrain": {"model.pixel_decoder.depth": 1, "model.frequency_decoder.depth": 1},
    "mask-rcnn": {"model.train_cfg.rcnn.sampler.num": 16},
    "upernet": {"model.decode_head.channels": 32},
}


def measure(name: str, is_small: bool, scratch: Path) -> dict[str, Any]:
    """Train briefly, and return the figures. A run that fails ends the process with its own status."""
    recipe = RECIPES[name]
    arch = "micro" if is_small else "base"
    options: dict[str, object] = {**SMALL, **SMALL_HEADS.get(name, {})} if is_small else {}
    config = load_config(recipe.config, options)
    batch_size = config.train_dataloader.batch_size
    batches_per_step = config.effective_batch_size // batch_size
    options |= {"train_cfg.max_iters": recipe.steps} if "max_iters" in config.train_cfg else {"train_cfg.max_epochs": 1}
    options |= {
        "default_hooks.logger.interval": batches_per_step,
        "log_processor.window_size": batches_per_step,
        "default_hooks.checkpoint": None,
    }
    if name == "pretrain":
        options["watch.every"] = 0
    recipe.write_data(scratch / "data", recipe.steps * config.effective_batch_size)

    run = scratch / "run"
    inputs = [f"--encoder=random:{arch}", f"--data-root={scratch / 'data'}", f"--work-dir={run}", "--no-validate"]
    overrides = [f"{key}={value}" for key, value in options.items()]
    if status := ge2ae(["train", recipe.config, *inputs, "--cfg-options", *overrides]):
        sys.exit(status)
    record = json.loads((run / "result.json").read_text())
    _check_weights(f"random:{arch}", run, record["hardware"]["precision"])

    (scalars,) = run.glob("*/vis_data/scalars.json")
    lines = [line for line in map(json.loads, scalars.read_text().splitlines()) if "data_time" in line]
    return {
        "config": recipe.config,
        "arch": arch,
        "hardware": record["hardware"],
        "image_size": record["image_size"],
        "batch_size": batch_size,
        "effective_batch_size": config.effective_batch_size,
        "steps": record["trained_steps"],
        "images_per_second": batch_size / statistics.median(line["time"] for line in lines[1:]),
        "peak_gb": _peak_bytes(lines) / 1e9,
    }


def _check_weights(start: str, run: Path, precision: str) -> None:
    """Fail unless the last block's weights have moved. In fp16, the first steps may all overflow and be skipped."""
    before = open_encoder(start).tensors
    after = open_encoder(run).tensors
    last = [name for name in before if name.endswith("mlp.fc2.weight")][-1]
    if not all(tensor.isfinite().all() for tensor in after.values()):
        raise RuntimeError("The trained weights are not finite.")
    if torch.equal(before[last], after[last]) and precision != "fp16":
        raise RuntimeError("The steps did not change the encoder's weights.")


def _peak_bytes(lines: list[dict[str, float]]) -> float:
    """Return the most memory of a GPU's tensors, which each line has in MiB since the last, or else of the process."""
    if torch.cuda.is_available():
        return max(line["memory"] for line in lines) * 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 2**10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("out", type=Path, help="the JSON file to write")
    parser.add_argument("--small", action="store_true", help="use a ViT-micro on small images and batches")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_json(args.out, measure(args.recipe, args.small, Path(scratch)))


if __name__ == "__main__":
    main()
