"""What a command has imported by the time of its first line, which tells how soon that comes without a clock."""

import json

from tests.helpers.support import python

SCRIPT = """
import json, os, sys, ge2ae.cli

class Stream:
    def isatty(self):
        return False

    def write(self, text):
        slow = sys.modules.keys() & {"torch", "sklearn", "scipy", "huggingface_hub"}
        print(json.dumps([text.strip(), sorted(slow)]), flush=True)
        os._exit(0)

sys.stderr = Stream()
ge2ae.cli.main(sys.argv[1:])
"""


def first_line(*arguments):
    """Run a command up to its first line, and return that with the slow libraries that are there by then."""
    return tuple(json.loads(python("-c", SCRIPT, *arguments).stdout))
