"""A frozen encoder's features of one split, computed once for all the tasks that use them."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.device import get_device
from mmengine.dist import all_gather
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ge2ae.console import Progress, say
from ge2ae.engine.ranks import highest, on_main
from ge2ae.locks import lock
from ge2ae.storage import write_bytes


class Features(NamedTuple):
    vectors: Tensor
    labels: Tensor
    seconds_saved: float = 0.0


@torch.no_grad()
def compute_features(model: Any, dataloader: Any) -> Features:
    model.eval()
    vectors, labels = [], []
    progress = Progress("features, batches", len(dataloader))
    for batch in dataloader:
        batch = model.data_preprocessor(batch, False)
        vectors.append(model.extract_feat(batch["inputs"])[-1].contiguous())
        labels.append(torch.cat([sample.gt_label for sample in batch["data_samples"]]))
        progress.update(len(labels))
    return Features(*(_from_all_ranks(batches, len(dataloader.dataset)) for batches in (vectors, labels)))  # type: ignore[arg-type]


def cached_features(model: Any, dataloader: Any, path: Path) -> Features:
    """A run that wants the same features at the same time waits for this one."""
    with ExitStack() as stack:
        on_main(lambda: stack.enter_context(lock(path.with_suffix(".lock"), wait=True)))
        stored = None
        with suppress(OSError, SafetensorError):
            stored = load_file(path)
        if not highest(stored is None)[0] and stored:
            say(f"Using the features in {path}.")
            return Features(
                stored["vectors"].to(get_device()), stored["labels"].to(get_device()), stored["seconds"].item()
            )
        started = time.monotonic()
        vectors, labels, _ = features = compute_features(model, dataloader)
        seconds = torch.tensor(time.monotonic() - started)
        on_main(lambda: write_bytes(path, save({"vectors": vectors, "labels": labels, "seconds": seconds})))
        return features


def _from_all_ranks(batches: list[Tensor], count: int) -> Tensor:
    """In the data set's order, and without the samples that were repeated to even out the ranks."""
    return torch.stack(all_gather(torch.cat(batches)), dim=1).flatten(0, 1)[:count]
