"""Collectives, and the sharing of decisions and failures between ranks, also on nodes with no folder in common."""

import math
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from ge2ae.compat.distributed import host_group

import torch
from mmengine.dist import (
    all_gather,
    all_reduce,
    broadcast_object_list,
    get_dist_info,
    get_rank,
    get_world_size,
    is_distributed,
    is_main_process,
)
from torch import Tensor
from torch.distributed import DistError
from torch.distributed.distributed_c10d import _get_default_store

from ge2ae.utils.errors import LostRank, Stopped, UserError, short_message

Result = TypeVar("Result")
#: Where a failing rank leaves its error in the process group's store.
CAUSE_KEY = "ge2ae/cause"
PEER_CLOSED = re.compile(r"Connection (closed|reset) by peer|Broken pipe|remote process exited")
TIMED_OUT = re.compile(r"Timed out waiting \d+ms")


def run_on_rank_zero(action: Callable[[], Result]) -> Result:
    """Call `action` on rank 0, and give every rank its result or its `UserError`."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome = [action()]
        except UserError as error:
            outcome = [error]
    broadcast_object_list(outcome, group=host_group())  # Behind NCCL, a rank would not notice that a peer is gone.
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def all_reduce_max(*values: int) -> list[int]:
    """Return the maximum of each value over the ranks. It does not wait for the GPU, so every step may ask."""
    if not is_distributed():
        return list(values)
    shared = torch.tensor(values, dtype=torch.int64)
    all_reduce(shared, "max", host_group())
    return shared.tolist()


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum a tensor over the ranks in place, and return it."""
    all_reduce(tensor)
    return tensor


def shard_indices(rows: Sequence[int]) -> list[int]:
    """Return this rank's shard of `rows`.

    They are dealt out in turn, as by mmengine's sampler. The first rows are repeated to even out the ranks.
    """
    rank, ranks = get_dist_info()
    padded_length = math.ceil(len(rows) / ranks) * ranks
    return [rows[position % len(rows)] for position in range(rank, padded_length, ranks)]


def shard_size(count: int) -> int:
    """Count the rows in this rank's shard of `count` rows that are not repeats. They come first."""
    rank, ranks = get_dist_info()
    return len(range(rank, count, ranks))


def gather_sharded(shard: Tensor, count: int) -> Tensor:
    """Undo `shard_indices`: join each rank's tensor (its rows, ...) into (count, ...) in the original order."""
    return torch.stack(all_gather(shard.contiguous()), dim=1).flatten(0, 1)[:count]


@contextmanager
def share_failures() -> Iterator[None]:
    """Leave a rank's error for the others, which raise `LostRank` with that cause when their collectives fail."""
    try:
        yield
    except (Stopped, LostRank):
        raise
    except Exception as error:
        if get_world_size() == 1:
            raise
        if isinstance(error, RuntimeError) and (PEER_CLOSED.search(str(error)) or TIMED_OUT.search(str(error))):
            raise LostRank(f"{current_rank()} ends, since {_cause_of_lost_rank(error)}") from error
        with suppress(DistError):
            cause = short_message(error) if isinstance(error, UserError) else repr(error)
            _get_default_store().set(CAUSE_KEY, f"{current_rank()} failed: {cause}")
        raise


def current_rank() -> str:
    """Name this rank and its host, for a message."""
    return f"rank {get_rank()} on {socket.gethostname()}"


def _cause_of_lost_rank(error: RuntimeError) -> str:
    with suppress(DistError):  # The first node keeps the store, and may be the one that is gone.
        store = _get_default_store()
        if store.check([CAUSE_KEY]):
            return store.get(CAUSE_KEY).decode(errors="replace")
    if TIMED_OUT.search(str(error)):
        return "another rank did not answer in time. If it is only slow, raise env_cfg.dist_cfg.timeout."
    return "another rank was killed, most often for want of memory, or its node is lost. See that node's log."
