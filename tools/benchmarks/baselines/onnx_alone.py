"""Run a graph on images as a user's service would: with ONNX Runtime, NumPy and Pillow, and nothing else.

Usage: onnx_alone.py MODEL IMAGE... It writes each image's outputs to `IMAGE.npz`.
"""

import importlib.util
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def main(model: str, *paths: str) -> None:
    assert importlib.util.find_spec("torch") is None, "This environment is not bare."
    session = onnxruntime.InferenceSession(model)
    names = [output.name for output in session.get_outputs()]
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        outputs = session.run(None, {"image": np.asarray(image)})
        np.savez_compressed(f"{path}.npz", **dict(zip(names, outputs, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
