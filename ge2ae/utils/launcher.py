"""What started this process."""

import os
from typing import Literal

Launcher = Literal["none", "pytorch", "slurm", "mpi"]
#: The environment variable that tells a process that it works for a benchmark.
JOB_VARIABLE = "GE2AE_JOB"
#: Set for a run whose GPU the benchmark may give to other runs too.
SHARED_GPU_VARIABLE = "GE2AE_SHARED_GPU"
#: A launcher that sets one of these would never learn what became of a run that outlived it.
LAUNCHER_VARIABLES = ("TORCHELASTIC_RUN_ID", JOB_VARIABLE)

_parent = os.getppid()


def _note_parent() -> None:
    global _parent
    _parent = os.getppid()


os.register_at_fork(after_in_child=_note_parent)


def has_lost_launcher() -> bool:
    """Tell whether torchrun or a benchmark has started this process, and has died since."""
    return os.getppid() != _parent and any(name in os.environ for name in LAUNCHER_VARIABLES)


def default_launcher() -> Launcher:
    """Return `"pytorch"` under torchrun, and otherwise `"none"`."""
    return "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
