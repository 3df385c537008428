"""Finished runs, each alone in a new place."""

import shutil

import pytest
from matplotlib import cbook
from PIL import Image

from tests.helpers.support import ge2ae

SIDE = 64
RUNS = {
    "knn": ("classification/knn_quick.py", "classes"),
    "linear": ("classification/linear_quick.py", "classes"),
    "few-shot": ("classification/few-shot_quick.py", "classes"),
    "attentive": ("classification/attentive_smoke.py", "classes"),
    "linear-seg": ("segmentation/linear-seg_quick.py", "masks"),
    "finetune": ("classification/finetune_smoke.py", "classes"),
    "faster-rcnn": ("detection/faster-rcnn_smoke.py", "boxes"),
    "mask-rcnn": ("detection/mask-rcnn_smoke.py", "instances"),
    "frozen-det": ("detection/frozen-det_smoke.py", "boxes"),
    "upernet": ("segmentation/upernet_smoke.py", "masks"),
    "semantic-fpn": ("segmentation/semantic-fpn_smoke.py", "masks"),
}


@pytest.fixture(scope="session")
def shipped(shapes, encoder_file, tmp_path_factory):
    """The record and the model file of a task's run. Its data, its encoder and the rest of its folder are gone."""
    folders = {}

    def ship(task, encoder=encoder_file, *flags):
        if (task, encoder, flags) not in folders:
            config, labels = RUNS[task]
            home = tmp_path_factory.mktemp("home")
            source = encoder if isinstance(encoder, str) else shutil.copy(encoder, home)
            inputs = ["--encoder", source, "--data-root", shutil.copytree(shapes[labels], home / "data")]
            options = [f"image_size={SIDE}"]
            if task == "few-shot":  # No graph crops.
                inputs += ["--encoder-option", "preprocessing=squash"]
            assert ge2ae("train", config, *inputs, "--work-dir", home / "run", "--cfg-options", *options, *flags) == 0
            folders[task, encoder, flags] = tmp_path_factory.mktemp("shipped")
            for name in ("result.json", "model.safetensors"):
                shutil.move(home / "run" / name, folders[task, encoder, flags])
            shutil.rmtree(home)
        return folders[task, encoder, flags]

    return ship


@pytest.fixture(scope="session")
def photographs():
    """Parts of the portrait of Grace Hopper that matplotlib ships, at the trained size."""
    whole = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    return [whole.resize((SIDE, SIDE), box=box) for box in ((0, 0, 512, 512), (150, 100, 350, 300), (0, 300, 300, 600))]
