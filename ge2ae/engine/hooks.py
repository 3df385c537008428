"""What our runner adds to every run: progress on the console, a stop on divergence, and the last scores."""

import math
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ge2ae.console import Progress
from ge2ae.errors import UserError


class ProgressHook(Hook):
    priority = "BELOW_NORMAL"

    def before_train(self, runner: Runner) -> None:
        self.accumulation = runner.optim_wrapper._accumulative_counts
        steps = math.ceil(runner.max_iters / self.accumulation)
        self.training = Progress("step", steps, runner.iter // self.accumulation)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: dict[str, Any]) -> None:
        step, within_step = divmod(runner.iter + 1, self.accumulation)
        if not within_step and self.training.is_due(step):
            history = runner.message_hub.log_scalars
            losses = [f"{name} {history[f'train/{name}'].mean(20):.4g}" for name in outputs if "loss" in name]
            self.training.update(step, "  ".join([f"lr {history['train/lr'].current():.2e}", *losses]))

    def _before_epoch(self, runner: Runner, mode: str = "train") -> None:
        if mode != "train":
            self.evaluation = Progress("evaluated batches", len(getattr(runner, f"{mode}_dataloader")))

    def _after_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        self.evaluation.update(batch_idx + 1)


class FiniteLossHook(Hook):
    """Runs before the checkpoint hook, so that a diverged model never replaces a good checkpoint."""

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: dict[str, Any]) -> None:
        if not math.isfinite(loss := runner.message_hub.get_scalar("train/loss").current()):
            raise UserError(
                f"The loss became {loss} at iteration {runner.iter + 1}. "
                "Lower optim_wrapper.optimizer.lr, or try --precision fp32."
            )


class FinalScoresHook(Hook):
    """Keeps the scores of the finished model. The best epoch's would be chosen on the test split."""

    def __init__(self) -> None:
        self.scores: dict[str, Any] | None = None

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.scores = None

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        self.scores = dict(metrics)
