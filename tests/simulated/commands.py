"""Small runs of each task, and a way to call a function in a process of its own."""

import os
import signal
from concurrent.futures import ProcessPoolExecutor

from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from ge2ae.config.loading import load_config
from ge2ae.config.placeholders import leaves
from ge2ae.diagnostics.trial import small_recipe
from ge2ae.tasks import built_in_tasks, find_task
from tests.helpers.processes import FORKS, TIMEOUT_SECONDS

KINDS = [task.kind for task in built_in_tasks()]
#: The paper's recipes have what the small presets lack: SyncBN, Mixup, LARS and several scales.
PAPER = {
    "paper-finetune": ("finetune", "classification/finetune_vit-base_100e_in1k.py"),
    "paper-linear": ("linear", "classification/linear_vit-base_90e_in1k.py"),
    "paper-faster-rcnn": ("faster-rcnn", "detection/faster-rcnn_paper.py"),
    "paper-mask-rcnn": ("mask-rcnn", "detection/mask-rcnn_vit-base_lsj-100e_coco.py"),
    "paper-upernet": ("upernet", "segmentation/upernet_multi-scale_160k_ade20k.py"),
    "paper-semantic-fpn": ("semantic-fpn", "segmentation/semantic-fpn_80k_ade20k.py"),
}


@HOOKS.register_module(force=True)
class StopAtIteration(Hook):
    def __init__(self, iteration):
        self.iteration = iteration

    def after_train_iter(self, runner, **outputs):
        if runner.iter == self.iteration:
            os.kill(os.getpid(), signal.SIGTERM)


def small_run(name, shapes, ranks=1):
    """The config and options of a task's smoke preset or of one in `PAPER`, sized as the doctor sizes them."""
    kind, config = PAPER.get(name, (name, None))
    task = find_task(kind)
    config, options = small_recipe(task, shapes[task.labels], ranks, config)
    if name == "paper-upernet":
        scale = "val_dataloader.dataset.pipeline.1.transforms.0.{}.scale"
        options |= {scale.format(index): (32 + 8 * index, 99) for index in range(6)}
    for key, value in leaves({"model": load_config(config).to_dict()["model"]}):
        if "channels" in key and isinstance(value, list) and isinstance(value[0], int):
            options[key] = [8] * len(value)
        elif "channels" in key and (isinstance(value, int) or value == "$head_width"):
            options[key] = 8
    scored = 5 if kind == "clustering" else 3  # It needs more images than the four classes.
    return config, options | ({} if task.makes_encoder else {"val_dataloader.dataset.limit": scored})


def command(config, options, folder):
    pairs = [f"{key}={value}" for key, value in options.items()]
    return ["train", config, "--work-dir", str(folder), "--resume", "--cfg-options", *pairs]


def apart(function, *arguments):
    with ProcessPoolExecutor(1, FORKS) as pool:
        return pool.submit(function, *arguments).result(2 * TIMEOUT_SECONDS)
