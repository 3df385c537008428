"""Hooks that our runner adds to every run: progress, validation, early stops on faults, and the last scores."""

import math
from collections import deque
from contextlib import ExitStack
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.hooks import Hook, LoggerHook
from mmengine.runner import Runner
from mmengine.utils import apply_to
from torch import Tensor, nn

from ge2ae.engine.dist import all_reduce_max
from ge2ae.utils.errors import Diverged
from ge2ae.utils.logging import Progress, warn

#: The iterations between two checks of the loss, in a config with no logger.
DEFAULT_INTERVAL = 50
#: In fp16 the loss scaler skips the step of a batch that overflows. More than this many of a rank's last
#: `OVERFLOW_WINDOW` would leave the model undertrained.
MAX_OVERFLOWS = 5
OVERFLOW_WINDOW = 100


class ProgressHook(Hook):
    """Logs the progress of training and evaluation, with the learning rate, the losses and the wait for data."""

    priority = "BELOW_NORMAL"

    def before_train(self, runner: Runner) -> None:
        self.accumulation = runner.optim_wrapper._accumulative_counts
        steps = math.ceil(runner.max_iters / self.accumulation)
        self.training = Progress("step", steps, runner.iter // self.accumulation, leaves_line=True)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: object, outputs: dict[str, Any]) -> None:
        step, within_step = divmod(runner.iter + 1, self.accumulation)
        if not within_step:
            self.training.update(step, lambda: self._figures(runner, outputs))

    def _figures(self, runner: Runner, outputs: dict[str, Any]) -> str:
        """Write the losses, the learning rate and the wait for data. Reading them waits for the device."""
        history = runner.message_hub.log_scalars
        losses = [f"{name} {history[f'train/{name}'].mean(20):.4g}" for name in outputs if "loss" in name]
        waiting = history["train/data_time"].mean(20) / history["train/time"].mean(20)
        return "  ".join([*losses, f"lr {history['train/lr'].current():.2e}", f"waiting for data {waiting:.0%}"])

    def _before_epoch(self, runner: Runner, mode: str = "train") -> None:
        self.evaluation: Progress | None = None

    def _before_iter(self, runner: Runner, batch_idx: int, data_batch: object = None, mode: str = "train") -> None:
        # A probe scores features, and has shown its progress in computing them.
        if mode != "train" and data_batch is not None and self.evaluation is None:
            self.evaluation = Progress("evaluated batches", len(getattr(runner, f"{mode}_dataloader")))

    def _after_iter(self, runner: Runner, batch_idx: int, data_batch: object = None, **kwargs: Any) -> None:
        if self.evaluation:
            self.evaluation.update(batch_idx + 1)


class TrialValidationHook(Hook):
    """Validates one batch before training, so that a fault there does not show only after hours."""

    @torch.no_grad()
    def before_train(self, runner: Runner) -> None:
        loop = runner.val_loop
        if loop is None:
            return
        loader = loop.dataloader
        indices = next(iter(loader.batch_sampler))
        batch = loader.collate_fn([loader.dataset[index] for index in indices])
        runner.model.eval()
        predict = getattr(loop, "predict", runner.model.val_step)
        predict(batch)


class FiniteFeaturesHook(Hook):
    """Stops a run whose backbone gives infinite or undefined features in validation.

    An evaluator takes NaN for a wrong answer, and would give a score that means nothing.
    """

    priority = "VERY_HIGH"

    def before_val_epoch(self, runner: Runner) -> None:
        backbone = getattr(runner.bare_model, "backbone", None)
        self.are_finite: list[Tensor] = []
        self.handle = backbone.register_forward_hook(self._note_outputs) if backbone is not None else None

    def _note_outputs(self, module: object, inputs: object, outputs: Any) -> None:
        maps = outputs if isinstance(outputs, list | tuple) else [outputs]
        self.are_finite += [each.isfinite().all() for each in maps if isinstance(each, Tensor)]

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        if self.handle:
            self.handle.remove()
        failed_here = bool(self.are_finite) and not torch.stack(self.are_finite).all()
        if all_reduce_max(failed_here)[0]:
            raise Diverged(
                "The encoder's features are infinite or undefined, so they cannot be scored. Check its weights."
            )


class FinalScoresHook(Hook):
    """Keeps the scores of the finished model. The best epoch's would be chosen on the test split."""

    def __init__(self) -> None:
        self.scores: dict[str, Any] | None = None

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        self.scores = None

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        self.scores = dict(metrics)


class FiniteLossHook(Hook):
    """Stops a run whose loss is infinite or undefined, unless fp16's loss scaler has undone the step.

    A GPU's losses are read only when the logger reads them. A checkpoint has its own check, of the weights.
    """

    def __init__(self) -> None:
        self.unread: list[Tensor] = []
        self.overflows: deque[bool] = deque(maxlen=OVERFLOW_WINDOW)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: object, outputs: dict[str, Any]) -> None:
        self.unread.append(torch.as_tensor(outputs["loss"]).detach())
        interval = next((hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)), DEFAULT_INTERVAL)
        is_logged = self.every_n_inner_iters(batch_idx, interval)
        is_last = self.end_of_epoch(runner.train_dataloader, batch_idx) or self.is_last_train_iter(runner)
        if is_logged or is_last or self.unread[0].is_cpu:
            self._check(runner)

    def _check(self, runner: Runner) -> None:
        failed = [not math.isfinite(loss) for loss in torch.stack(self.unread).tolist()]
        self.unread = []
        self.overflows.extend(failed)
        first_unread = runner.iter + 2 - len(failed)  # Iterations count from 1 here, so that 0 can mean none.
        first_failed = first_unread + failed.index(True) if any(failed) else 0
        is_fatal = any(failed) and not self._has_recovered(runner)
        iteration, is_fatal_anywhere = all_reduce_max(first_failed, is_fatal)
        if is_fatal_anywhere:
            raise Diverged(
                f"The loss became infinite or undefined at iteration {iteration}. "
                "Lower optim_wrapper.optimizer.lr, or try --precision fp32."
            )
        if iteration:
            warn(f"Warning: the loss overflowed in fp16 at iteration {iteration}, so that step was skipped.")

    def _has_recovered(self, runner: Runner) -> bool:
        """Tell whether an overflow did no harm. The scaler protects the weights, but not BatchNorm's statistics."""
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        if scaler is None or not scaler.is_enabled() or sum(self.overflows) > MAX_OVERFLOWS:
            return False
        return all(buffer.isfinite().all() for name, buffer in runner.model.named_buffers() if "running_" in name)


class Bf16ValidationHook(Hook):
    """Runs the backbone in bf16 for the intermediate validations of a run that trains in bf16.

    The last one, whose score is recorded, stays in fp32. So do all of a run in fp16, which could overflow.
    """

    def __init__(self) -> None:
        self.hooks = ExitStack()
        self.autocast = ExitStack()

    def before_val_epoch(self, runner: Runner) -> None:
        backbone = getattr(runner.bare_model, "backbone", None)
        is_intermediate = "task" in runner.cfg and runner.cfg.get("train_cfg") and runner.iter < runner.max_iters
        if is_intermediate and runner.cfg.get("precision") == "bf16" and isinstance(backbone, nn.Module):
            self.hooks.enter_context(backbone.register_forward_pre_hook(self._enter, prepend=True))
            self.hooks.enter_context(backbone.register_forward_hook(self._leave, always_call=True))

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        self.hooks.close()

    def _enter(self, backbone: nn.Module, inputs: object) -> None:
        self.autocast.enter_context(torch.autocast(get_device(), torch.bfloat16))

    def _leave(self, backbone: nn.Module, inputs: object, outputs: Any) -> Any:
        self.autocast.close()
        return apply_to(outputs, lambda value: isinstance(value, Tensor) and value.is_floating_point(), Tensor.float)
