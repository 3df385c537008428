"""Measure how far a working copy moves the features of a folder's large JPEGs, beside libjpeg's own reduction."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import ge2ae
from ge2ae.data.images import is_large, read_image, upright_size
from ge2ae.data.reduction import COPY_SIDE, working_image
from tools.benchmarks.experiment import ROOT, Experiment
from tools.benchmarks.photographs import ENCODERS

SIDE = 224


def _smallest_draft(path: Path) -> Image.Image:
    fitting = min(upright_size(path)) // SIDE
    return read_image(path, reduction=max(each for each in (1, 2, 4, 8) if each <= fitting))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = sorted(path for path in folder.rglob("*.jpg") if not path.is_symlink())
    paths = [path for path in files if is_large(upright_size(path), COPY_SIDE)]
    print(f"{len(paths)} images")
    variants = {
        "A working copy": [working_image({"img_path": str(path)}) for path in paths],
        "The smallest JPEG decoding that has 224 px": list(map(_smallest_draft, paths)),
    }
    experiment = Experiment(folder, folder, ROOT / "results/checks")
    for name, source in ENCODERS.items():
        full = ge2ae.embed(source, paths)
        for row, images in variants.items():
            share = np.linalg.norm(ge2ae.embed(source, images) - full) / np.linalg.norm(full - full.mean(0))
            experiment.keep("working-copies", row, {name: f"{share:.1%}"})


if __name__ == "__main__":
    main()
