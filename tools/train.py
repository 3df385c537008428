"""The same as `ge2ae train`, where OpenMMLab users look for it."""

import sys

from ge2ae.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
