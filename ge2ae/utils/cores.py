"""Counts the processor cores that this process may use, and the processes that share its machine."""

import math
import os

#: Set for each of several runs that share a machine.
SHARE_VARIABLE = "GE2AE_CORES"


def usable_cores() -> int:
    """Return this run's share of the cores, or all that the process may run on."""
    return int(os.environ.get(SHARE_VARIABLE) or _all_cores())


def cores_of_rank() -> int:
    """Return this process's share of the run's cores, which may be 0."""
    return usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def processes_on_node() -> int:
    """Count the ranks that share this machine's memory with this one, those of a benchmark's other runs too."""
    if "LOCAL_WORLD_SIZE" not in os.environ and "SLURM_STEP_NUM_TASKS" in os.environ:
        tasks = int(os.environ["SLURM_STEP_NUM_TASKS"])
        nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", "1"))
        ranks = math.ceil(tasks / nodes)
    else:
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    runs = max(_all_cores() // usable_cores(), 1)
    return ranks * runs


def _all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
