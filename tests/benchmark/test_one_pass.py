"""The encoder itself counts the images that a real benchmark passes through it."""

from collections import Counter

import pytest

from tests.helpers.support import ge2ae, noise, save_image

#: It notes each image of the dataset that it sees. Those have a white top row, unlike the ones that check a module.
MODULE = """
import os, torch

class Stages(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))

    def forward(self, images):
        with open({log!r}, "a") as log:
            for image in images:
                if image[0, 0, 0] > 0 and (image[0, 0] == image[0, 0, 0]).all() and image[0].std() > 0:
                    print(os.getpid(), hash(tuple(image.flatten().tolist())), file=log)
        return [self.gain * torch.nn.functional.max_pool2d(images, stride) for stride in (2, 4, 8)]
"""
TASKS = ("knn", "linear", "retrieval", "clustering")


@pytest.mark.slow
def test_four_tasks_on_three_layers_see_each_image_once_in_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr("ge2ae.benchmark.encoders._check_workers_would_agree", lambda *args: None)  # Only slow.
    for number in range(36):
        pixels = noise(number, 32).copy()
        pixels[0] = 255
        split = "train" if number < 24 else "val"
        save_image(tmp_path / f"data/{split}/{number % 2}/{number}.png", pixels)
    (tmp_path / "stages.py").write_text(MODULE.format(log=str(log := tmp_path / "seen.txt")))
    encoder = ["--encoder", f"py:{tmp_path / 'stages.py'}:Stages?size=32", "--encoder-option", "layer=1,2,3"]
    tasks = [f"--task={task}:{tmp_path / 'data'}" for task in TASKS]
    flags = ["--precision", "fp32", "--out", tmp_path / "out"]
    assert ge2ae("benchmark", *encoder, *tasks, *flags) == 0
    assert len(list(tmp_path.glob("out/runs/*/result.json"))) == 4 * 3
    processes, images = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert len(set(processes)) == 1
    assert list(Counter(images).values()) == [1] * 36
