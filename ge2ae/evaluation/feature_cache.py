"""Caches a frozen encoder's embeddings in one file for each split, for all the runs that use them."""

import time
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from mmengine.device import get_device
from mmengine.model import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.engine.dist import all_reduce_max, run_on_rank_zero
from ge2ae.engine.options import Precision
from ge2ae.evaluation.features import Features, compute_embeddings, image_count
from ge2ae.utils.locks import lock
from ge2ae.utils.logging import log, warn
from ge2ae.utils.storage import write_bytes


@dataclass(frozen=True)
class FeatureFile:
    """The cached embeddings of some or all images of a split.

    Attributes:
        rows: (N,) The images' indices in the split, in rising order.
        vectors: (N, C) Their embeddings.
        seconds: The time that they took to compute.
    """

    rows: Tensor
    vectors: Tensor
    seconds: float

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read a file. One that is absent, damaged or in another layout is a miss, and gives `None`."""
        with suppress(OSError, SafetensorError, KeyError, RuntimeError):
            tensors = load_file(path)
            if torch.equal(tensors.pop("checksum"), _checksum(tensors)):
                return cls(tensors["rows"], tensors["vectors"], tensors["seconds"].item())
        if path.exists():
            warn(f"The features in {path} are damaged or in another layout, and are computed again.")
        return None

    def write(self, path: Path) -> None:
        """Write the file atomically, with a checksum."""
        tensors = {"rows": self.rows, "vectors": self.vectors}
        tensors["seconds"] = torch.tensor(self.seconds)
        write_bytes(path, save({**tensors, "checksum": _checksum(tensors)}))

    def joined(self, other: "FeatureFile") -> "FeatureFile":
        """Merge two files that have no row in common."""
        rows, order = torch.cat([self.rows, other.rows]).sort()
        vectors = torch.cat([self.vectors, other.vectors])
        return FeatureFile(rows, vectors[order], self.seconds + other.seconds)

    def select(self, rows: Tensor) -> Tensor:
        """Return the vectors and labels of `rows`, all of which the file must have."""
        if torch.equal(rows, self.rows):
            return self.vectors
        positions = torch.searchsorted(self.rows, rows)
        return self.vectors[positions]


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    value = 0
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), value)
        value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return torch.tensor(value)


def cached_features(
    model: BaseModel,
    dataloader: DataLoader[object],
    path: Path,
    rows: Sequence[int] | None = None,
    precision: Precision = "fp32",
) -> tuple[Tensor, float]:
    """Do what `compute_embeddings` does, but compute only the rows that the file at `path` lacks, and add them to it.

    A run that wants the same file meanwhile waits.
    """
    wanted = torch.arange(image_count(dataloader)) if rows is None else torch.tensor(rows)
    with ExitStack() as stack:
        run_on_rank_zero(lambda: stack.enter_context(lock(path.with_suffix(".lock"), wait=True)))
        stored = _read_on_all_ranks(path)
        missing = wanted[~torch.isin(wanted, stored.rows)] if stored else wanted
        found = len(wanted) - len(missing)
        seconds_saved = stored.seconds * found / len(stored.rows) if stored else 0.0
        if found:
            part = f" for {found} of {len(wanted)} images" if len(missing) else ""
            log(f"Using the features in {path}{part}.")
        if len(missing) or stored is None:
            started = time.monotonic()
            computed = compute_embeddings(model, dataloader, missing.tolist(), precision)
            added = FeatureFile(missing, computed.cpu(), time.monotonic() - started)
            updated = stored.joined(added) if stored else added
            run_on_rank_zero(lambda: updated.write(path))
            stored = updated
    return stored.select(wanted).to(get_device()), seconds_saved


def _read_on_all_ranks(path: Path) -> FeatureFile | None:
    """Read the file, as a miss unless every rank finds as many rows. Nodes with no folder in common may not."""
    stored = FeatureFile.read(path)
    count = len(stored.rows) if stored else 0
    most, negated_least = all_reduce_max(count, -count)
    return stored if most == -negated_least else None


def store_features(features: Features, seconds: float, path: Path) -> None:
    """Cache the embeddings of a whole split, which a pass for tokens gave on its way, unless the file exists."""

    def write() -> None:
        with lock(path.with_suffix(".lock"), wait=True):
            if not path.exists():
                rows = torch.arange(len(features.labels))
                FeatureFile(rows, features.vectors.cpu(), seconds).write(path)

    run_on_rank_zero(write)
