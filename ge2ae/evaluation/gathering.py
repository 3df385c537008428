"""Gathers the ranks' embeddings on the host, in one tensor, and says what helps where the memory runs out."""

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.dist import get_world_size
from torch import Tensor

from ge2ae.engine.devices import explain_memory_errors
from ge2ae.engine.dist import gather_sharded, shard_indices
from ge2ae.utils.errors import UserError

#: How many embeddings the ranks exchange and check at a time, in all.
ROWS_AT_ONCE = 4096

#: What to do when the memory runs out: in the encoder, with all embeddings, or beside the stored tokens.
PASS_ADVICE = (
    "The device ran out of memory while it encoded images. With --cfg-options, lower "
    "val_cfg.fit_dataloader.batch_size and val_dataloader.batch_size. The recipe stays the same."
)
EMBEDDINGS_ADVICE = (
    "There is too little memory for the embeddings of all images and their fit, and smaller batches do not help. "
    "Run it with more memory, or take fewer images, which changes the recipe: with --cfg-options, set "
    "val_cfg.fit_dataloader.dataset.limit or val_dataloader.dataset.limit."
)
TOKENS_ADVICE = (
    "The device ran out of memory. With --cfg-options, lower val_cfg.fit_dataloader.batch_size and "
    "val_dataloader.batch_size, or lower token_cache.memory_gb to keep more of the features on disk. "
    "The recipe stays the same."
)


class EmbeddingTable:
    """Takes this rank's embeddings off the device as they come, and then gets the other ranks'.

    Args:
        count: The number of rows.
        missing: The rows to fill, by default all. The ranks share them as `shard_indices` deals them out.
        vectors: (count, C) A table to fill in place, whose other rows stay.
    """

    def __init__(self, count: int, missing: np.ndarray | None = None, vectors: Tensor | None = None) -> None:
        self.count = count
        self.missing = np.arange(count) if missing is None else missing
        self.shard = self.missing[shard_indices(range(len(self.missing)))]
        self.vectors = vectors
        self.added = 0

    def add(self, batch: Tensor) -> None:
        """Take the embeddings (B, C) of the next rows of this rank's shard."""
        if self.vectors is None:
            self.vectors = new_table(self.count, batch)
        self.vectors[self.shard[self.added : self.added + len(batch)]] = batch.cpu()
        self.added += len(batch)

    def gather(self) -> Tensor:
        """Return the whole table (count, C), on the host. Every rank must call this."""
        assert self.vectors is not None
        ranks = get_world_size()
        each = max(ROWS_AT_ONCE // ranks, 1)
        for start in range(0, len(self.shard), each):
            rows = self.missing[start * ranks : (start + each) * ranks]
            gathered = gather_sharded(self.vectors[self.shard[start : start + each]], len(rows))
            check_finite_features(gathered)
            self.vectors[rows] = gathered
        return self.vectors


def new_table(count: int, like: Tensor) -> Tensor:
    """Return zeros on the host for `count` rows like those of `like`."""
    with explain_memory_errors(EMBEDDINGS_ADVICE):
        return torch.zeros(count, *like.shape[1:], dtype=like.dtype)


def on_device(vectors: Tensor) -> Tensor:
    """Move all embeddings to the device."""
    with explain_memory_errors(EMBEDDINGS_ADVICE):
        return vectors.to(get_device())


def check_finite_features(features: Tensor) -> None:
    """Refuse features with NaN or infinity, whose score would mean nothing."""
    if not features.isfinite().all():
        raise UserError(
            "The encoder's features are infinite or undefined, so they cannot be scored. Check its weights."
        )
