"""How many processor cores this process may count on."""

import os

#: Set for each of several runs that share a machine.
SHARE_VARIABLE = "GE2AE_CORES"


def usable_cores() -> int:
    if share := os.environ.get(SHARE_VARIABLE):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
