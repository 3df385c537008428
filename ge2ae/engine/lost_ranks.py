"""A rank that fails leaves its cause where the others can read it, since they learn only that a connection closed."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mmengine.dist import get_rank, get_world_size
from torch.distributed import DistError
from torch.distributed.distributed_c10d import _get_default_store

from ge2ae.utils.errors import LostRank, Stopped, UserError, short_message

CAUSE_KEY = "ge2ae/cause"
CLOSED = re.compile(r"Connection (closed|reset) by peer|Broken pipe|remote process exited")
SILENT = re.compile(r"Timed out waiting \d+ms")


@contextmanager
def failures_shared() -> Iterator[None]:
    try:
        yield
    except (Stopped, LostRank):
        raise
    except Exception as error:
        if get_world_size() == 1:
            raise
        if isinstance(error, RuntimeError) and (CLOSED.search(str(error)) or SILENT.search(str(error))):
            raise LostRank(f"{this_rank()} ends, since {_cause(error)}") from error
        with suppress(DistError):
            cause = short_message(error) if isinstance(error, UserError) else repr(error)
            _get_default_store().set(CAUSE_KEY, f"{this_rank()} failed: {cause}")
        raise


def this_rank() -> str:
    return f"rank {get_rank()} on {socket.gethostname()}"


def _cause(error: RuntimeError) -> str:
    with suppress(DistError):  # The first node keeps the store, and may be the one that is gone.
        if (store := _get_default_store()).check([CAUSE_KEY]):
            return store.get(CAUSE_KEY).decode(errors="replace")
    if SILENT.search(str(error)):
        return "another rank did not answer in time. If it is only slow, raise env_cfg.dist_cfg.timeout."
    return "another rank was killed, most often for want of memory, or its node is lost. See that node's log."
