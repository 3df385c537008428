"""Fetches files into the cache of datasets, in this process or in one that can be killed."""

import random
import subprocess
import sys
from contextlib import contextmanager

import msgspec
import pytest

from ge2ae.data.sources.store import dataset_folder, fetch_files, is_complete
from ge2ae.utils.errors import DataError

PROGRAM = """
import os, resource, signal, sys, msgspec
from ge2ae.data.sources import store
from ge2ae.utils.exits import exit_status
signal.signal(signal.SIGINT, signal.default_int_handler)
files = msgspec.json.decode(sys.argv[1], type=list[store.RemoteFile])
folder = store.dataset_folder("set", files)
{setup}
sys.exit(exit_status(lambda: store.fetch_files(folder, files)))
"""


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def contents(folder):
    """By relative path, the bytes of each file in a folder that is not hidden."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def fetched(*files):
    """Fetch the files as the dataset `set`, and return its contents."""
    folder = dataset_folder("set", files)
    fetch_files(folder, files)
    assert is_complete(folder, files)
    return contents(folder)


def refusal(*files):
    """Check that fetching the files fails and leaves no dataset, and return the message."""
    folder = dataset_folder("set", files)
    with pytest.raises(DataError) as caught:
        fetch_files(folder, files)
    assert not folder.exists()
    return str(caught.value)


@contextmanager
def fetching(*files, setup=""):
    """Fetch the files in another process, which runs the code `setup` first."""
    command = [sys.executable, "-c", PROGRAM.format(setup=setup), msgspec.json.encode(files)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()
