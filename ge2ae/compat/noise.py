"""Defect: every run warns about OpenMMLab's own code, which buries the warnings that a user can act on."""

import logging
import warnings

#: Parts of the messages that go through mmengine's logger, and the starts of those that go through `warnings`.
LOGGED = ("will be deprecated in future", "The prefix is not set in metric class", "Advance dataloader")
WARNED = ("``build_loss`` would be deprecated", "Default ``avg_non_ignore`` is False")


def silence(console: logging.Handler) -> None:
    """Keep these messages off the console."""
    console.addFilter(lambda entry: not any(text in entry.getMessage() for text in LOGGED))
    for text in WARNED:
        warnings.filterwarnings("ignore", text, module="mmseg")
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # mmengine passes it to DDP.
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming")  # mmdet's points give it no indexing.
    warnings.filterwarnings("ignore", "`torch.cuda.amp.GradScaler", module="mmengine")
    # While gradients accumulate, mmengine steps its schedulers before the optimiser's first step.
    warnings.filterwarnings("ignore", r"Detected call of `scheduler.step\(\)`", module="mmengine")
