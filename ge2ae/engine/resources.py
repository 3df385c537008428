"""Errors from a lack of memory, with the cure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ge2ae.utils.errors import UserError


@contextmanager
def memory_errors_explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise UserError(
                "The device ran out of memory. With --cfg-options, lower train_dataloader.batch_size or "
                "val_dataloader.batch_size, or set model.backbone.checkpointing=True. The recipe stays the same."
            ) from error
        if re.search(r"DataLoader worker .* (is killed|exited unexpectedly)|unable to \w+ .*shared memory", str(error)):
            raise UserError(
                f"A loader worker died, most often for want of memory or of space in /dev/shm ({error}). Lower "
                "train_dataloader.num_workers with --cfg-options, or give a container more with --shm-size."
            ) from error
        raise
