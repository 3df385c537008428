"""mmengine's runner, with the repairs of `ge2ae.compat`, strict loading and a quiet console."""

import gc
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from ge2ae.compat.blocking_copies import copy_without_waiting
from ge2ae.compat.checkpoint_assembly import assemble_checkpoint
from ge2ae.compat.deferred_logging import DeferredInfoHook
from ge2ae.compat.distributed import BroadcastBuffersHook, wrap_for_cpu
from ge2ae.compat.loader_workers import stop_workers
from ge2ae.compat.precise_boxes import keep_boxes_in_fp32
from ge2ae.compat.sync_batch_norm import keep_statistics_in_fp32

import cv2
from mmengine import Config, ConfigDict
from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.model import BaseModel, is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from ge2ae.encoders.stored import check_finite, check_tensors
from ge2ae.engine.checkpoint import FORMAT_VERSION, plain_copy, read_checkpoint, reset_class_layers, write_checkpoint
from ge2ae.engine.compiling import compile_training
from ge2ae.engine.devices import explain_memory_errors, without_tf32
from ge2ae.engine.dist import all_reduce_max, run_on_rank_zero
from ge2ae.engine.hooks.checkpoint import ExactResumeHook, Ge2AECheckpointHook, StopRequest, init_worker
from ge2ae.engine.hooks.checks import (
    Bf16ValidationHook,
    FinalScoresHook,
    FiniteFeaturesHook,
    FiniteLossHook,
    ProgressHook,
    TrialValidationHook,
)
from ge2ae.engine.hooks.recording import CurvesHook
from ge2ae.engine.inputs import OpenInputs
from ge2ae.engine.sampler import BatchPlan
from ge2ae.utils.library_noise import divert_from_run
from ge2ae.utils.logging import keep_details_in, log_about_run, warn
from ge2ae.utils.randomness import preserve_random_state

STOCK_INFO_HOOK = {"type": "RuntimeInfoHook"}


class Ge2AERunner(Runner):
    """The runner of every ge2ae command. Build it with `from_cfg`, from the config that `launch_config` returns.

    Args:
        inputs: The encoder and dataset that are open already, so that the components need not read them again.
            All other arguments are mmengine's.

    Attributes:
        final: The hook that holds the scores of the finished model.
        history: The hook that holds the curves of the loss and the scores.
        stop_request: Tells whether a signal has asked the run to save and stop.
        run_details: Plain values that each checkpoint carries under `meta["ge2ae"]`.
    """

    def __init__(self, *args: Any, inputs: OpenInputs | None = None, **kwargs: Any) -> None:
        self.inputs = inputs or OpenInputs()
        self._loaders: list[DataLoader[object]] = []
        # mmengine's is static, and its loops call it on the runner.
        self.build_dataloader = self._build_bound_dataloader  # type: ignore[method-assign, assignment]
        with explain_memory_errors():
            super().__init__(*args, **kwargs)
        self.final = FinalScoresHook()
        self.history = CurvesHook()
        self.stop_request = StopRequest()
        for hook in (
            ExactResumeHook(),
            TrialValidationHook(),
            FiniteLossHook(),
            FiniteFeaturesHook(),
            Bf16ValidationHook(),
            ProgressHook(),
            BroadcastBuffersHook(),
            self.final,
            self.history,
        ):
            self.register_hook(hook)
        self.run_details: dict[str, Any] = {}
        self._started = time.monotonic()
        self._seconds_before_resume = 0.0

    @classmethod
    def from_cfg(cls, cfg: Config, inputs: OpenInputs | None = None) -> Self:
        """Build a runner as mmengine does, and give it `inputs`."""
        return Runner.from_cfg.__func__(partial(cls, inputs=inputs), cfg)

    @property
    def bare_model(self) -> BaseModel:
        """The model without its DDP wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def accumulation(self) -> int:
        """The number of batches in each optimiser step."""
        return self.optim_wrapper._accumulative_counts

    @property
    def seconds(self) -> float:
        """The wall-clock time of the run so far, with the time before a resume."""
        return self._seconds_before_resume + time.monotonic() - self._started

    def train(self) -> nn.Module:
        """Train the model. If the run saves checkpoints, a stop signal makes it save and raise `Stopped`."""
        checkpoint_hooks = [hook for hook in self.hooks if isinstance(hook, Ge2AECheckpointHook)]
        if self.cfg.get("compile_model"):
            compile_training(self.bare_model)
        try:
            with self.running(), self.stop_request.listening() if checkpoint_hooks else nullcontext():
                return super().train()
        finally:
            gc.unfreeze()
            for hook in checkpoint_hooks:
                hook.wait_for_write()

    def val(self) -> dict[str, Any]:
        with self.running():
            return super().val()

    def test(self) -> dict[str, Any]:
        with self.running():
            return super().test()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run a loop without TF32 and with memory errors explained, and end the loaders' workers after it."""
        try:
            with explain_memory_errors(), without_tf32():
                yield
        finally:
            for loader in self._loaders:
                stop_workers(loader)

    def build_model(self, model: nn.Module | dict[str, object]) -> nn.Module:
        """Build the model around the encoder that is open already."""
        if isinstance(model, dict):
            model = ConfigDict(self.inputs.bound(model))
        return super().build_model(model)

    def _build_bound_dataloader(
        self, dataloader: DataLoader[object] | dict[str, object], *args: Any, **kwargs: Any
    ) -> DataLoader[object]:
        """Build a loader on the dataset that is open already, and note it for `running`."""
        if isinstance(dataloader, dict):
            dataloader = ConfigDict(self.inputs.bound(dataloader))
        # A probe whose features are cached starts no worker, and what is frozen costs a full collection to free.
        is_probe = "fit_dataloader" in (self.cfg.get("val_cfg") or {})
        loader = type(self).build_dataloader(dataloader, *args, **kwargs, will_fork=not is_probe)
        self._loaders.append(loader)
        return loader

    @staticmethod
    def build_dataloader(*args: Any, will_fork: bool = True, **kwargs: Any) -> DataLoader[Any]:
        """Build a loader whose workers outlive a stop signal."""
        loader = Runner.build_dataloader(*args, **kwargs)
        loader.worker_init_fn = partial(init_worker, loader.worker_init_fn)
        if loader.num_workers and will_fork:
            gc.freeze()  # A full collection writes to every object, which each forked worker then gets a copy of.
        return loader

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """Build a logger whose file gets everything, with our own details, and whose console is ours."""
        logger = super().build_logger(*args, **kwargs)
        console, *files = logger.handlers
        console.addFilter(divert_from_run)
        if files:
            keep_details_in(files[0])
        return logger

    def dump_config(self) -> None:
        """Write nothing. The run's own `config.py` holds for any device count; this launch's config is in the log."""

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        """Move the model to its device, apply the repairs that it needs, and wrap it in DDP if there are ranks."""
        keep_boxes_in_fp32(model)
        copy_without_waiting(model.to(get_device()))
        if self.distributed and not any(parameter.requires_grad for parameter in model.parameters()):
            return model  # DDP refuses a frozen model.
        if self.distributed and get_device() == "cpu":
            wrapped = wrap_for_cpu(model, self.cfg.get("find_unused_parameters", False))
        else:
            wrapped = super().wrap_model(model_wrapper_cfg, model)
        keep_statistics_in_fp32(wrapped)  # Only now, since `sync_bn` makes new layers.
        return wrapped

    def register_default_hooks(self, hooks: dict[str, Hook | dict[str, Any]] | None = None) -> None:
        """Register mmengine's default hooks, with `DeferredInfoHook` in place of its `RuntimeInfoHook`."""
        hooks = dict(hooks or {})
        if hooks.get("runtime_info", STOCK_INFO_HOOK) == STOCK_INFO_HOOK:
            hooks["runtime_info"] = DeferredInfoHook()
        super().register_default_hooks(hooks)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict[str, Any] | None = None) -> None:
        """Scale the learning rates by the effective batch size. Unlike mmengine's rule, that counts accumulation."""
        batches = BatchPlan(self.cfg.train_dataloader.batch_size, self.world_size, self.accumulation)
        if auto_scale_lr and auto_scale_lr.get("enable"):
            for group in optim_wrapper.param_groups:
                group["lr"] *= batches.effective / auto_scale_lr["base_batch_size"]
        peak = max(group["lr"] for group in optim_wrapper.optimizer.param_groups)
        summary = f"Batch {batches}; peak learning rate {peak:.3g}; {self.cfg.precision}."
        self.logger.info(summary)
        log_about_run(summary)

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """Write a checkpoint atomically."""
        write_checkpoint(self.snapshot(*args, **kwargs), Path(out_dir, filename))

    def snapshot(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return a checkpoint on the host, which further steps do not change. It takes `save_checkpoint`'s options."""
        checkpoint = assemble_checkpoint(self, *args, **kwargs)
        checkpoint["message_hub"]["log_scalars"].clear()  # The log has them, and they need unsafe unpickling.
        checkpoint["meta"]["ge2ae"] = {
            "format_version": FORMAT_VERSION,
            **self._launch_details(),
            "seconds": self.seconds,
            **self.run_details,
        }
        return plain_copy(checkpoint)

    def load_checkpoint(self, filename: str, map_location: Any = "cpu", **kwargs: Any) -> dict[str, Any]:
        """Load a checkpoint strictly, where mmengine would only warn and go on with random weights."""
        (is_missing_somewhere,) = all_reduce_max(not Path(filename).is_file())
        if is_missing_somewhere:  # As on nodes with no folder in common.
            checkpoint = run_on_rank_zero(lambda: read_checkpoint(filename))
        else:
            checkpoint = read_checkpoint(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        tensors = checkpoint["state_dict"]
        if self.cfg.get("train_cfg") and not self._resume:
            tensors = reset_class_layers(tensors, self.bare_model, filename)
        check_tensors(self.bare_model, tensors, filename)
        check_finite(tensors, filename)
        self.bare_model.load_state_dict(tensors)
        self._has_loaded = True
        if self._resume and checkpoint.get("meta", {}).get("ge2ae"):
            self._adapt_to_launch(checkpoint)
        return checkpoint

    def _launch_details(self) -> dict[str, Any]:
        return {"devices": self.world_size, "accumulation": self.accumulation, "precision": self.cfg.precision}

    def _adapt_to_launch(self, checkpoint: dict[str, Any]) -> None:
        """Convert a checkpoint, in place, to the device count and precision that resume it."""
        meta = checkpoint["meta"]
        saved = meta["ge2ae"]
        # Another device count has another number of batches in each optimiser step.
        meta["iter"] = meta["iter"] * self.accumulation // saved["accumulation"]
        self._seconds_before_resume = saved["seconds"] * saved["devices"] / self.world_size
        changes = [f"{key} {saved[key]} to {now}" for key, now in self._launch_details().items() if saved[key] != now]
        if changes:
            warn(f"Changed: {', '.join(changes)}. The batches stay the same, but the run is no longer bit for bit.")
        if self.cfg.precision != "fp16":
            checkpoint.get("optimizer", {}).pop("loss_scaler", None)


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore what a runner sets for the whole process: random state, scope, start method and OpenCV's threads."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    opencv_threads = cv2.getNumThreads()
    try:
        with preserve_random_state(), DefaultScope.overwrite_default_scope("mmengine"):
            yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        cv2.setNumThreads(opencv_threads)
