"""When a run saves, and which of its checkpoints it keeps."""

import time
from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from ge2ae.engine.batching import WholeBatchSampler
from ge2ae.engine.checkpoint_files import POINTER
from ge2ae.engine.ranks import highest, on_main
from ge2ae.utils.console import log
from ge2ae.utils.errors import Diverged, Stopped
from ge2ae.utils.storage import write_text

WRITTEN = "written_checkpoints"


class SafeCheckpointHook(CheckpointHook):
    """mmengine's hook, which also saves every `minutes` and on a signal, and deletes only after it has written."""

    def __init__(self, minutes: float = 30, **options: Any) -> None:
        super().__init__(**options)
        self.minutes = minutes

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.saved_at, self.saved_iter = time.monotonic(), runner.iter

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        if runner.iter % runner.accumulation == 0:  # No checkpoint holds a half-accumulated gradient.
            self._save_if_due(runner)

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        if hasattr(self, "saved_at"):
            self._save_if_due(runner)

    def _save_if_due(self, runner: Runner) -> None:
        stop, is_due = highest(runner.stop_request.signal, time.monotonic() - self.saved_at >= 60 * self.minutes)
        if (stop or is_due) and runner.iter > self.saved_iter and _can_resume_here(runner):
            name = f"iter_{runner.iter}.pth"
            self._save(runner, name, {"epoch": runner.epoch, "iter": runner.iter})
            if stop:
                log(f"Saved {self.last_ckpt}.")
        if stop:
            raise Stopped(stop)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, int]) -> None:
        self._save(runner, self.filename_tmpl.format(step), meta)

    def _save(self, runner: Runner, name: str, meta: dict[str, int]) -> None:
        folder = Path(self.out_dir)
        written = [*(other for other in runner.message_hub.get_info(WRITTEN, []) if other != name), name]
        kept = written[-self.max_keep_ckpts :] if self.max_keep_ckpts > 0 else written
        self.last_ckpt = str(folder / name)
        # The checkpoint lists those that are about to go, in case the run is killed before they have.
        runner.message_hub.update_info_dict({WRITTEN: written, "last_ckpt": self.last_ckpt})

        def write() -> None:
            if not all(parameter.isfinite().all() for parameter in runner.model.parameters()):
                raise Diverged(f"The weights are not finite at iteration {meta['iter']}. Lower the learning rate.")
            options = {"save_optimizer": self.save_optimizer, "save_param_scheduler": self.save_param_scheduler}
            runner.save_checkpoint(str(folder), name, meta=meta, **options)
            write_text(Path(runner.work_dir, POINTER), str(folder / name))
            for old in set(written) - set(kept):
                (folder / Path(old).name).unlink(missing_ok=True)

        on_main(write)
        runner.message_hub.update_info(WRITTEN, kept)
        self.saved_at, self.saved_iter = time.monotonic(), meta["iter"]


def _can_resume_here(runner: Runner) -> bool:
    """With any other sampler, mmengine would start the epoch again and run past the end of the schedule."""
    loader = runner.train_dataloader
    counts_steps = hasattr(runner.train_loop, "dataloader_iterator")
    return isinstance(loader.sampler, WholeBatchSampler) or counts_steps or runner.iter % len(loader) == 0
