"""Hooks that save a run, also when a signal asks it to stop, and resume it exactly."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from itertools import chain, repeat
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner
from torch import nn

from ge2ae.data.pipeline.dataset import seed_host
from ge2ae.engine.checkpoint import write_checkpoint
from ge2ae.engine.dist import all_reduce_max, run_on_rank_zero
from ge2ae.engine.sampler import Ge2AEWholeBatchSampler
from ge2ae.records.result import LAST_CHECKPOINT_NAME
from ge2ae.utils.errors import Diverged, Stopped
from ge2ae.utils.exits import STOP_SIGNALS, handle_stop_signals
from ge2ae.utils.launcher import has_lost_launcher
from ge2ae.utils.logging import log
from ge2ae.utils.storage import write_text

#: The key in the message hub, and so in each checkpoint, for the names of the checkpoints on disk.
WRITTEN = "written_checkpoints"


class Ge2AECheckpointHook(CheckpointHook):
    """mmengine's checkpoint hook, which also saves by the clock and on a signal, and deletes only after it has written.

    Args:
        minutes: The longest time between two checkpoints.
        least_minutes: Within this time of a save, a checkpoint that would be deleted before the run ends is left out.
        background: Whether a thread writes rank 0's copy of the state while the training goes on.
        **options: Those of mmengine's `CheckpointHook`.
    """

    def __init__(self, minutes: float = 30, least_minutes: float = 5, background: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.minutes = minutes
        self.least_minutes = least_minutes
        self.background = background
        self.pending_write: Future[None] | None = None
        self.has_saved = False

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.saved_at = time.monotonic()
        self.saved_iter = runner.iter

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        if runner.iter % runner.accumulation == 0:  # No checkpoint holds a half-accumulated gradient.
            self._save_if_due(runner)

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        if hasattr(self, "saved_at"):  # Only a validation within training saves.
            self._save_if_due(runner)

    def after_train(self, runner: Runner) -> None:
        self._finish_write()
        super().after_train(runner)

    def wait_for_write(self) -> None:
        """Wait for the background write with no collective, as a failed run must before it gives up its folder."""
        if self.pending_write:
            wait([self.pending_write])

    def _save_if_due(self, runner: Runner) -> None:
        """Save if any rank's clock or stop signal says so, and raise `Stopped` after a signal."""
        write = self.pending_write
        failed_here = bool(write and write.done() and write.exception())
        stop_signal, is_due, has_failed = all_reduce_max(
            runner.stop_request.signal, self._have_passed(self.minutes), failed_here
        )
        saves = (stop_signal or is_due) and runner.iter > self.saved_iter and _can_resume_here(runner)
        if saves:
            self._save(runner, f"iter_{runner.iter}.pth", {"epoch": runner.epoch, "iter": runner.iter})
        if stop_signal or has_failed:
            self._finish_write()
        if stop_signal:
            if saves:
                log(f"Saved {self.last_ckpt}.")
            raise Stopped(stop_signal)

    def _have_passed(self, minutes: float) -> bool:
        return time.monotonic() - self.saved_at >= 60 * minutes

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, int]) -> None:
        """Save at mmengine's interval, unless `least_minutes` leaves this checkpoint out.

        The first is always written, so that a folder which cannot take it shows at once.
        """
        steps_left = (runner.max_epochs if self.by_epoch else runner.max_iters) - step
        stays = self.max_keep_ckpts <= 0 or steps_left < self.max_keep_ckpts * max(self.interval, 1)
        # With another sampler, a stop within the next epoch could save nothing.
        is_needed = (
            stays or not self.has_saved or not isinstance(runner.train_dataloader.sampler, Ge2AEWholeBatchSampler)
        )
        if is_needed or all_reduce_max(self._have_passed(self.least_minutes))[0]:
            self._save(runner, self.filename_tmpl.format(step), meta)

    def _save(self, runner: Runner, name: str, meta: dict[str, int]) -> None:
        self._finish_write()
        folder = Path(self.out_dir)
        written = [other for other in runner.message_hub.get_info(WRITTEN, []) if other != name]
        written.append(name)
        kept = written[-self.max_keep_ckpts :] if self.max_keep_ckpts > 0 else written
        self.last_ckpt = str(folder / name)
        # The checkpoint lists those that are about to go, in case the run is killed before they have.
        runner.message_hub.update_info_dict({WRITTEN: written, "last_ckpt": self.last_ckpt})
        if is_main_process():
            checkpoint = runner.snapshot(
                meta=meta, save_optimizer=self.save_optimizer, save_param_scheduler=self.save_param_scheduler
            )
            executor = ThreadPoolExecutor(1)
            self.pending_write = executor.submit(
                _check_and_write,
                checkpoint,
                learnt=_learnt_names(runner.bare_model),
                path=folder / name,
                pointer=Path(runner.work_dir, LAST_CHECKPOINT_NAME),
                outdated=[folder / Path(old).name for old in set(written) - set(kept)],
            )
            executor.shutdown(wait=False)
        runner.message_hub.update_info(WRITTEN, kept)
        self.saved_at = time.monotonic()
        self.saved_iter = meta["iter"]
        self.has_saved = True
        if not self.background:
            self._finish_write()

    def _finish_write(self) -> None:
        """Wait for the background write, and raise its error on every rank."""
        write = self.pending_write
        self.pending_write = None
        run_on_rank_zero(lambda: write.result() if write else None)


def _learnt_names(model: nn.Module) -> set[str]:
    """Name the parameters and running statistics. Any other buffer may be infinite on purpose, as a mask is."""
    statistics = {name for name, _ in model.named_buffers() if "running_" in name}
    return statistics | {name for name, _ in model.named_parameters()}


def _check_and_write(
    checkpoint: dict[str, Any], *, learnt: set[str], path: Path, pointer: Path, outdated: list[Path]
) -> None:
    """Write a checkpoint whose `learnt` tensors are finite, point to it, and only then delete the `outdated` ones."""
    if not all(tensor.isfinite().all() for name, tensor in checkpoint["state_dict"].items() if name in learnt):
        iteration = checkpoint["meta"]["iter"]
        raise Diverged(f"The weights are not finite at iteration {iteration}. Lower the learning rate.")
    write_checkpoint(checkpoint, path)
    write_text(pointer, str(path))
    for old in outdated:
        old.unlink(missing_ok=True)


def _can_resume_here(runner: Runner) -> bool:
    """Tell whether a checkpoint of this iteration would resume correctly.

    Within an epoch of another sampler, mmengine would start the epoch again and run past the end of the schedule.
    """
    loader = runner.train_dataloader
    counts_steps = hasattr(runner.train_loop, "dataloader_iterator")
    return isinstance(loader.sampler, Ge2AEWholeBatchSampler) or counts_steps or runner.iter % len(loader) == 0


class StopRequest:
    """Notes a stop signal, or the death of the launcher, so that the run can save before it ends."""

    def __init__(self) -> None:
        self._received = 0
        self._interrupted = False

    @property
    def signal(self) -> int:
        """The signal that asks this process to stop, or 0."""
        return self._received or (signal.SIGHUP if has_lost_launcher() else 0)

    def listening(self) -> AbstractContextManager[None]:
        """Return a context within which a stop signal is noted, and does not end the process."""
        return handle_stop_signals(self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self._interrupted:
            raise KeyboardInterrupt
        if number == signal.SIGINT:
            self._interrupted = True
            log("Saving at the next step. Ctrl-C again ends the run at once.")
        self._received = number


def init_worker(worker_init_fn: Callable[[int], None] | None, worker_id: int) -> None:
    """Make a loader worker ignore stop signals from all but its parent, and then call the loader's `worker_init_fn`.

    Launchers and schedulers signal the workers too, which must live until the run has saved.
    """
    for number in set(STOP_SIGNALS) - {signal.SIGTERM}:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_on_parents_sigterm, args=(os.getppid(),), daemon=True).start()
    if worker_init_fn:
        worker_init_fn(worker_id)


def _exit_on_parents_sigterm(parent: int) -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
        pass
    os._exit(0)


class ExactResumeHook(Hook):
    """Makes a resumed run draw the batches and random numbers of one that was never stopped."""

    priority = "HIGHEST"

    def before_train(self, runner: Runner) -> None:
        """Move the sampler past the batches that the run has had."""
        loop = runner.train_loop
        loader = runner.train_dataloader
        if runner.iter and isinstance(loader.sampler, Ge2AEWholeBatchSampler):
            loader.sampler.drawn = runner.iter * loader.batch_size * runner.world_size
            if hasattr(loop, "dataloader_iterator"):  # That loop takes one batch for each past iteration, and drops it.
                loop.dataloader_iterator = chain(repeat(None, runner.iter), iter(loader))

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        """Seed the iteration's masks, dropped paths, mixup and sampled boxes."""
        seed = seed_host(runner.seed, runner.rank, runner.iter)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
