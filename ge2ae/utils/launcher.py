"""What started this process."""

import os
from typing import Literal

Launcher = Literal["none", "pytorch", "slurm", "mpi"]
#: The environment variable that tells a process that it works for a benchmark.
JOB_VARIABLE = "GE2AE_JOB"
#: Set for a run whose GPU the benchmark may give to other runs too.
SHARED_GPU_VARIABLE = "GE2AE_SHARED_GPU"


def default_launcher() -> Launcher:
    """Return `"pytorch"` under torchrun, and otherwise `"none"`."""
    return "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
