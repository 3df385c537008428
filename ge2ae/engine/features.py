"""A frozen encoder's features of one split, computed once for all the tasks that use them."""

import time
import zlib
from collections.abc import Sized
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, cast

import torch
from mmengine.device import get_device
from mmengine.dist import all_gather
from mmengine.model import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.engine.ranks import highest, on_main
from ge2ae.utils.console import Progress, log
from ge2ae.utils.errors import UserError
from ge2ae.utils.locks import lock
from ge2ae.utils.storage import write_bytes


class Features(NamedTuple):
    vectors: Tensor
    labels: Tensor
    seconds_saved: float = 0.0


@torch.no_grad()
def compute_features(model: BaseModel, dataloader: DataLoader[object]) -> Features:
    model.eval()
    vectors, labels = [], []
    progress = Progress("features, batches", len(dataloader))
    for batch in dataloader:
        batch = model.data_preprocessor(batch, False)
        vectors.append(model.extract_feat(batch["inputs"])[-1].contiguous())
        labels.append(torch.cat([sample.gt_label for sample in batch["data_samples"]]))
        progress.update(len(labels))
    count = len(cast(Sized, dataloader.dataset))
    features = Features(_from_all_ranks(vectors, count), _from_all_ranks(labels, count))
    if not features.vectors.isfinite().all():
        raise UserError(
            "The encoder's features are infinite or undefined, so they cannot be scored. Check its weights."
        )
    return features


def cached_features(model: BaseModel, dataloader: DataLoader[object], path: Path) -> Features:
    """A run that wants the same features at the same time waits for this one."""
    with ExitStack() as stack:
        on_main(lambda: stack.enter_context(lock(path.with_suffix(".lock"), wait=True)))
        stored = _read_whole(path)
        if not highest(stored is None)[0] and stored:
            log(f"Using the features in {path}.")
            return Features(
                stored["vectors"].to(get_device()), stored["labels"].to(get_device()), stored["seconds"].item()
            )
        started = time.monotonic()
        vectors, labels, _ = features = compute_features(model, dataloader)
        tensors = {
            "vectors": vectors.cpu(),
            "labels": labels.cpu(),
            "seconds": torch.tensor(time.monotonic() - started),
        }
        on_main(lambda: write_bytes(path, save({**tensors, "checksum": _checksum(tensors)})))
        return features


def _read_whole(path: Path) -> dict[str, Tensor] | None:
    with suppress(OSError, SafetensorError, KeyError, RuntimeError):
        tensors = load_file(path)
        if torch.equal(tensors.pop("checksum"), _checksum(tensors)):
            return tensors
    if path.exists():
        log(f"The features in {path} are damaged, and are computed again.")
    return None


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    value = 0
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), value)
        value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return torch.tensor(value)


def _from_all_ranks(batches: list[Tensor], count: int) -> Tensor:
    """In the data set's order, and without the samples that were repeated to even out the ranks."""
    return torch.stack(all_gather(torch.cat(batches)), dim=1).flatten(0, 1)[:count]
