"""torchrun for `tools/dist_*.sh`. A rank's exit status comes back as it is, with no second traceback."""

import logging
import os
import sys

from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import main as torchrun


def main(arguments: list[str]) -> int:
    logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.CRITICAL)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # torchrun's own default, without its banner.
    try:
        torchrun(arguments)
    except ChildFailedError as error:
        # The ranks that torchrun then ended show a signal, which is negative.
        statuses = [failure.exitcode for failure in error.failures.values()]
        if max(statuses) > 0:
            return max(statuses)
        print(f"ge2ae: a process was ended by signal {-error.get_first_failure()[1].exitcode}.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
