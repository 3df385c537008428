"""The same as `ge2ae test`, where OpenMMLab users look for it."""

import sys

from ge2ae.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
