"""Helpers for tests. Fixtures are in `conftest.py`."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ge2ae.cli import main
from ge2ae.models.architecture import ViTArchitecture
from ge2ae.models.vit import ViT

ROOT = Path(__file__).parents[2]
TINY_MULTI_SCALE = [
    "model.decode_head.channels=8",
    *(f"val_dataloader.dataset.pipeline.1.transforms.0.{index}.scale=({16 + 4 * index},99)" for index in range(6)),
]


def small_vit(image_size=32, **changes):
    sizes = {"width": 32, "depth": 4, "heads": 2, "patch_size": 8, **changes}
    return ViT(ViTArchitecture.named("micro", image_size, **sizes))


def scrambled(model):
    """With no parameter left at 0 or 1, where a mistake could hide."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model


def ge2ae(*arguments):
    """Run the command line in this process, which saves importing OpenMMLab again."""
    return main([str(argument) for argument in arguments])


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=ROOT)


def install_example_plugin(folder):
    """Into a folder of its own, which is returned, so that only a process with that on its path has it."""
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")
    done = python("-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", folder / "site", source)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(source)
    return folder / "site"


def tool(name, *arguments, status=0, gpus=2):
    done = subprocess.run(
        [ROOT / "tools" / name, *map(str, arguments)],
        env={**os.environ, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": visible_gpus(gpus)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def visible_gpus(needed):
    """Each rank needs a GPU. With fewer, they run on the CPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0,1") if torch.cuda.device_count() >= needed else ""


def record(folder):
    return json.loads((Path(folder) / "result.json").read_text())


def save_image(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.zeros((8, 8, 3), np.uint8) if pixels is None else np.asarray(pixels, np.uint8)).save(path)
    return path


def noise(seed, side=16):
    """Pixels that no other seed gives, so that no image is a duplicate of another."""
    return np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)


def save_distinct(root, *names):
    for name in names:
        save_image(root / name, noise(zlib.crc32(str(name).encode())))
    return root


def probed(kind, encoder, root, out, data_options=None, **cfg_options):
    """Run a quick recipe in this process, and return its leaderboard's rows by metric, with the run's `folder`."""
    from ge2ae.config.loading import load_config
    from ge2ae.leaderboard.board import read_board
    from ge2ae.leaderboard.render.data import score_rows
    from ge2ae.runs import run
    from ge2ae.runs.planning import plan_run
    from ge2ae.tasks import find_task

    inputs = {"encoder": str(encoder), "data_root": str(root), "data_options": data_options or {}, "precision": "fp32"}
    plan = plan_run(load_config(find_task(kind).preset("quick"), inputs | cfg_options))
    run.train(plan, folder := out / "runs" / plan.run_key, resume=True, features=out / "features")
    return {row["metric"]: row | {"folder": folder} for row in score_rows(read_board([folder]))}
