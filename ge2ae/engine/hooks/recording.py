"""Hooks that record a run's curves, sample predictions, per-image outcomes and throughput."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Real
from statistics import median
from typing import Any

import torch
from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement
from torch import Tensor, nn

from ge2ae.engine.devices import synchronized_time
from ge2ae.records.outcomes import Outcome
from ge2ae.utils.logging import warn_on_error

CURVE_POINTS = 100
SAMPLES = 4
#: On a GPU each timing waits for the device, so the later batches are left alone.
TIMED_BATCHES = 100


class CurvesHook(Hook):
    """Records the curves of the loss and of each score. Checkpoints carry them across a resume."""

    def __init__(self) -> None:
        self._curves: dict[str, list[list[float]]] = {}
        self.loss_sum: Any = 0.0
        self.batches = 0
        #: The steps and mean losses that are still on the device.
        self.unread: list[tuple[int, Any]] = []

    @property
    def curves(self) -> dict[str, list[list[float]]]:
        """The pairs of optimiser step and value in each curve. Reading them waits for the device."""
        unread = self.unread
        self.unread = []
        for step, loss in unread:
            self.add("loss", step, float(loss))
        return self._curves

    @curves.setter
    def curves(self, curves: dict[str, list[list[float]]]) -> None:
        self._curves = curves

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: object, outputs: dict[str, Any]) -> None:
        self.loss_sum = self.loss_sum + torch.as_tensor(outputs["loss"]).detach().float()
        self.batches += 1
        interval = math.ceil(runner.max_iters / runner.accumulation / CURVE_POINTS) * runner.accumulation
        if (runner.iter + 1) % interval == 0 or self.is_last_train_iter(runner):
            step = (runner.iter + 1) // runner.accumulation
            self.unread.append((step, self.loss_sum / self.batches))
            self.loss_sum = 0.0
            self.batches = 0

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        if "loss" not in self.curves:  # The run does not train.
            return
        for name, score in metrics.items():
            if isinstance(score, Real):
                self.add(name, runner.iter // runner.accumulation, float(score))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["curves"] = self.curves

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if runner.cfg.get("resume"):
            self.curves = checkpoint.get("meta", {}).get("curves", {})

    def add(self, name: str, step: int, value: float) -> None:
        """Add a point to a curve, with four significant digits, unless it is infinite or undefined."""
        if math.isfinite(value):
            self.curves.setdefault(name, []).append([step, float(f"{value:.4g}")])


class SamplesHook(Hook):
    """Keeps the last validation's predictions for the same few images in every run, by their index in the dataset."""

    def __init__(self) -> None:
        self.predictions: dict[int, BaseDataElement] = {}

    def before_val_epoch(self, runner: Runner) -> None:
        self.order = list(runner.val_dataloader.sampler)
        self.seen = 0
        self.wanted = set(random.Random(0).sample(range(len(self.order)), min(SAMPLES, len(self.order))))

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: Sequence[BaseDataElement] = ()
    ) -> None:
        for position, prediction in enumerate(outputs, self.seen):
            if position in self.wanted:
                with warn_on_error("a picture of a prediction"):
                    self.predictions[self.order[position]] = prediction.cpu()
        self.seen += len(outputs)


class OutcomesHook(Hook):
    """Collects the outcome of each image in the validation that ends the run.

    Args:
        outcome_of: Reduces a prediction on the host to the numbers from which its image can be scored again.
        observe: Is given each image's index, that prediction and its outcome.
    """

    def __init__(
        self,
        outcome_of: Callable[[BaseDataElement], Outcome],
        observe: Callable[[int, BaseDataElement, Outcome], None] | None = None,
    ) -> None:
        self.outcome_of = outcome_of
        self.observe = observe
        self.order: list[int] = []
        self.seen = 0
        self.by_index: dict[int, Outcome] = {}

    def before_val_epoch(self, runner: Runner) -> None:
        is_final = not runner.cfg.get("train_cfg") or runner.iter >= runner.max_iters
        self.order = list(runner.val_dataloader.sampler) if is_final else []
        self.seen = 0

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: Sequence[BaseDataElement] = ()
    ) -> None:
        order = self.order
        self.order = []  # It stays empty after a failure, so that no later batch is tried.
        with warn_on_error("the outcome of each image"):
            for index, prediction in zip(order[self.seen : self.seen + len(outputs)], outputs, strict=False):
                on_host = prediction.cpu()
                self.by_index[index] = self.outcome_of(on_host)
                if self.observe:
                    self.observe(index, on_host, self.by_index[index])
            self.order = order
            self.seen += len(outputs)

    def from_all_ranks(self, runner: Runner) -> list[Outcome]:
        """Gather the outcomes in the dataset's order. The list is empty unless every image has one."""
        merged = {index: each for part in all_gather_object(self.by_index) for index, each in part.items() if each}
        if not merged or len(merged) != len(runner.val_dataloader.dataset):
            return []
        return [merged[index] for index in sorted(merged)]


class Throughput:
    """Measures how many images a backbone encodes in a second when it is evaluated."""

    def __init__(self) -> None:
        self.rates: list[float] = []
        self.started: float | None = None
        self.under_autocast = False

    @property
    def images_per_second(self) -> float | None:
        """The median over batches, which the first, slow batch and the last, short one do not move."""
        return float(f"{median(self.rates):.3g}") if self.rates else None

    @contextmanager
    def timing(self, backbone: object) -> Iterator[None]:
        """Time the backbone's forward passes without gradients, within this context."""
        with ExitStack() as stack:
            if isinstance(backbone, nn.Module):
                stack.enter_context(backbone.register_forward_pre_hook(self._start))
                stack.enter_context(backbone.register_forward_hook(self._stop))
            yield

    def _start(self, backbone: nn.Module, inputs: tuple[object, ...]) -> None:
        if torch.is_grad_enabled() or not inputs or not isinstance(inputs[0], Tensor):
            return
        under_autocast = torch.is_autocast_enabled(inputs[0].device.type)
        if under_autocast != self.under_autocast:  # Only the precision that gives the score counts.
            self.rates = []
            self.under_autocast = under_autocast
        if len(self.rates) < TIMED_BATCHES:
            self.started = synchronized_time(inputs[0])

    def _stop(self, backbone: nn.Module, inputs: tuple[Tensor, ...], outputs: object) -> None:
        if self.started is not None:
            self.rates.append(len(inputs[0]) / (synchronized_time(inputs[0]) - self.started))
            self.started = None
