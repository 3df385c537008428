"""How many processor cores this process may count on."""

import math
import os

#: Set for each of several runs that share a machine.
SHARE_VARIABLE = "GE2AE_CORES"


def usable_cores() -> int:
    return int(os.environ.get(SHARE_VARIABLE) or _all_cores())


def processes_on_node() -> int:
    """The ranks that share this machine's memory with this one, those of a benchmark's other runs included."""
    if "LOCAL_WORLD_SIZE" not in os.environ and "SLURM_STEP_NUM_TASKS" in os.environ:
        ranks = math.ceil(int(os.environ["SLURM_STEP_NUM_TASKS"]) / int(os.environ.get("SLURM_STEP_NUM_NODES", "1")))
    else:
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return ranks * max(_all_cores() // usable_cores(), 1)


def _all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
