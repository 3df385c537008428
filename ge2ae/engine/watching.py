"""What a run keeps for the leaderboard's page: its curves and a few predictions."""

import math
import random
from numbers import Real
from statistics import fmean
from typing import Any

from mmengine.hooks import Hook

CURVE_POINTS = 100
SAMPLES = 4


class CurvesHook(Hook):
    """Pairs of optimiser step and value, for the loss and for each score. Checkpoints carry them across a resume."""

    def __init__(self) -> None:
        self.curves: dict[str, list[list[float]]] = {}
        self.losses: list[float] = []

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any, outputs: dict[str, Any]) -> None:
        self.losses.append(runner.message_hub.get_scalar("train/loss").current())
        interval = math.ceil(runner.max_iters / runner.accumulation / CURVE_POINTS) * runner.accumulation
        if (runner.iter + 1) % interval == 0 or self.is_last_train_iter(runner):
            self._add("loss", (runner.iter + 1) // runner.accumulation, fmean(self.losses))
            self.losses.clear()

    def after_val_epoch(self, runner: Any, metrics: dict[str, Any]) -> None:
        for name, score in metrics.items() if "loss" in self.curves else ():
            if isinstance(score, Real):
                self._add(name, runner.iter // runner.accumulation, float(score))

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["curves"] = self.curves

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner.cfg.get("resume"):
            self.curves = checkpoint.get("meta", {}).get("curves", {})

    def _add(self, name: str, step: int, value: float) -> None:
        if math.isfinite(value):
            self.curves.setdefault(name, []).append([step, float(f"{value:.4g}")])


class SamplesHook(Hook):
    """The last validation's predictions for the same few images in every run, by their index in the data set."""

    def __init__(self) -> None:
        self.predictions: dict[int, Any] = {}

    def before_val_epoch(self, runner: Any) -> None:
        self.order, self.seen = list(runner.val_dataloader.sampler), 0
        self.wanted = set(random.Random(0).sample(range(len(self.order)), min(SAMPLES, len(self.order))))

    def after_val_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        for place, prediction in enumerate(outputs, self.seen):
            if place in self.wanted:
                self.predictions[self.order[place]] = prediction.cpu()
        self.seen += len(outputs)
